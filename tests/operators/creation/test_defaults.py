"""The default dtype and device."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import agree

import evenflow


def test_the_default_dtype_reaches_calls_that_were_planned_before():
    def made(torch):
        whole = torch.arange(3)
        return whole / 2, whole * 1.5, whole.sqrt(), torch.tensor(1.5), torch.ones(1), repr(torch.ones(1).float())

    def program(torch):
        before = made(torch)
        torch.set_default_dtype(torch.float64)
        try:
            return before, made(torch), torch.get_default_dtype(), torch.Tensor([1])
        finally:
            torch.set_default_dtype(torch.float32)

    agree(program)


def place():
    (name,) = {each.device.type for each in (evenflow.ones(1), evenflow.tensor([1]), evenflow.arange(2))}
    return name


def test_a_device_block_nests_and_holds_for_its_thread_only():
    with evenflow.device("numpy"), ThreadPoolExecutor(1) as pool:
        with evenflow.device("cpu"):
            assert place() == "cpu"
        assert (place(), pool.submit(place).result()) == ("numpy", "cpu")
    assert place() == "cpu"


def test_the_default_device_holds_for_every_thread():
    evenflow.set_default_device("numpy")
    try:
        with ThreadPoolExecutor(1) as pool:
            assert place() == pool.submit(place).result() == evenflow.get_default_device().type == "numpy"
    finally:
        evenflow.set_default_device(None)


@pytest.mark.skipif(evenflow.cuda.is_available(), reason="this machine has the device")
@pytest.mark.parametrize("use", [evenflow.set_default_device, evenflow.ones(1).to, lambda _: evenflow.ones(1).cuda()])
def test_a_device_that_is_not_here_is_refused(use):
    with pytest.raises(RuntimeError, match="not available"):
        use("cuda")
