import math

from harness import FLOATS, TAIL, Attribute, Record, args, refused


def over_dims(make, several=True, empty=True, **options):
    """Samples of a reduction that takes `dim` and `keepdim`. `empty` says if it has an answer for no elements."""
    yield args(make(**options), 0)
    yield args(make(0, 3, **options), 0).refused_if(not empty)
    yield args(make(0, 3, **options), 1)
    yield args(make(3, TAIL, **options), -1)
    yield args(make(3, 11, layout="gapped", **options), 0, keepdim=True)
    yield refused(make(3, **options), 1)
    if several:
        yield args(make(2, 3, 4, **options), (0, 2))
        yield refused(make(2, 3, **options), (0, 0))


def over_any(make, empty=True, **options):
    yield from over_dims(make, empty=empty, **options)
    yield args(make(3, TAIL))
    yield args(make(0, 3)).refused_if(not empty)


def with_nan(make, *rest):
    if make.dtype in FLOATS:
        yield args(make.of([[1, math.nan, 2, math.nan], [math.nan] * 4, [3, 1, 4, 2]]), *rest)


def sums(make):
    yield from over_any(make)
    yield args(make(3, TAIL), axis=1, keepdims=True, dtype=Attribute("float64"))
    yield args(make(3, TAIL), 1, dtype=float)


def truths(make):
    yield from over_any(make, low=0, high=1)
    yield args(make(2, 3), ())
    yield from with_nan(make, 1)


def logsumexps(make):
    yield from over_dims(make)
    if make.dtype in FLOATS:
        yield args(make.of([[1e4, 1e4], [-math.inf, -math.inf], [math.inf, 0], [math.nan, 0]], grad=False), 1)


def sizes(make):
    return [args(make(2, 3, 4), 3, 1), args(make(2, 3, 4), 2, 3, 4), refused(make(2, 3, 4), 2)]


SOME = ["bool", "uint8", "int32", "bfloat16", "float32"]

RECORDS = [
    Record("sum", sums, slack=4),
    Record("mean", sums, slack=4),
    Record("nansum", lambda make: [args(make(0, 3)), args(make(3, TAIL), 1), *with_nan(make, 1)], SOME, slack=4),
    Record("nanmean", lambda make: [args(make(3, TAIL), 1), *with_nan(make, 1)], SOME, slack=4),
    Record("Tensor.sum_to_size", sizes),
    Record(
        "count_nonzero", lambda make: [args(make(3, TAIL), 1), args(make(0, 3)), args(make()), *with_nan(make)], SOME
    ),
    Record("any", truths, SOME),
    Record("all", truths, SOME),
    Record("logsumexp", logsumexps, SOME, slack=2),
    Record("trace", lambda make: [args(make(3, 4)), args(make(0, 3)), refused(make(3))]),
]
