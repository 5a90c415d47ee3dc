"""Install evenflow as a user would, and check that it works. Each check has an empty environment and no compiler.

A wheel of the working tree goes to the oldest Python, and the last commit, by its git URL, to the newest.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
SIZE_LIMIT = 300_000_000
TESTS_WITHOUT_PYTORCH = [
    "test_interpreter.py",
    "test_multiprocessing.py",
    "runtime/cpu/test_pool.py",
    "runtime/cpu/test_fallback.py",
]


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options)
    require(done.returncode == 0, f"`{' '.join(map(str, command))}` failed:\n{done.stdout}")
    return done.stdout


def require(condition, complaint):
    if not condition:
        sys.exit(f"{Path(sys.argv[0]).stem}: {complaint}")


def copy_of_tree(destination):
    """Without ignored files, as an old `build` folder would leak into the wheel."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, destination / name)
    return destination


def build_wheel(tree):
    source = tree / "src"
    wanted = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tree / "dist", tree)
    (wheel,) = (tree / "dist").glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        missing = wanted - set(archive.namelist())
    require(not missing, f"the wheel lacks {sorted(missing)}")
    return wheel


def size_of(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def check(python, requirement, tree, home):
    start, environment, only_git = time.monotonic(), home / "environment", home / "git"
    run(python, "-m", "venv", environment)
    only_git.mkdir()
    (only_git / "git").symlink_to(shutil.which("git"))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "EVENFLOW"))}
    variables |= {"PATH": f"{environment / 'bin'}{os.pathsep}{only_git}", "EVENFLOW_CACHE_DIR": str(home / "kernels")}

    def inside(*command):
        return run(*command, cwd=home, env=variables)

    empty = size_of(environment)
    inside("pip", "install", requirement)
    size = size_of(environment)
    require(size < SIZE_LIMIT, f"the environment takes {size / 1e6:.0f} MB")

    inside("evenflow", "--version")
    # The warning that `cpu` has fallen back to NumPy is an error here.
    table = inside("python", "-W", "error", tree / "examples/integer_division.py")
    require(table.count("[-4, 3, 3, -4] int64") >= 2, f"integer division is wrong:\n{table}")
    digits = inside("python", "-W", "error", tree / "examples/digits.py")
    require(float(re.search(r"([\d.]+)% of \d+ held-out", digits)[1]) >= 97, f"the digits are not learned:\n{digits}")

    inside("pip", "install", "pytest")
    (tree / "tests/conftest.py").unlink(missing_ok=True)  # it imports PyTorch
    outcome = inside("pytest", "-q", *(tree / "tests" / name for name in TESTS_WITHOUT_PYTORCH)).splitlines()[-1]
    print(f"{inside('python', '--version').strip()}, from the {home.name}, in {time.monotonic() - start:.0f} s:")
    print(
        f"  {size / 1e6:.0f} MB, of which {empty / 1e6:.0f} came with the empty environment; the demo runs; {outcome}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oldest", help="the oldest Python that pyproject.toml claims, such as python3.11")
    parser.add_argument("newest", help="the newest")
    pythons = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tree = copy_of_tree(Path(folder, "tree"))
        check(pythons.oldest, build_wheel(tree), tree, Path(folder, "wheel"))
        check(pythons.newest, f"git+{CHECKOUT.as_uri()}", tree, Path(folder, "URL"))


if __name__ == "__main__":
    main()
