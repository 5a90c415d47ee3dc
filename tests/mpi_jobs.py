"""Starting MPI jobs. `TEST_OPEN_MPI` names the prefix of an Open MPI, which is then tested beside the extra's MPICH."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from processes import REDIRECTED

PROGRAMS = Path(__file__).parent / "distributed" / "programs"
MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")


def open_mpi():
    """Its launcher, and the environment that has mpi4py load its library."""
    if not (prefix := os.environ.get("TEST_OPEN_MPI")):
        pytest.skip("TEST_OPEN_MPI is not set")
    variables = {"MPI4PY_LIBMPI": f"{prefix}/lib/libmpi.so.40", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    return [f"{prefix}/bin/mpiexec", "--allow-run-as-root", "--bind-to", "none"], variables


def run(command, variables=(), **options):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"MPIEXEC_TIMEOUT": "300", **dict(variables)}
    return subprocess.run(command, capture_output=True, text=True, env=environment, **options)


def job(launcher, count, program, *arguments, redirected=False, **options):
    ranks = ["-host", f"localhost:{count}", "-n", str(count), sys.executable, *REDIRECTED * redirected]
    if launcher == "Open MPI":
        mpiexec, options["variables"] = open_mpi()
        command = [*mpiexec, "--mca", "btl", "self,sm", *ranks]
    else:
        command = [MPIEXEC, *ranks] if launcher == "mpiexec" else [sys.executable, *REDIRECTED, "--nproc", str(count)]
    return run([*command, PROGRAMS / program, *arguments], **options)
