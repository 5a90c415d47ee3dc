"""Jobs across a network: two network namespaces of this machine, each with a host name, joined by a virtual cable."""

import os
import subprocess
import sys
import time

import pytest
from mpi_jobs import MPIEXEC, PROGRAMS, open_mpi, run

pytestmark = pytest.mark.skipif("TEST_NAMESPACES" not in os.environ, reason="it needs root; set TEST_NAMESPACES=1")

ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # set aside for documentation

# Stands in for `ssh [options] host command`. The namespace and the host name follow from the address.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
number=${{1##*.}}
shift
exec ip netns exec {prefix}$number unshare --uts sh -c "hostname host$number; $*"
"""


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts(tmp_path):
    """The remote shell, and a function that gives the bytes which have crossed the cable."""
    prefix, shell = f"evenflow{os.getpid()}-", tmp_path / "remote"
    shell.write_text(REMOTE_SHELL.format(prefix=prefix))
    shell.chmod(0o700)
    try:
        for number in (1, 2):
            ip(f"netns add {prefix}{number}")
        ip(f"-n {prefix}1 link add eth0 type veth peer name eth0 netns {prefix}2")
        for number, address in enumerate(ADDRESSES, 1):
            for command in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                ip(f"-n {prefix}{number} {command}")
        # The link takes up to a second to come up, and MPI passes over one that has not.
        while not all("state UP" in ip(f"-n {prefix}{number} link show eth0") for number in (1, 2)):
            time.sleep(0.05)
        yield str(shell), lambda: int(ip(f"netns exec {prefix}1 cat /sys/class/net/eth0/statistics/rx_bytes"))
    finally:
        for number in (1, 2):
            subprocess.run(["ip", "netns", "delete", f"{prefix}{number}"])


@pytest.mark.parametrize("ending", ["lives", "dies"])
@pytest.mark.parametrize("mpi", ["MPICH", "Open MPI"])
def test_ranks_on_two_hosts(hosts, mpi, ending):
    # MPICH would notice that the two hosts have one kernel, and go through shared memory.
    (shell, bytes_received), variables = hosts, {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp"}
    if mpi == "MPICH":
        launcher = [MPIEXEC, "-launcher", "rsh", "-launcher-exec", shell, "-iface", "eth0"]
    else:
        launcher, variables = open_mpi()
        launcher += ["--prtemca", "plm_ssh_agent", shell, *(part for name in variables for part in ("-x", name))]
    ranks = ["-host", ",".join(ADDRESSES), "-n", "2", sys.executable, PROGRAMS / "two_hosts.py", ending]
    finished = run([shell, ADDRESSES[0], *launcher, *ranks], variables, timeout=120)
    assert {"host1 1 2.0", "host2 1 2.0"} <= set(finished.stdout.splitlines()), finished.stderr
    assert bytes_received() > 4_000_000
    assert (finished.returncode != 0) == (ending == "dies"), finished.stderr
