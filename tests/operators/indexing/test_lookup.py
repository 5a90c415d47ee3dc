"""What all indexed ops share: bounds checks, large inputs, second derivatives and `out=`."""

import numpy as np
import pytest
from harness import Maker, agree, args, both_refuse, built, gradients

import evenflow

# Each takes a library, a 3 x 4 tensor and a vector of two indices.
INDEXED = {
    "getitem": lambda library, x, index: x[:, index],
    "setitem": lambda library, x, index: x.__setitem__(index, 1),
    "gather": lambda library, x, index: x.gather(1, index[None]),
    "index_select rows": lambda library, x, index: x.index_select(0, index),
    "index_select columns": lambda library, x, index: x.index_select(1, index),
    "take": lambda library, x, index: x.take(index),
    "embedding": lambda library, x, index: library.nn.functional.embedding(index, x, max_norm=1.0),
    "one_hot": lambda library, x, index: library.nn.functional.one_hot(index, 4),
    "scatter_": lambda library, x, index: x.scatter_(1, index[None], 1),
    "scatter_add_": lambda library, x, index: x.scatter_add_(1, index[None], x + 1),
    "scatter_reduce_": lambda library, x, index: x.scatter_reduce_(1, index[None], x + 1, "sum", include_self=False),
    "index_add_": lambda library, x, index: x.index_add_(0, index, x[:2] + 1),
    "index_add_ scaled": lambda library, x, index: x.index_add_(0, index, x[:2] + 1, alpha=2),
    "index_copy_": lambda library, x, index: x.index_copy_(0, index, x[:2] + 1),
    "index_fill_": lambda library, x, index: x.index_fill_(0, index, 1),
    "index_reduce_": lambda library, x, index: x.index_reduce_(0, index, x[:2] + 1, "mean"),
    "index_put_": lambda library, x, index: x.index_put_((index,), x[:2] + 1, accumulate=True),
    "put_": lambda library, x, index: x.put_(index, x[0, :2] + 1),
}


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("bad", [12, -13, 2**62, -(2**63)])
def test_a_bad_index_is_refused_before_any_write(name, bad, device):
    make = Maker("float64")
    sample, targets = args(make(3, 4), make.of([1, bad], "int64")), []

    def program(library):
        (x, index), _ = built(sample, library, device)
        targets.append(x)
        return INDEXED[name](library, x, index)

    both_refuse(program)
    np.testing.assert_array_equal(targets[-1].cpu().numpy(), sample.args[0].values)


@pytest.fixture
def two_threads():
    before = evenflow.get_num_threads()
    evenflow.set_num_threads(2)
    yield
    evenflow.set_num_threads(before)


# Each takes a 700 x 515 tensor, and indices below 515 in that shape.
LARGE = {
    "gather rows": lambda x, index: x.gather(0, index),
    "gather columns": lambda x, index: x.gather(1, index),
    "index_select": lambda x, index: (x.index_select(0, index[0]), x.index_select(1, index[0])),
    "scatter": lambda x, index: (x.scatter(0, index, x * 2), x.scatter(1, index, x * 2)),
    "scatter_add": lambda x, index: (x.scatter_add(0, index, x), x.scatter_add(1, index, x)),
    "scatter_reduce": lambda x, index: x.scatter_reduce(0, index, x * 2, "amax"),
    "index_add": lambda x, index: x.index_add(0, index[:, 0], x),
    "histogram": lambda x, index: x[0].index_add(0, index.view(-1) % 3, x.view(-1)),
    "points": lambda x, index: x[index, index.flip(0)],
    "mask": lambda x, index: (x[index > 100], (index > 513).nonzero()),
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.usefixtures("two_threads")
def test_large_inputs(name, device):
    make = Maker("int32")
    sample = args(make.of(make(700, 515).values, "float32"), make(700, 515, low=0, high=514, dtype="int64"))
    agree(lambda library: LARGE[name](*built(sample, library, device)[0]))


# Each takes a library, a 3 x 4 tensor with one zero, and a 3 x 4 index.
SMOOTH = {
    "getitem": lambda library, x, index: x[index[0], 1:],
    "gather": lambda library, x, index: x.gather(0, index),
    "scatter_add": lambda library, x, index: x.scatter_add(0, index, x * x),
    "product": lambda library, x, index: x.scatter_reduce(0, index, x.flip(0), "prod"),
    "embedding": lambda library, x, index: library.nn.functional.embedding(index, x),
    "pad": lambda library, x, index: library.nn.functional.pad(x, (2, -1)),
    "interpolate": lambda library, x, index: library.nn.functional.interpolate(x[None], 7, mode="linear"),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives(name):
    make = Maker("float64")
    sample = args(make(3, 4), make(3, 4, low=0, high=2, dtype="int64"))
    sample.args[0].values[1, 2] = 0

    def program(library):
        leaves = []
        result = SMOOTH[name](library, *built(sample, library, "numpy", leaves)[0])
        return gradients(library, gradients(library, result * result, leaves, create_graph=True), leaves)

    agree(program, strides=False)


def test_out_is_filled_only_if_it_has_the_dtype_and_its_own_memory():
    def program(library, out):
        x = library.tensor([1.0, 2.0])
        return library.index_select(x, 0, library.tensor([1, 0]), out=out(x))

    agree(lambda library: program(library, lambda x: x.new_empty(0)))
    both_refuse(lambda library: program(library, lambda x: x.double()))
    both_refuse(lambda library: program(library, lambda x: x))


def test_a_large_integer_pad_value_is_exact(device):
    padded = evenflow.nn.functional.pad(evenflow.tensor([1], device=device), (1, 0), value=2**53 + 1)
    assert padded.tolist() == [2**53 + 1, 1]


def test_nonzero_of_a_mask_of_several_chunks():
    mask = np.random.default_rng(0).random((3, 200_001)) < 0.01
    mask[1, :150_000] = False
    agree(lambda library: library.tensor(mask).nonzero())
