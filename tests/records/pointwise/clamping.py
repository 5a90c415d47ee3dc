from math import inf, nan

from harness import FLOATS, TAIL, Record, args, binary, refused, unary


def pairs(make, scalar=False):
    yield from binary(scalar)(make)
    if make.dtype in FLOATS:
        yield args(make.of([nan, 1, nan, 2, inf] * 14), make.of([1, nan, nan, 2, -inf] * 14))


def bounds(make):
    yield from (args(each, 1, 5) for each in make.varied())
    yield args(make.of([0, 1, 2, 5, 7] * 14), 1, 5)
    yield from (args(make(TAIL), *given) for given in ((5, 1), (0, 300), (2,), (None, 2)))
    yield from (refused(make(TAIL)), refused(make(TAIL), make(TAIL), 1))
    yield args(make.of([0, 1, 2, 3, 1, 0] * 12), make.of([1, 1, 1, 1, 2, 1] * 12), make.of([2, 2, 2, 2, 0, 1] * 12))


def replacements(make):
    yield from unary()(make)
    if make.dtype in FLOATS:
        yield args(make.of([nan, inf, -inf, 1.5] * 17))
        yield args(make.of([nan, inf, -inf, 1.5] * 17), 2.0, neginf=-3.0)


RECORDS = [
    *(Record(name, pairs) for name in ("maximum", "minimum", "fmax", "fmin")),
    *(Record(name, lambda make: pairs(make, scalar=True)) for name in ("clamp_min", "clamp_max")),
    Record("clamp", bounds),
    Record("nan_to_num", replacements),
]
