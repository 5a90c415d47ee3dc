import numpy as np
from harness import DTYPES, FLOATS, TAIL, Record, args, refused

SOME = ["bool", "int32", "bfloat16", "float32", "float64"]


def shaped(*cases, refused=()):
    """A sample for each tuple of shapes."""
    return lambda make: [
        args(*(make(*shape) for shape in shapes)).refused_if(shapes in refused) for shapes in (*cases, *refused)
    ]


def products(make):
    yield from shaped(
        ([TAIL], [TAIL]),
        ([3, 4], [4]),
        ([4], [2, 4, 3]),
        ([2, 1, 3, 4], [5, 4, 2]),
        ([3, 0], [0, 2]),
        refused=[([], [3]), ([3, 1], [4, 2]), ([2, 3, 4], [3, 4, 2])],
    )(make)
    yield args(make(7, 5, layout="gapped"), make(5, 17, layout="reversed"))
    yield args(make(3, 4), make(4, 2, dtype="int16"))


def added(addend, left, right):
    def samples(make):
        yield from shaped((addend, left, right), refused=[([7], left, right), (addend, right, left)])(make)
        yield args(make(*addend), make(*left), make(*right), beta=2, alpha=-3)
        if make.dtype in FLOATS:
            yield args(make.of(np.full(addend, np.nan)), make(*left), make(*right), beta=0, alpha=0.5)

    return samples


def linears(make):
    yield from shaped(([2, 3, 4], [5, 4], [5]), ([4], [5, 4]), ([3, 4], [4]), ([0, 4], [5, 4], [5]))(make)
    yield refused(make(3, 4), make(4, 5))
    yield args(make(3, 4, layout="gapped"), make(5, 4, layout="reversed"), make(5))
    yield refused(make(3, 4), make(5, 4), make(5, dtype="int16"))


vectors = shaped(([TAIL], [TAIL]), ([0], [0]), refused=[([1], [3])])

RECORDS = [
    Record("matmul", products, DTYPES[1:], slack=8),
    Record("Tensor.__matmul__", shaped(([3, 4], [4, 2]), ([4], [4, 2]), refused=[([3, 4], [3, 4])]), SOME, slack=4),
    Record("Tensor.__rmatmul__", shaped(([4, 2], [3, 4])), SOME, slack=4),
    Record("mm", shaped(([3, 4], [4, 2]), refused=[([3, 4], [3, 4]), ([4], [4, 2])]), SOME, slack=4),
    Record("bmm", shaped(([2, 3, 4], [2, 4, 5]), refused=[([1, 3, 4], [2, 4, 5])]), SOME, slack=4),
    Record("mv", shaped(([3, 4], [4]), refused=[([3, 4], [3])]), SOME, slack=4),
    Record("dot", vectors, SOME[1:], slack=8),
    Record("vdot", vectors, SOME[1:], slack=8),
    Record("addmm", added([3, 2], [3, 4], [4, 2]), SOME, slack=4),
    Record("addmv", added([3], [3, 4], [4]), SOME, slack=4),
    Record("baddbmm", added([2, 3, 2], [2, 3, 4], [2, 4, 2]), SOME, slack=4),
    Record("addbmm", added([3, 2], [2, 3, 4], [2, 4, 2]), ["bool", "int32", "float32", "float64"], slack=4),
    Record("nn.functional.linear", linears, SOME[1:], slack=4),
]
