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
        assert all(mark in sources for mark in ("split.team / 2", "wants_totals", "merged_", "update(", "LOAD_TILE"))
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
