"""Square brackets against PyTorch: random keys, then the cases that random keys do not reach."""

import numpy as np
import pytest
from harness import Maker, agree, agree_or_both_refuse, args, both_refuse, built, gradients
from hypothesis import given, settings, strategies as st

import evenflow

SHAPE = (3, 4, 3, 2)


def random_part(draw, make, sizes):
    """A part of a key for the first of these sizes, or for more or none of them, and how many it takes."""
    size = sizes[0]
    kind = draw(st.sampled_from(["int", "slice", "slice", "new", "bool", "list", "array", "tensor", "tensor", "mask"]))
    if kind == "int":
        return draw(st.integers(-size, size - 1)), 1
    if kind == "slice":
        bound = st.none() | st.integers(-5, 5)
        return slice(draw(bound), draw(bound), draw(st.sampled_from([None, 1, 2]))), 1
    if kind in ("new", "bool"):
        return (None if kind == "new" else draw(st.sampled_from([True, True, False]))), 0
    if kind == "mask":
        width = draw(st.integers(0, min(2, len(sizes))))
        return make(*sizes[:width], dtype="bool"), width
    shape = draw(st.sampled_from([(), (1,), (2,), (2,), (3, 1), (3, 2), (0,)]))
    layout = draw(st.sampled_from(["contiguous", "reversed"]))
    index = make(*shape, low=-size, high=size - 1, dtype="int64", layout=layout)
    return {"tensor": index, "array": index.values, "list": index.values.tolist()}[kind], 1


@st.composite
def cases(draw):
    """A tensor and a key."""
    make = Maker("float64", draw(st.integers(0, 1000)))
    key, dim = [], 0
    while dim < len(SHAPE) and len(key) < 5 and draw(st.integers(0, 5)):
        if not any(part is ... for part in key) and not draw(st.integers(0, 7)):
            part, width = ..., draw(st.integers(0, len(SHAPE) - dim))
        else:
            part, width = random_part(draw, make, SHAPE[dim:])
        key.append(part)
        dim += width
    if any(part is ... for part in key):
        key += [slice(None)] * (len(SHAPE) - dim)
    layout = draw(st.sampled_from(["contiguous", "reversed", "channels_last", "gapped"]))
    return args(make(*SHAPE, layout=layout), tuple(key))


def check_read(case, device):
    def program(library):
        leaves = []
        (source, key), _ = built(case, library, device, leaves)
        result = source[key]
        return result, result._base is None, [grad.contiguous() for grad in gradients(library, result, leaves)]

    return agree_or_both_refuse(program)


def check_write(case, dropped, device):
    def program(library):
        leaves = []
        (source, key), _ = built(case, library, device, leaves)
        shape = tuple(source[key].shape)[dropped:]
        values = source.new_tensor(np.arange(np.prod(shape)).reshape(shape), requires_grad=True)
        # PyTorch leaves open which of several writes to a place stays, so each place is sent one value.
        places = source.new_tensor(np.arange(source.numel()).reshape(SHAPE))
        target, filled = source.clone(), source.detach().clone()
        target[key], filled[key] = values * 0 + places[key] if repeats(places[key]) else values, 7
        return target, filled, gradients(library, target, [source, values])

    return agree_or_both_refuse(program, strides=False)


def repeats(places):
    listed = places.reshape(-1).tolist()
    return len(set(listed)) < len(listed)


@pytest.mark.parametrize(("device", "count"), [("numpy", 300), ("cpu", 50)])
def test_random_keys(device, count):
    answered = []

    @settings(max_examples=count)
    @given(cases(), st.integers(0, 2))
    def sweep(case, dropped):
        answered.extend([check_read(case, device), check_write(case, dropped, device)])

    sweep()
    assert sum(answered) > len(answered) * 2 / 3


def table(library, device="numpy"):
    return library.tensor(np.arange(12.0).reshape(3, 4)).to(device if library is evenflow else "cpu")


ODD_KEYS = {
    "nested list": lambda library: [[0, 1], [1, 2]],
    "list with a slice": lambda library: [slice(None), 1],
    "list of tensors": lambda library: (slice(None), [library.tensor(0), library.tensor(2)]),
    "list of bools": lambda library: [True, False, True],
    "empty list": lambda library: [],
    "range": lambda library: range(2),
    "inner tuple": lambda library: ((0, 1),),
    "reversed array": lambda library: np.arange(3, dtype=np.int16)[::-1].copy(),
    "NumPy int": lambda library: np.int32(1),
    "int32 on cpu": lambda library: library.tensor([2, -1], dtype=library.int32),
    "tensor bound": lambda library: slice(library.tensor(1), None),
    "two ellipses": lambda library: (..., 0, ...),
    "true": lambda library: True,
    "false": lambda library: False,
    "nothing": lambda library: (),
}
BAD_KEYS = {
    "short mask": lambda library: [True, False],
    "int16": lambda library: library.tensor([2], dtype=library.int16),
    "float tensor": lambda library: library.tensor([1.0]),
    "mismatch": lambda library: ([0, 1], [0, 1, 2]),
    "float": lambda library: 1.0,
    "text": lambda library: "a",
    "backwards": lambda library: slice(None, None, -1),
}


@pytest.mark.parametrize("name", ODD_KEYS)
def test_odd_keys(name):
    agree(lambda library: table(library)[ODD_KEYS[name](library)])
    agree(lambda library: assigned(table(library), ODD_KEYS[name](library), -1))


@pytest.mark.parametrize("name", BAD_KEYS)
def test_bad_keys(name):
    both_refuse(lambda library: table(library)[BAD_KEYS[name](library)])
    both_refuse(lambda library: assigned(table(library), BAD_KEYS[name](library), -1))


def test_a_byte_tensor_is_a_mask():
    agree(lambda library: table(library)[library.tensor([1, 0, 1], dtype=library.uint8)])


def test_a_new_dimension_before_an_index_has_a_say_in_the_strides():
    make = Maker("float64")
    assert check_read(args(make(*SHAPE, layout="reversed"), (0, None, make.of([0, 1, 0, 1], "bool"))), "numpy")


def assigned(target, key, value):
    target[key] = value
    return target


ASSIGNMENTS = {
    "converts in a view": lambda x: assigned(x, 0, x[1].long()),
    "converts one value by mask": lambda x: assigned(x, x > 5, x[1, :1].long()),
    "drops leading ones": lambda x: assigned(x, [0, 2], x[1].clone()[None, None, None]),
    "truncates": lambda x: assigned(x.long(), [0], 1.5),
    "half overflows": lambda x: assigned(x.half(), x > 5, -1e9),
    "own element": lambda x: assigned(x, 0, x[0, 1]),
    "own mask": lambda x: assigned(mask := x > 5, mask, False),
}
BAD_ASSIGNMENTS = {
    "another dtype by index": lambda x: assigned(x, [0], x[1].long()),
    "does not fit": lambda x: assigned(x, [0, 2], x.clone()),
    "does not fit a mask": lambda x: assigned(x, x > 20, x[0].clone()),
    "list": lambda x: assigned(x, 0, [1, 2, 3, 4]),
    "out of range": lambda x: assigned(x.byte(), [0], 300),
    "own rows": lambda x: assigned(x, [0, 1], x[1:]),
    "expanded": lambda x: assigned(x[0].expand(3, 4), slice(None), 1),
    "leaf": lambda x: assigned(x.requires_grad_(), [0], 1),
    "no row to index": lambda x: assigned(x[:0, :0], [0], 1),
}


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_assignment_rules(name):
    agree(lambda library: ASSIGNMENTS[name](table(library)))


@pytest.mark.parametrize("name", BAD_ASSIGNMENTS)
def test_bad_assignments(name):
    both_refuse(lambda library: BAD_ASSIGNMENTS[name](table(library)))


def test_the_last_write_to_a_place_stays(device):
    places = np.random.default_rng(0).integers(0, 5, 1000)
    target = evenflow.zeros(5, dtype=evenflow.int64, device=device)
    target[places] = evenflow.arange(1000, device=device)
    assert target.tolist() == [np.flatnonzero(places == place)[-1] for place in range(5)]


def test_overlapping_operands_are_read_first(device):
    x = table(evenflow, device)
    x[[1, 2], :2] = x[:2, :2]
    assert x[:, :2].tolist() == [[0, 1], [0, 1], [4, 5]]
    places = evenflow.tensor([2, 0, 4, 0, 1, 0], device=device)
    places[places[::2]] = 99
    assert places.tolist() == [2, 99, 99, 0, 99, 0]


def test_assignment_writes_in_place_and_counts_as_a_write(device):
    base = evenflow.ones(3, 4, device=device, requires_grad=True) * 1
    row, square = base[1], base * base
    base[[1], 1:3] = 5
    assert row.tolist() == [1, 5, 5, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.sum().backward()


def test_indices_on_a_foreign_device_are_refused():
    with pytest.raises(RuntimeError, match="must be on cpu"):
        evenflow.ones(3)[evenflow.tensor([0], device="numpy")]
