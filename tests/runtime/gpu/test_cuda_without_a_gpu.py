"""What can be known of the `cuda` backend with NVRTC alone: kernels compile, and are called as they are declared."""

import importlib.util
import os
from pathlib import Path

import pytest
from processes import output_of

pytestmark = pytest.mark.skipif(
    "TEST_GPU" not in os.environ and not importlib.util.find_spec("cupy"),
    reason="it needs CuPy and NVRTC: pip install cupy-cuda13x nvidia-cuda-nvrtc",
)


def on_idle_gpu(code):
    return output_of("-c", f"import idle_gpu, evenflow as torch\nif True:{code}", cwd=Path(__file__).parent).split()


def test_every_family_and_opcode_compiles():
    code = """
        import re
        from evenflow.runtime import backend_of
        from evenflow.runtime.gpu.rendering import Rendering
        from evenflow.formula.program import Evaluator

        opcodes, apply = set(), Rendering.apply
        Rendering.apply = lambda self, node, *given: (opcodes.add(node.opcode), apply(self, node, *given))[1]
        torch.set_default_device("cuda:1")
        for dtype in (torch.uint8, torch.int64, torch.float16, torch.float64):
            x = torch.ones(9, 9, dtype=dtype)
            x // x, x.sum(0), x.cumsum(0), x.sort(), x.index_add_(0, torch.arange(9), x * 2)
            torch.conv1d(x[None], x[..., None].expand(9, 9, 2))
        x.sqrt(), x.ceil(), x.round(), x.trunc(), x.lgamma(), x.hypot(x), x.erfc(), x.float().exp(), x.float().fmod(2)
        x.long().gcd(x.long()), x.long() << x.long(), x.bool().any(), x.argmax(), x.bfloat16(), x.nan_to_num(), -x

        documented = Evaluator.apply.__doc__.split(":", 1)[1]
        listed = re.findall(r"\\w+", re.sub(r"\\[.*?]|\\([^)]*\\)|on [a-z ]+:", "", documented))
        sources = "".join(backend_of(x.device).driver._kernels)
        print(len(listed), *set(listed) - opcodes)
        assert all(mark in sources for mark in ("sizes.team / 2", "wants_totals", "merged_", "update(", "LOAD_TILE"))
        assert len(idle_gpu.CUBINS) > 40 < len(idle_gpu.LAUNCHES)
    """
    assert on_idle_gpu(code) == ["31"]


def test_plain_products_go_to_cublas_with_their_strides():
    code = """
        a, b = torch.randn(4, 9, 7), torch.randn(4, 8, 7)
        for product in (lambda a, b: a[1] @ b[2].T, lambda a, b: a @ b.mT, lambda a, b: a[3, 2:].T @ b[1, 1:, 2:]):
            torch.testing.assert_close(product(a.cuda(), b.cuda()).cpu(), product(a, b))
        print(len(idle_gpu.PRODUCTS), len(idle_gpu.LAUNCHES))
    """
    assert on_idle_gpu(code) == ["3", "0"]


def test_cublas_gets_no_overlapping_windows_but_the_images_of_a_pointwise_convolution():
    code = """
        torch.conv1d(torch.ones(1, 1, 4000).cuda(), torch.ones(8, 1, 500).cuda())
        print(len(idle_gpu.PRODUCTS))
        images, weight = torch.randn(3, 6, 5, 4), torch.randn(7, 6, 1, 1)
        torch.testing.assert_close(torch.conv2d(images.cuda(), weight.cuda()).cpu(), torch.conv2d(images, weight))
        print(len(idle_gpu.PRODUCTS))
    """
    assert on_idle_gpu(code) == ["0", "1"]


def test_the_precision_of_products_is_ours_to_set(monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    code = """
        idle_gpu.Device.compute_capability = "80"
        a = torch.arange(64).view(8, 8) % 5

        def multiply(*dtypes):
            for x in (a.to(dtype) for dtype in dtypes):
                assert (x.cuda() @ x.cuda().T).cpu().equal(x @ x.T)

        multiply(torch.float32, torch.float16, torch.bfloat16)
        torch.set_float32_matmul_precision("high")
        multiply(torch.float32, torch.float64)
        print(torch.backends.cuda.matmul.allow_tf32)
        torch.backends.cuda.matmul.allow_tf32 = False
        multiply(torch.float32)
        print(*idle_gpu.PRODUCTS, len(idle_gpu.LAUNCHES))
    """
    assert " ".join(on_idle_gpu(code)) == "True float32/68 float16/68 bfloat16/68 float32/77 float64/70 float32/68 0"


def test_the_ptx_of_an_add_has_no_division_and_loads_only_its_operands():
    code = """
        import re
        from cupy.cuda import nvrtc
        from evenflow.runtime import backend_of

        def describe(work):
            driver._kernels.clear()
            work()
            (source,) = driver._kernels
            program = nvrtc.createProgram(driver._prelude + source, "add.cu", (), ())
            nvrtc.compileProgram(program, ("--gpu-architecture=compute_75", *driver._options[1:]))
            ptx = nvrtc.getPTX(program).decode()
            print(*re.findall(r"(?:div|rem)[.][su]..|[.]local|ld[.]global(?:[.]nc)?[.](?:v4|f32|[sub]64)", ptx), "end")

        x = torch.ones(40, 50, 60).cuda()
        driver = backend_of(x.device).driver
        describe(lambda: x[::2, 1:, ::3] + x[1::2, :-1, 1::3])
        describe(lambda: x + x)
    """
    assert on_idle_gpu(code) == [*["ld.global.f32"] * 2, "end", *["ld.global.v4"] * 2, "end"]


def test_an_old_gpu_is_told_which_extra_it_needs():
    code = """
        from cupy.cuda import nvrtc

        idle_gpu.Device.compute_capability = "70"
        nvrtc.getSupportedArchs = lambda: (75, 80, 120)  # as in CUDA 13
        try:
            torch.ones(1).to("cuda")
        except RuntimeError as error:
            print(error)
    """
    assert on_idle_gpu(code)[-1] == '".[cuda12]"`'


def test_streams_events_and_pinned_memory():
    code = """
        cuda = torch.cuda
        side, start, end = cuda.Stream(1), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        batch = torch.arange(3).pin_memory()
        with cuda.stream(side), cuda.stream(None):
            start.record()
            x = batch.cuda(non_blocking=True)
            end.record(side)
            print(cuda.current_stream() == side, x.device)
        cuda.current_stream().wait_stream(side)
        print(cuda.current_stream(1) == cuda.default_stream(1), cuda.current_device(), batch.is_pinned(), *x.tolist())
        print(start.elapsed_time(end), torch.backends.cuda.is_built(), side.query())
    """
    assert " ".join(on_idle_gpu(code)) == "True cuda:1 True 0 True 0 1 2 1.5 True True"


def test_files_and_legacy_types_name_the_device():
    code = """
        import io
        x, file = torch.ones(2).cuda(1), io.BytesIO()
        torch.save(x, file)
        loaded = torch.load(io.BytesIO(file.getvalue()))
        print(loaded.device, loaded.sum().type(), *loaded.tolist())
        print(torch.ones(1).type(x.type()).device, x.type("torch.FloatTensor").device, x.type(torch.float32).device)
    """
    assert on_idle_gpu(code) == ["cuda:1", "torch.cuda.FloatTensor", "1.0", "1.0", "cuda:0", "cpu", "cuda:1"]


def test_the_cuda_namespace():
    code = """
        cuda = torch.cuda
        print(cuda.is_available(), cuda.device_count(), torch.accelerator.current_accelerator())
        with cuda.device(1):
            print(cuda.current_device(), torch.ones(1).cuda().device, torch.ones(1).to(0).device)
        print(torch.nn.Linear(1, 1).cuda().weight.device, cuda.get_device_name(), cuda.get_device_capability())
        cuda.synchronize(), cuda.empty_cache()
        print(cuda.max_memory_allocated(), cuda.memory_reserved())
        for wrong in (lambda: torch.ones(1).cuda(2), lambda: torch.empty(1 << 40, device="cuda")):
            try:
                wrong()
            except RuntimeError as error:
                print(str(error).split()[-1])
    """
    assert " ".join(on_idle_gpu(code)) == "True 2 cuda 1 cuda:1 cuda:0 cuda:0 Idle (7, 5) 512 1024 'cuda:1' memory"
