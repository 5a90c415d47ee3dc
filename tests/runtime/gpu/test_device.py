"""A GPU as a device: moving tensors, failing, waiting, and what is said when something is missing."""

import copy
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import GPU
from processes import output_of, python

import evenflow as torch
from evenflow import nn
from evenflow.engine.dispatch import plans
from evenflow.runtime import backend_of


@pytest.fixture
def driver(gpu):
    return backend_of(torch.device(gpu)).driver


@pytest.fixture
def reads(driver, monkeypatch):
    """The size of each read from the device, which is also each wait for it."""
    sizes, read = [], driver._read
    monkeypatch.setattr(driver, "_read", lambda *given: (sizes.append(given[-1].nbytes), read(*given)))
    return sizes


def test_tensors_move_with_their_layout_and_gradient(gpu):
    x = torch.arange(24.0).view(1, 2, 3, 4).contiguous(memory_format=torch.channels_last).requires_grad_()
    there = x.to(GPU)
    assert (str(there.device), there.get_device(), there.stride()) == (gpu, 0, x.stride())
    assert there.to(gpu) is there
    assert there[0, :, 1, ::2].tolist() == there[0, :, 1, ::2].cpu().tolist() == [[4, 6], [16, 18]]
    assert f"device='{gpu}'" in repr(there)
    there.backward(there)
    assert x.grad.tolist() == x.tolist()
    assert torch.empty(0, 3).to(gpu).cpu().shape == (0, 3)


def test_copies_and_files_hold_the_same_elements(gpu):
    x, file = torch.arange(6).to(gpu), io.BytesIO()
    torch.save(x, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=gpu)
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), loaded):
        assert (other.device, other.tolist()) == (x.device, x.tolist())
        assert other.data_ptr() != x.data_ptr() == x[2:].data_ptr() - 16


def test_host_and_device_do_not_mix(gpu):
    x = torch.ones(2).to(gpu)
    with pytest.raises(RuntimeError, match=f"same device, but got {gpu} and cpu"):
        x + torch.ones(2)
    with pytest.raises(TypeError, match=r"cpu\(\).numpy\(\)"):
        x.numpy()
    with pytest.raises(BufferError, match=r"cpu\(\)"):
        x.__dlpack__()
    assert x.numpy(force=True).tolist() == (x * torch.tensor(1.0)).tolist() == [1, 1]


def test_data_parallel_brings_its_inputs_along(gpu):
    assert str(nn.DataParallel(nn.PReLU()).to(gpu)(torch.ones(2)).device) == gpu


def test_faults_raise_at_the_call_and_leave_the_device_usable(gpu):
    a, b = torch.tensor([-7, 7]).to(gpu), torch.tensor([2, 0]).to(gpu)
    for divisor in (b, 0):
        with pytest.raises(RuntimeError, match=r"^ZeroDivisionError$"):
            a // divisor
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        a[b]
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        a[b] = 1
    with torch.checked(), pytest.raises(torch.CheckError, match="overflows int64"):
        a * 2**62
    with pytest.raises(RuntimeError, match="out of memory"):
        torch.empty(2**50, device=gpu)
    assert (a // a).tolist() == [1, 1]
    assert (a // 2).tolist() == [-4, 3]


def test_only_an_op_that_can_fail_waits(gpu, reads):
    model = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2)).to(gpu)
    optimizer, counts = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.arange(1, 5).to(gpu)
    model(torch.randn(4, 32, 16, 16).to(gpu)).sum().backward()
    optimizer.step()
    counts // 2
    assert reads == []
    counts // counts
    assert reads == [4]


def test_memory_is_pooled(gpu, driver):
    x = torch.ones(1 << 16).to(gpu)
    x = x * x * x
    before = driver.usage()
    for _ in range(50):
        x = x * x
    assert driver.usage()[1] <= before[1] + (1 << 16)
    torch.accelerator.synchronize(gpu)


def test_threads_share_a_device(gpu):
    def count(step):
        total, steps = torch.zeros(9, dtype=torch.int64).to(gpu), torch.full((9,), step).to(gpu)
        for _ in range(200):
            total = total + steps
        return total.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [[200 * step] * 9 for step in range(4)]


@pytest.fixture
def without_float64(driver, monkeypatch):
    """The device says that it has none, and a kernel that uses the type does not compile."""
    monkeypatch.setattr(driver, "gpu", driver.gpu._replace(has_float64=False))
    monkeypatch.setattr(driver, "_prelude", driver._prelude.replace("typedef double f64;", ""))
    monkeypatch.setattr(driver, "_kernels", {})
    plans.forget_all()
    yield
    plans.forget_all()


@pytest.mark.usefixtures("without_float64")
def test_float32_ops_that_take_steps_in_float64_work_without_it(gpu):
    def answers(device):
        torch.manual_seed(0)
        x = torch.rand(40, device=device)
        scaled = x * 1000.5
        return scaled, scaled.sin(), scaled // x.flip(0), x.cumsum(0), x.std(), torch.randn(3, device=device)

    for got, want in zip(answers(gpu), answers("cpu"), strict=True):
        assert got.tolist() == pytest.approx(want.tolist(), rel=2e-7)


@pytest.mark.usefixtures("without_float64")
def test_without_float64_its_tensors_are_refused(gpu):
    converted = torch.ones(2, dtype=torch.float64).to(gpu, torch.float32)
    with pytest.raises(NotImplementedError, match=r"has no float64.*use float32"):
        converted.double()


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_a_forked_child_is_refused_and_the_parent_goes_on(gpu):
    code = f"""if True:
        import os, evenflow as torch
        x = torch.ones(2).to("{gpu}")
        if not os.fork():
            try:
                x * x
            except RuntimeError as error:
                print(error, torch.ones(2).sum(), flush=True)
            os._exit(0)
        os.wait()
        print((x * x).tolist())
    """
    assert output_of("-c", code).endswith("forked after its first use; use `cpu` there tensor(2.)\n[1.0, 1.0]\n")


@pytest.mark.parametrize(("device", "package", "extra"), [("opencl", "pyopencl", "opencl"), ("cuda", "cupy", "cuda13")])
def test_a_missing_extra_is_named(device, package, extra):
    code = f"import sys, evenflow; sys.modules['{package}'] = None; evenflow.ones(1).to('{device}')"
    assert f'pip install ".[{extra}]"' in python("-c", code).stderr.splitlines()[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="it hides the drivers from Linux's loader")
def test_a_missing_driver_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert "install your GPU's driver" in python("-c", "import evenflow; evenflow.ones(1).to('opencl')").stderr


def test_nothing_of_a_gpu_is_imported_until_it_is_used():
    code = "import sys, evenflow; evenflow.ones(1).sum(); print(*sys.modules)"
    assert not {"cupy", "pyopencl", "evenflow.runtime.gpu"} & set(output_of("-c", code).split())


def test_info_lists_the_device(gpu):
    names = [line.split()[0] for line in output_of("-m", "evenflow", "info").splitlines()]
    assert {"cpu", "numpy", gpu, "cache"} <= set(names)
