import math

from harness import FLOATS, TAIL, Attribute, Record, args, refused

from records.reductions.extremes import SOME, ties


def lines(make, **options):
    yield args(make(**options), 0)
    yield args(make(0, 3, grad=False, **options), 0)
    yield args(make(3, TAIL, **options), 0)
    yield args(make(3, 5, layout="reversed", **options), -1)
    yield refused(make(3, **options), 1)


def zeros(make, *rest):
    yield args(make.of([[2, 0, 3, 1], [0, 2, 0, 3], [1, 2, 3, 0], [1, 2, 3, 2]]), *rest)


def logarithms(make):
    yield from lines(make)
    if make.dtype in FLOATS:
        yield args(make.of([-math.inf, -math.inf, 1e4, 1e4, math.inf, math.inf, math.nan], grad=False), 0)


RECORDS = [
    Record("cumsum", lambda make: [*lines(make), args(make(5), 0, dtype=Attribute("float64"))]),
    Record("cumprod", lambda make: [*lines(make), *zeros(make, 1)], SOME),
    Record("prod", lambda make: [*lines(make, low=-3, high=3), *zeros(make, 1), *zeros(make)], slack=4),
    Record("logcumsumexp", logarithms, FLOATS),
    Record("cummax", lambda make: [*lines(make), *ties(make, 1)], SOME),
    Record("cummin", lambda make: ties(make, 1), SOME),
]
