"""Run tests/platform_tour.py on Linux AArch64 under QEMU, and on Windows x64 under Wine.

It needs Debian on x86-64, with the packages qemu-user-static and wine, and micromamba. Each system's Python and wheels
are unpacked into `.platforms` on the first run.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
HOME = CHECKOUT / ".platforms"


def run(*command, **variables):
    """The streams are pipes, because Python under Wine cannot start on a file."""
    pipes = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(list(map(str, command)), env=os.environ | variables, text=True, **pipes)
    if done.returncode:
        sys.exit(f"check_platforms: `{' '.join(done.args)}` ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        sys.exit(f"check_platforms: install {' and '.join(missing)} first")


def install_wheels(target, version, *tags):
    dependencies = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    options = ["--quiet", "--only-binary=:all:", "--no-compile", "--target", target, "--python-version", version]
    run(sys.executable, "-m", "pip", "install", *options, *(f"--platform={tag}" for tag in tags), *dependencies)


def unpack_debians_python(root):
    """apt gets a state of its own, so that the machine's packages are not touched."""
    for folder in ("lists/partial", "archives/partial"):
        (root / "apt" / folder).mkdir(parents=True, exist_ok=True)
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::State::status": os.devnull}
    settings |= {"Dir::State": root / "apt", "Dir::Cache": root / "apt"}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
    for package in (root / "apt/archives").glob("*.deb"):
        run("dpkg", "--extract", package, root)


def aarch64(root):
    """The command that starts Python, and its environment."""
    require("qemu-aarch64-static", "apt-get")
    if not (root / "wheels").exists():
        unpack_debians_python(root)
        version = re.search(r"3\.\d+", (root / "usr/bin/python3").resolve().name)[0]
        install_wheels(root / "wheels", version, *(f"manylinux_2_{minor}_aarch64" for minor in (17, 27, 28)))
    command = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", root, root / "usr/bin/python3"]
    return command, {"PYTHONPATH": f"{CHECKOUT / 'src'}:{root / 'wheels'}", "EVENFLOW_CACHE_DIR": str(root / "kernels")}


def windows(root):
    require("wine", "micromamba")
    python, packages = root / "python", root / "python/Lib/site-packages"
    if not (packages / "llvmlite").exists():
        run("micromamba", "create", "-qy", "--platform", "win-64", "-p", python, "-c", "conda-forge", "python=3.12")
        (python / "DLLs/_wmi.pyd").unlink()  # it crashes Wine, and `platform` can do without it
        install_wheels(packages, "3.12", "win_amd64")
    # Wine's own C library lacks some functions, so Microsoft's, which comes with this Python, is used.
    variables = {"WINEPREFIX": str(root / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b"}
    variables |= {"PYTHONPATH": f"Z:{CHECKOUT / 'src'}", "WINEPATH": f"Z:{python / 'Library/bin'}"}
    return ["wine", python / "python.exe"], variables


SYSTEMS = {"aarch64": aarch64, "windows": windows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SYSTEMS)
    only = parser.parse_args().only
    for name in [only] if only else SYSTEMS:
        command, variables = SYSTEMS[name](HOME / name)
        print(run(*command, CHECKOUT / "tests/platform_tour.py", **variables), flush=True)


if __name__ == "__main__":
    main()
