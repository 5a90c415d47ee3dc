import math

from harness import DTYPES, FLOATS, TAIL, Record, args, refused


def searches(make):
    line = make.of([1, 3, 3, 5, 8])
    yield from (args(line, make(TAIL)), args(line, make(TAIL), side="right", out_int32=True), args(line, 3.5))
    yield from (args(make(0), make(3)), args(line, make(0)), refused(make(2, 3), make(3, 3)), refused(make(), make(3)))
    yield args(make.of([[1, 3, 5], [2, 4, 6]], layout="reversed"), make(2, 4, dtype="float64"))
    yield args(make.of([5, 1, 3]), make(TAIL), sorter=make.of([1, 2, 0], "int64"))
    yield refused(make.of([5, 1, 3]), make(TAIL), sorter=make.of([1, 2, 3], "int64"))
    if make.dtype in FLOATS:
        yield args(line, make.of([math.nan, math.inf, -math.inf]))


def buckets(make):
    yield from (args(make(TAIL), make.of([1, 3, 3]), right=right) for right in (False, True))
    yield from (args(2, make.of([1, 3])), refused(make(3), make(2, 2)))


def memberships(make):
    yield from (
        args(make(TAIL), make(2, 3)),
        args(make(3), make(0), invert=True),
        args(make(TAIL), 3),
        args(3, make(9)),
    )
    if make.dtype in FLOATS:
        yield args(make.of([1, 2, math.nan]), make.of([math.nan, 1, math.nan, math.nan]), invert=True)


RECORDS = [
    Record("searchsorted", searches, DTYPES[1:]),
    Record("bucketize", buckets, ["int64", "float32"]),
    Record("isin", memberships, ["bool", "uint8", "int64", "float16", "float32"]),
]
