import math

from harness import FLOATS, Record, args, refused

from records.reductions.sorting import SOME


def quantiles(make):
    for interpolation in ("linear", "lower", "higher", "midpoint", "nearest"):
        yield args(make(3, 6), make.of([0, 0.3, 0.5, 1], grad=False), 1, interpolation=interpolation)
    yield refused(make(3, 6), 0.5, interpolation="cubic")
    yield from (args(make(), 0.5), refused(make(0), 0.5), refused(make(3), 1.5), args(make(3, 4), 0.3, keepdim=True))
    yield args(make(4, 3), make.of([0.4]), 0, True)
    if make.dtype in FLOATS:
        yield args(make.of([[1, math.nan, 2], [math.nan] * 3, [3, 1, 4]], grad=False), 0.3, 1)


RECORDS = [
    Record("quantile", quantiles, SOME),
    Record("nanquantile", quantiles, SOME),
]
