import math

from harness import FLOATS, TAIL, Record, args, refused

SOME = ["bool", "uint8", "int64", "float32"]


def distinct(make):
    everything = {"return_inverse": True, "return_counts": True}
    rows = make.of(make.rng.integers(0, 2, (2, 9, 2)), grad=False)
    yield from (args(each, **everything) for each in (make(grad=False), make(0, 2, grad=False), rows))
    yield from (args(rows, dim=1, **everything), args(make(TAIL, grad=False)), refused(make(0, 2), dim=1))
    if make.dtype in FLOATS:
        yield args(make.of([math.nan, 1, 1, math.nan], grad=False), return_counts=True)


def bins(make):
    yield from (args(make(TAIL, low=0)), args(make(0), minlength=3), refused(make(2, 2)), args(make.of([1, -1])))
    yield from (args(make(5, low=0), make(5, dtype=dtype, grad=False), 12) for dtype in ("float32", "int32"))


def even_bins(make):
    yield from (args(make(3, TAIL), 7), args(make(TAIL), 4, -2, 5), args(make(0), 3), args(make.of([2, 2]), 3))
    yield from (refused(make(3), 0), refused(make(3), 3, 2, 1))


def histograms(make):
    values = make(TAIL, grad=False)
    yield from (args(values, 5), args(values, 3, range=(-2, 4), weight=make(TAIL, grad=False)), refused(values, 0))
    yield args(values, make.of([0, 1, 5], grad=False), density=True)


NO_DERIVATIVE = "PyTorch has no derivative of it"
RECORDS = [
    Record("unique", distinct, SOME, no_gradient=NO_DERIVATIVE),
    Record("unique_consecutive", distinct, SOME, no_gradient=NO_DERIVATIVE),
    Record("bincount", bins, SOME),
    Record("histc", even_bins, ["int64", "float32", "float64"], no_gradient=NO_DERIVATIVE),
    Record("histogram", histograms, ["int64", "float32", "float64"], no_gradient=NO_DERIVATIVE),
]
