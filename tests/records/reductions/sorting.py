import math

from harness import FLOATS, Record, args, refused

from records.reductions.extremes import ties


def distinct(make, *shape, **options):
    """Without ties, whose order PyTorch leaves open."""
    return make.of(make.rng.permutation(math.prod(shape)).reshape(shape), **options)


def sorts(make):
    yield from (args(make()), args(make(0, 3), 0), refused(make(3), 1))
    yield args(make(3, 5, layout="reversed"), dim=0, stable=True)
    for sample in ties(make):
        yield from (args(*sample.args, stable=True, descending=flag) for flag in (False, True))


def tops(make):
    yield from (args(make(), 1), args(make(0, 3), 2), refused(make(3), 4), args(make(3), 0))
    yield from (args(distinct(make, 3, 20), k) for k in (1, 5))
    yield args(distinct(make, 5, 3, layout="reversed"), 2, 0, False)


def along(make, *first):
    yield from (args(make(), *first, 0, True), refused(make(0, 3), *first, 0), args(make(0, 3), *first, 1))
    yield args(distinct(make, 3, 20), *first, 1)
    yield args(distinct(make, 4, 3, layout="gapped"), *first, 0, True)


def medians(make):
    yield from (*along(make), *ties(make), args(make()), args(make.of([1, 3, 3, 1] * 20), 0))
    yield refused(make(3), keepdim=True)
    if make.dtype in FLOATS:
        yield args(make.of([[1, math.nan, 2, math.nan], [3, 1, 4, 2]]), 1)
        yield args(make(0))


SOME = ["bool", "uint8", "int64", "bfloat16", "float32", "float64"]

RECORDS = [
    Record("sort", sorts),
    Record("argsort", sorts, SOME),
    Record("msort", lambda make: [args(make(5, 3))], SOME),
    Record("topk", tops, SOME),
    Record("kthvalue", lambda make: [*along(make, 1), args(distinct(make, 5), 4), refused(make(3), 4)], SOME[1:]),
    Record("median", medians, SOME[1:]),
    Record("nanmedian", medians, SOME[1:]),
    Record("mode", lambda make: [args(make()), refused(make(0, 3), 0), args(make(9, 4, low=0, high=3), 0, True)], SOME),
]
