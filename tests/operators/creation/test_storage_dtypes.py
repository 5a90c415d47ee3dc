"""float8, the wide unsigned integers and complex32: dtypes that are mostly stored, moved and converted."""

import copy
import dataclasses
import io
import math
import pickle

import numpy as np
import pytest
import torch as reference
from safetensors.torch import save_file

import evenflow as torch

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
UNSIGNED = ["uint16", "uint32", "uint64"]
NAMES = [*FLOAT8, *UNSIGNED, "complex32", "complex64"]


def both(case, name, device="cpu"):
    return case(torch, getattr(torch, name), device), case(reference, getattr(reference, name), "cpu")


def test_a_dtype_stays_one_value():
    @dataclasses.dataclass
    class Settings:
        dtype: torch.dtype

    for dtype in (torch.float32, torch.float8_e5m2, torch.complex64):
        assert dataclasses.asdict(Settings(dtype))["dtype"] is dtype
        assert copy.deepcopy(dtype) is pickle.loads(pickle.dumps(dtype)) is dtype
    with pytest.raises(AttributeError):
        torch.float32.itemsize = 8


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_converts_as_pytorch_does(name, device):
    # Every bfloat16 covers each tie, and its two neighbours cover the rounding on either side.
    words = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16) + np.array([0, 1, 2**32 - 1], np.uint32)

    def narrowed(library, dtype, device):
        return library.tensor(words.view(np.float32), device=device).to(dtype).view(library.uint8).cpu().numpy()

    def widened(library, dtype, device):
        return library.arange(256, device=device).to(library.uint8).view(dtype).float().cpu().numpy()

    np.testing.assert_array_equal(*both(narrowed, name, device))
    np.testing.assert_array_equal(*both(widened, name, device))


@pytest.mark.parametrize("name", UNSIGNED)
def test_unsigned_integers_convert_as_pytorch_does(name, device):
    def case(library, dtype, device):
        top = library.iinfo(dtype).max
        whole = library.tensor([0, 1, top // 2 + 1, top], dtype=dtype, device=device)
        floats = library.tensor([0.9, -1.5, 40000.5, (top + 1) * 0.75], device=device)
        results = (
            whole.float(),
            whole.long(),
            floats.to(dtype),
            whole * whole,
            whole.sort(descending=True)[0],
            whole.sum(),
        )
        return [(str(each.dtype), each.tolist()) for each in results]

    ours, theirs = both(case, name, device)
    assert ours == theirs


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", NAMES)
def test_elements_move_compare_and_print(name, device):
    def case(library, dtype, device):
        x = library.tensor([[1, 2, 4], [8, 16, 32]], dtype=dtype, device=device)
        y = x.clone()
        y[0, 1], y[1:] = 64, x[:1]
        results = x.t().contiguous(), library.cat([x, y]), x[[1, 0]], x == y, library.where(x != y, x, y)
        return [repr(each.cpu()) for each in results], x[1, 2].item(), x.cpu().type(), x.element_size()

    ours, theirs = both(case, name, device)
    assert ours == theirs


@pytest.mark.parametrize("name", NAMES)
def test_limits(name):
    ours, theirs = both(lambda lib, dtype, _: repr((lib.iinfo if name in UNSIGNED else lib.finfo)(dtype)), name)
    assert ours == theirs


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("writer", "reader"), [(torch, reference), (reference, torch), (torch, torch)])
def test_checkpoints_go_both_ways(name, writer, reader):
    x, file = writer.tensor([1, 2, 4, 8], dtype=getattr(writer, name)), io.BytesIO()
    writer.save([x, x[1::2]], file)
    whole, part = reader.load(io.BytesIO(file.getvalue()))
    assert whole.dtype is part.dtype is getattr(reader, name)
    assert (whole.tolist(), part.tolist()) == ([1, 2, 4, 8], [2, 8])
    assert part.data_ptr() == whole.data_ptr() + whole.element_size()


@pytest.mark.parametrize("name", NAMES)
def test_pickles(name):
    x = torch.tensor([[1, 2], [4, 8]], dtype=getattr(torch, name)).t()
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert (twin.dtype, twin.tolist()) == (x.dtype, x.tolist())


def test_a_checkpoint_resolves_pending_conjugates():
    z, file = reference.tensor([1 + 2j]), io.BytesIO()
    reference.save([z.conj(), z.clone().conj().imag], file)
    assert [each.tolist() for each in torch.load(io.BytesIO(file.getvalue()))] == [[1 - 2j], [-2]]


@pytest.mark.parametrize("name", [*UNSIGNED, "complex64", "complex128"])
def test_numpy_shares_memory(name):
    array = np.arange(6).astype(name)
    x = torch.from_numpy(array[::2])
    x.fill_(7)
    assert (array.tolist(), x.numpy().dtype) == ([7, 1, 7, 3, 7, 5], array.dtype)


@pytest.mark.parametrize(
    ("name", "op"),
    [
        *((name, op) for name in ("float8_e5m2", "uint32") for op in ("add", "matmul", "floor_divide", "maximum")),
        *(("float8_e4m3fn", op) for op in ("sum", "amax", "exp")),
        *(("complex64", op) for op in ("lt", "floor", "amax", "sort", "erf")),
    ],
)
def test_an_unsupported_op_names_the_dtype(name, op):
    x = torch.ones(2, 2, dtype=getattr(torch, name))
    with pytest.raises(NotImplementedError, match=f"{op}.*{name}"):
        getattr(x, op)(*[x] * (op in ("add", "matmul", "floor_divide", "maximum", "lt")))


def test_float8_has_no_common_dtype_and_saturates():
    x = torch.tensor([1e9, -math.inf], dtype=torch.float8_e4m3fn)
    assert x.tolist() == [448, -448]
    with pytest.raises(RuntimeError, match="no common dtype"):
        x * torch.ones(2)


def test_a_safetensors_file_loads(tmp_path):
    names = [*FLOAT8, *UNSIGNED, "complex64", "bfloat16", "int8", "float64"]
    stored = {name: reference.tensor([[1, 2, 4]], dtype=getattr(reference, name)) for name in names}
    save_file(stored | {"empty": reference.ones(0, 2)}, tmp_path / "all.safetensors")
    loaded = torch.load(tmp_path / "all.safetensors")
    assert loaded.pop("empty").shape == (0, 2)
    assert {name: (each.dtype.name, each.tolist()) for name, each in loaded.items()} == {
        name: (name, [[1, 2, 4]]) for name in names
    }
