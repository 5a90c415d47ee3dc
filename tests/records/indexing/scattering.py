import numpy as np
from harness import Record, all_refused, args, refused

from records.indexing.gathering import index

SOME = ["bool", "int8", "int64", "bfloat16", "float64"]


def elements(make):
    yield args(make(4, 11), 1, index(make, 11, 3, 13), make(4, 14))
    yield args(make(), 0, index(make, 1), make())
    yield args(make(3, 2), 1, index(make, 2, 3, 0), make(3, 0))
    yield refused(make(3, 2), 1, index(make, 2, 3, 2), make(3, 1))
    yield args(make(3, 2), 1, index(make, 2, 3, 2), make(3, 2, dtype="int16", grad=False))


def whole_elements(make):
    """PyTorch has a gradient only for a source of the index's shape."""
    first, *rest = elements(make)
    first.args[-1].grad = False
    return [first, args(make(4, 11), -1, index(make, 11, 3, 13), make(3, 13)), *rest]


def scatter(make):
    yield from whole_elements(make)
    yield args(make(4, 11), 1, index(make, 11, 3, 13), 1)
    yield args(make(4, 11, grad=False), 1, index(make, 11, 3, 13), value=2, reduce="add")
    yield refused(make(4, 11), 1, index(make, 11, 3, 13), 1, reduce="max")


def reducing(make, reductions, *index_shape):
    # Small whole numbers give ties, and zeros among the factors.
    for reduce in reductions:
        for include_self in (True, False):
            target, source = (make.of(np.round(make(*shape, low=-2, high=2).values)) for shape in [(3, 7), (3, 13)])
            yield args(target, 1, index(make, 6, *index_shape), source, reduce, include_self=include_self)


def scatter_reduce(make):
    yield from reducing(make, ["sum", "prod", "mean", "amax", "amin"], 3, 13)
    yield from all_refused(reducing(make, ["median"], 3, 13))


def index_reduce(make):
    yield from all_refused(reducing(make, ["sum"], 13))
    yield from reducing(make, ["prod", "amax"] + ["mean"] * (make.dtype != "bool"), 13)


def slices(make):
    yield args(make(9, 11), 0, make.of([4, 0, 8], "int64"), make(3, 11))
    yield args(make(), 0, index(make, 1, 1), make())
    yield args(make(3, 2), 1, index(make, 2, 0), make(3, 0))
    yield refused(make(3, 2), 1, index(make, 2, 2), make(3, 1))
    yield refused(make(3, 2), 1, index(make, 2, 2), make(2, 2))
    yield refused(make(3, 2), 1, index(make, 2, 1, 2), make(3, 2))


def index_add(make):
    yield from slices(make)
    # The terms have one sign: with an `alpha`, PyTorch rounds each partial sum to 16 bits, and we round only the last.
    yield args(make(3, 11, low=0), 0, index(make, 3, 5), make(5, 11, low=0), alpha=2)


def index_fill(make):
    yield args(make(9, 11), 0, index(make, 9, 5, low=-9), 1)
    yield args(make(2, 3, 4), 1, make.of([2, 2, 0], "int64"), make())
    yield args(make(), 0, index(make, 1), make())
    yield refused(make(3), 0, index(make, 3, 2), make(2))
    yield refused(make(3), 0, index(make, 3, 2, dtype="int32"), 1)


def put(make):
    yield args(make(3, 11, layout="reversed"), make.of([[4, -1], [0, 17]], "int64"), make(4))
    yield args(make(3, 2), index(make, 6, 9), make(9), accumulate=True)
    yield args(make(), index(make, 1), make())
    yield refused(make(3), index(make, 3, 2), make(3))


def both_forms(name, samples, **options):
    """The record of an op, and of its in-place form."""
    return [Record(path, samples, slack=4, **options) for path in (name, f"Tensor.{name}_")]


RECORDS = [
    *both_forms("scatter", scatter),
    *both_forms("scatter_add", whole_elements),
    *both_forms("scatter_reduce", scatter_reduce, dtypes=SOME),
    *both_forms("index_add", index_add),
    *both_forms("index_copy", slices),
    *both_forms("index_reduce", index_reduce, dtypes=SOME),
    *both_forms("index_fill", index_fill),
    *both_forms("put", put),
]
