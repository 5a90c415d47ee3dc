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
from evenflow.bench.models import resnet50
from evenflow.engine.dispatch import plans
from evenflow.nn import functional as F
from evenflow.runtime import backend_of
from evenflow.runtime.gpu import driver as drivers, faults, scalars
from evenflow.utils.data import DataLoader


@pytest.fixture
def driver(gpu):
    return backend_of(torch.device(gpu)).driver


@pytest.fixture
def waits(driver, monkeypatch):
    """Each wait for the device: the sizes of the reads that it served, which are none for a marker."""
    found, read, marker = [], driver._read, type(driver.mark())
    driver.synchronize()
    wait = marker.wait

    def reading(reads):
        before = len(found)
        read(reads)
        found[before:] = [[array.nbytes for _, _, array in reads]]

    monkeypatch.setattr(driver, "_read", reading)
    monkeypatch.setattr(marker, "wait", lambda self: (found.append([]), wait(self)))
    return found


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


def test_division_and_checked_mode_raise_at_the_call_and_leave_the_device_usable(gpu):
    a, b = torch.tensor([-7, 7]).to(gpu), torch.tensor([2, 0]).to(gpu)
    for divisor in (b, 0):
        with pytest.raises(RuntimeError, match=r"^ZeroDivisionError$"):
            a // divisor
    with torch.checked(), pytest.raises(IndexError, match="index 2 is out of bounds"):
        a[b]
    with torch.checked(), pytest.raises(IndexError, match="index 2 is out of bounds"):
        a[b] = 1
    with torch.checked(), pytest.raises(torch.CheckError, match="overflows int64"):
        a * 2**62
    with pytest.raises(RuntimeError, match="out of memory"):
        torch.empty(2**50, device=gpu)
    assert (a // a).tolist() == [1, 1]
    assert (a // 2).tolist() == [-4, 3]


def test_only_an_op_that_must_raise_at_the_call_waits(gpu, waits):
    model = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2)).to(gpu)
    optimizer, counts = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.arange(1, 5).to(gpu)
    model(torch.randn(4, 32, 16, 16).to(gpu)).sum().backward()
    optimizer.step()
    counts // 2
    assert waits == []
    counts // counts
    assert waits == [[4]]


BAD_LOOKUPS = {
    "embedding": (IndexError, lambda table, index: F.embedding(index, table)),
    "cross_entropy": (IndexError, lambda table, index: F.cross_entropy(table[:2], index)),
    "gather": (RuntimeError, lambda table, index: table[0].gather(0, index)),
    "index_add": (RuntimeError, lambda table, index: table.index_add_(0, index, table[:2] + 1)),
}


@pytest.mark.parametrize("op", BAD_LOOKUPS)
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.usefixtures("always_deferred")
def test_a_bad_index_is_raised_by_the_next_read_and_writes_nothing(gpu, waits, op, is_compiled):
    (error, look_up), table = BAD_LOOKUPS[op], torch.ones(3, 3).to(gpu)
    (torch.compile(look_up) if is_compiled else look_up)(table, torch.tensor([1, 3]).to(gpu))
    assert waits == []
    with pytest.raises(error, match=rf"^{op}_?: .*size 3\nThe op was queued at .*test_device.py:\d+"):
        table.sum().item()
    assert table.tolist() == [[1] * 3] * 3


def test_a_fault_reaches_the_reader_and_the_thread_that_made_it(gpu):
    table, index = torch.ones(3).to(gpu), torch.tensor([3]).to(gpu)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(table.__getitem__, index).result()
        for read in (result.tolist, lambda: pool.submit(result.tolist).result()):
            with pytest.raises(IndexError):
                read()
        assert pool.submit(table.tolist).result() == table.tolist() == [1] * 3


def test_a_loop_that_never_reads_holds_few_flags_and_uploads(gpu, driver, monkeypatch):
    monkeypatch.setattr(faults, "MOST_PENDING", 4)
    monkeypatch.setattr(drivers, "_MOST_STAGED_BYTES", 20)
    table = torch.arange(9.0).to(gpu)
    with pytest.raises(IndexError):
        for position in range(9, 0, -1):
            table[torch.tensor([position]).to(gpu)]
            assert len(driver._uploads) <= 2
    assert (position, table.tolist()) == (6, list(range(9)))


def test_a_resnet50_step_waits_only_to_read_its_loss(gpu, waits, monkeypatch):
    model, blocking = resnet50(torch).to(gpu), []
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
    if GPU == "opencl":  # count at the library too, below the driver
        import pyopencl

        copy = pyopencl.enqueue_copy
        spy = lambda *given, **named: (blocking.append(named.get("is_blocking", True)), copy(*given, **named))[1]  # noqa: E731
        monkeypatch.setattr(pyopencl, "enqueue_copy", spy)
    for steps, batch in enumerate((2, 3), 1):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(torch.randn(batch, 3, 32, 32).to(gpu)), torch.arange(batch).to(gpu))
        loss.backward()
        optimizer.step()
        assert loss.item() > 0
        assert waits == [[4, 4]] * steps  # the flag of `cross_entropy` comes with the loss
        assert sum(blocking) == steps * (GPU == "opencl")


def test_a_new_shape_uploads_nothing(gpu, driver, monkeypatch):
    x = torch.ones(41, 43).to(gpu)
    monkeypatch.setattr(driver, "_write", None)
    assert ((x[1:] + 1).sum(0) @ (x.T @ x).cumsum(0))[0].item() == 80 * 41 * sum(range(44))


def test_an_upload_has_the_values_at_its_call(gpu):
    source, results = torch.zeros(1 << 12), []
    for value in range(20):
        results.append(source.fill_(value).to(gpu))
    assert [each.cpu().unique().tolist() for each in results] == [[value] for value in range(20)]


def test_scalars_are_evaluated_once_for_all_shapes(gpu, monkeypatch):
    evaluated, evaluate = [], scalars.Scalars.evaluate
    monkeypatch.setattr(scalars.Scalars, "evaluate", lambda *given: (evaluated.append(given), evaluate(*given))[1])
    ones = [torch.ones(length).to(gpu) for length in (2, 3, 2)]
    assert [(each * 0.8125)[0].item() for each in ones] == [0.8125] * 3
    assert len(evaluated) == 1
    assert [repr((ones[0] * zero)[0].item()) for zero in (0.0, -0.0)] == ["0.0", "-0.0"]


def test_events_time_the_work_between_them(gpu):
    start, end = (torch.Event(gpu, enable_timing=True) for _ in range(2))
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    x = torch.ones(64, 64).to(gpu)
    start.record()
    x @ x
    end.record()
    end.synchronize()
    assert start.query() and start.elapsed_time(end) > 0
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(torch.Stream(gpu).record_event())
    with pytest.raises(RuntimeError, match="need a GPU"):
        torch.Event("cpu").record()


def test_a_stream_that_was_waited_for_is_idle_every_time(gpu):
    stream, x = torch.Stream(gpu), torch.zeros(3).to(gpu)
    for _ in range(200):
        x += 1
        stream.synchronize()
        assert stream.query()


def test_a_prefetching_loop_with_pinned_batches_and_a_second_stream(gpu, driver, monkeypatch):
    main, side, total = torch.accelerator.current_stream(gpu), torch.Stream(gpu), torch.zeros(2).to(gpu)
    batches = list(DataLoader([{"x": torch.full((2,), n + 0.0), "name": "a"} for n in range(4)], 2, pin_memory=True))
    monkeypatch.setattr(driver, "pinned", None)  # a pinned batch needs no second copy
    for batch in batches:
        assert batch["x"].is_pinned() and batch["name"] == ["a", "a"]
        with side:
            assert torch.accelerator.current_stream(gpu) == side != main
            x = batch["x"].to(gpu, non_blocking=True)
        torch.accelerator.current_stream(gpu).wait_stream(side)
        x.record_stream(main)
        total += x.sum(0)
    main.synchronize()
    assert (total.tolist(), main.query(), torch.accelerator.current_stream(gpu)) == ([6, 6], True, main)


def test_pinning_copies_and_passes_gradients(gpu):
    x = torch.arange(6.0).view(2, 3).T.requires_grad_()
    pinned = x.pin_memory()
    assert pinned.pin_memory() is pinned and pinned[1].is_pinned() and not x.is_pinned()
    pinned.to(gpu, non_blocking=True).backward(x.to(gpu))
    assert x.grad.tolist() == pinned.tolist() == x.tolist()
    assert torch.zeros(0, pin_memory=True).is_pinned() and torch.tensor([1], pin_memory=True).is_pinned()


def test_without_a_gpu_pinning_changes_nothing():
    code = "import sys, evenflow; sys.modules['cupy'] = None; x = evenflow.ones(1); print(x.pin_memory() is x)"
    assert output_of("-c", code) == "True\n"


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


@pytest.mark.skipif(sys.platform == "win32" or GPU != "opencl", reason="it forks, and asking starts CUDA")
def test_asking_for_cuda_leaves_opencl_to_a_forked_child(gpu):
    code = """if True:
        import os, evenflow as torch
        torch.cuda.is_available()
        if not os.fork():
            print(torch.ones(2).to("opencl").tolist(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert output_of("-c", code) == "[1.0, 1.0]\n"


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
