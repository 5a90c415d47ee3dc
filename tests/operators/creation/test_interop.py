"""Memory shared with NumPy and through DLPack."""

import gc
import weakref

import numpy as np
import pytest
import torch
from harness import agree, both_refuse

import evenflow
from evenflow.core.dtypes import FLOAT8
from evenflow.utils import dlpack

PARTS = {
    "whole": lambda array: array,
    "transposed": lambda array: array.T,
    "gapped": lambda array: array[1:, ::3],
    "0-dim": lambda array: array[1, 2, ...],
    "empty": lambda array: array[:0],
}
each_part = pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)


@each_part
@pytest.mark.parametrize("share", [evenflow.from_numpy, evenflow.as_tensor, evenflow.asarray, evenflow.from_dlpack])
def test_a_write_to_the_tensor_reaches_the_array(share, part):
    array, expected = np.zeros((3, 8), np.float32), np.zeros((3, 8), np.float32)
    share(part(array)).add_(1)
    part(expected)[...] = 1
    np.testing.assert_array_equal(array, expected)


@each_part
@pytest.mark.parametrize("share", [evenflow.Tensor.numpy, np.asarray, np.from_dlpack, torch.from_dlpack])
def test_a_write_to_the_array_reaches_the_tensor(share, part):
    tensor, expected = evenflow.zeros(3, 8), np.zeros((3, 8), np.float32)
    share(part(tensor))[...] = 1
    part(expected)[...] = 1
    assert tensor.tolist() == expected.tolist()


def test_capsules_go_both_ways():
    theirs, ours = torch.zeros(2, 3).t(), evenflow.zeros(2, 3).t()
    dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(theirs)).add_(1)
    torch.from_dlpack(dlpack.to_dlpack(ours)).add_(1)
    assert theirs.tolist() == ours.tolist() == [[1, 1]] * 3


def test_a_tensor_keeps_its_array_alive_and_no_longer():
    array = np.arange(6.0)
    watched, tensor = weakref.ref(array), evenflow.from_numpy(array[::2])[1:]
    del array
    assert watched() is not None
    assert tensor.tolist() == [2, 4]
    del tensor
    gc.collect()
    assert watched() is None


def test_an_array_keeps_its_block_out_of_the_pool():
    array = evenflow.ones(100_000).numpy()[5:]
    others = [evenflow.zeros(100_000) for _ in range(4)]
    assert array.min() == 1
    assert not any(np.shares_memory(array, other.numpy()) for other in others)


def test_a_read_only_array_is_never_written():
    array = np.frombuffer(bytes(8), np.int32)
    with pytest.warns(UserWarning, match="not writable"):
        assert evenflow.from_numpy(array).add_(1).tolist() == [1, 1]
    assert array.tolist() == [0, 0]


def test_strides_that_split_an_element_are_refused():
    both_refuse(lambda library: library.from_numpy(np.zeros(3, "i4,i1")["f0"]))


def test_a_misaligned_buffer_computes():
    agree(lambda library: library.frombuffer(bytearray(1025), dtype=library.float32, offset=1).add_(2) * 3)


def test_two_tensors_on_one_array_are_seen_to_overlap():
    array = np.arange(100)
    evenflow.from_numpy(array[1:]).copy_(evenflow.from_numpy(array[:-1]))
    assert array.tolist() == [0, *range(99)]


def test_numpy_needs_a_detached_tensor_only_while_recording():
    both_refuse(lambda library: library.ones(2, requires_grad=True).numpy())
    agree(lambda library: library.no_grad()(library.ones(2, requires_grad=True).numpy)())


def test_a_numpy_function_gives_a_tensor():
    agree(lambda library: (np.sin(library.ones(2)), np.isnan(library.ones(2))))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(
    "name",
    ["bfloat16", "complex32", "complex64", "uint16", *(dtype.name for dtype in FLOAT8)],
)
@pytest.mark.parametrize(("producer", "consumer"), [(torch, evenflow), (evenflow, torch), (evenflow, evenflow)])
def test_dlpack_carries_the_dtypes_that_numpy_lacks(name, producer, consumer):
    source = producer.tensor([[1, 2], [4, 8]], dtype=getattr(producer, name)).t()
    for given in (source, source.__dlpack__()):
        twin = consumer.from_dlpack(given)
        assert (str(twin.dtype), twin.tolist()) == (f"torch.{name}", [[1, 4], [2, 8]])
        assert twin.data_ptr() == source.data_ptr()


@pytest.mark.parametrize("wrap", [torch.Tensor, torch.nn.Parameter])
def test_a_tensor_of_pytorch_does_not_override_our_ops(wrap):
    source = wrap(torch.arange(3.0)).requires_grad_(False)
    with evenflow.autocast("cpu"):  # while a mode is on, ops look for overrides
        assert evenflow.from_dlpack(source).tolist() == [0, 1, 2]


def test_an_older_producer_shares_its_memory():
    array = np.zeros(3)

    class Older:
        def __dlpack__(self, stream=None):
            return array.__dlpack__()

    evenflow.from_dlpack(Older(), copy=False).add_(1)
    evenflow.from_dlpack(Older(), copy=True).add_(1)
    assert array.tolist() == [1, 1, 1]


def test_dlpack_refuses_a_copy_that_is_forbidden_and_a_used_capsule():
    array = np.zeros(3)
    with pytest.raises(ValueError, match="copy=False"):
        evenflow.from_dlpack(array, device="numpy", copy=False)
    evenflow.from_dlpack(capsule := array.__dlpack__())
    with pytest.raises(RuntimeError, match="not yet used"):
        evenflow.from_dlpack(capsule)
    array.flags.writeable = False
    with pytest.raises(BufferError, match="read-only"):
        evenflow.from_dlpack(array, copy=False)
