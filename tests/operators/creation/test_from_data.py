"""`tensor()` and the legacy constructors, on well-formed data and on the rest."""

import array

import numpy as np
import pytest
from harness import agree, agree_or_both_refuse, both_refuse, noting

import evenflow

ENDLESS, LOOPING = [], [1]
ENDLESS.append(ENDLESS)
LOOPING.append(LOOPING)

DATA = [
    *([[], []], range(3), range(0), [range(2), (5, 6)], bytearray(b"ab"), array.array("f", [1, 2])),
    *([2**63 - 1, -(2**63)], [2**64, 1.0], [2**60 + 1, 1.5], [300], [-1], [-1.0], [-1.5, 2.7]),
    *([float("nan")], [1e30], [1e300], [127.5]),
    *([np.float64(1), 1.0], [np.int32(1), 1], [np.int32(1), True], [np.ones(2), [1, 2]], np.float64(2)),
]
BAD_DATA = [
    *([[1], [1, 2]], [1, [1]], [[1], 1], [[1], []], ENDLESS, LOOPING, [2**63], [10**400]),
    *(np.ones(2)[::-1], np.ones(2, ">i4"), np.ones(2, object)),
    *([None], None, "a", ["a"], [1, "a"], b"ab", {1: 2}, {1}),
]


@pytest.mark.parametrize("data", DATA, ids=lambda data: repr(data)[:30])
def test_tensor_infers_pytorchs_dtype(data):
    agree(lambda torch: torch.tensor(data))


@pytest.mark.parametrize("data", BAD_DATA, ids=lambda data: repr(data)[:30])
def test_tensor_refuses_bad_data(data):
    both_refuse(lambda torch: torch.tensor(data))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float64"])
def test_tensor_converts_to_a_dtype(dtype):
    answered = 0
    for data in DATA + BAD_DATA:
        with noting(data):
            answered += agree_or_both_refuse(lambda torch, data=data: torch.tensor(data, dtype=getattr(torch, dtype)))
    assert answered >= len(DATA) / 2


def test_numpy_scalars_promote_as_tensors_do():
    agree(lambda torch: [torch.tensor([np.float16(1), other]) for other in (1, 1.0, np.int8(1))])


def test_tensors_in_a_list_count_as_numbers():
    agree(lambda torch: torch.tensor([torch.ones(1), torch.ones((), dtype=torch.float64), 2]))
    both_refuse(lambda torch: torch.tensor([torch.ones(2), torch.ones(2)]))


def test_wide_unsigned_arrays():
    agree(lambda torch: torch.tensor(np.array([1, 65535], np.uint16), dtype=torch.long))
    agree(lambda torch: torch.tensor(np.ones(2, np.uint16)))


def test_legacy_types():
    def program(torch):
        made = [torch.LongTensor([1.5]), torch.FloatTensor(np.ones(2)), torch.BoolTensor(), torch.HalfTensor([[1]])]
        kinds = torch.LongTensor, torch.FloatTensor, torch.BoolTensor, torch.Tensor
        shapes = torch.ByteTensor(2, 3).shape, torch.Tensor(torch.Size([2, 3])).shape, torch.Tensor(size=(4,)).shape
        return made, [isinstance(each, kind) for each in made for kind in kinds], shapes, torch.IntTensor.dtype

    agree(program)
    both_refuse(lambda torch: torch.LongTensor(torch.ones(2)))


def test_a_subclass_keeps_its_class_and_attributes():
    class Labelled(evenflow.Tensor):
        def __new__(cls, data, label):
            made = super().__new__(cls, data)
            made.label = label
            return made

    made = Labelled([1, 2], "pair")
    assert (type(made), made.label, (made + 1).tolist()) == (Labelled, "pair", [2, 3])
