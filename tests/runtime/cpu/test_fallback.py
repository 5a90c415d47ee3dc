"""Where generated code cannot run, `cpu` computes with NumPy."""

import sys

import pytest

TRAINING = """
import warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import evenflow as torch
    layer = torch.nn.Linear(4, 2)
    layer(torch.tensor([-7, -7, 7, 7]) // torch.tensor([2.0, -2, 2, -2])).sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    print(layer.weight.grad[0].tolist(), layer.weight.device, torch.ones(1 << 20).sum().item())
print(*(each.message for each in caught), sep="\\n")
"""

NO_LLVMLITE = "import sys; sys.modules['llvmlite'] = None"
OLD_LLVMLITE = "import llvmlite.binding as llvm; llvm.llvm_version_info = (15, 0, 7)"
NO_GIL = "import sys; sys._is_gil_enabled = lambda: False"
# Linux's PR_SET_MDWE with PR_MDWE_REFUSE_EXEC_GAIN, which systemd's MemoryDenyWriteExecute sets.
NO_EXECUTABLE_MEMORY = """
import ctypes
if ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    raise SystemExit
"""


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        (NO_LLVMLITE, "llvmlite does not load"),
        (OLD_LLVMLITE, "has LLVM 15"),
        (NO_GIL, "needs the GIL"),
        pytest.param(
            NO_EXECUTABLE_MEMORY,
            "forbids executable memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="it uses prctl"),
        ),
    ],
    ids=["no llvmlite", "old llvmlite", "no GIL", "no executable memory"],
)
def test_cpu_computes_with_numpy_and_warns_once(run_apart, obstacle, reason):
    if not (output := run_apart(obstacle + TRAINING)):
        pytest.skip("Linux can forbid executable memory to a process only from 6.3")
    answers, warning = output.splitlines()
    assert answers == "[-4.0, 3.0, 3.0, -4.0] cpu 1048576.0"
    assert reason in warning
    assert "computes with NumPy" in warning
