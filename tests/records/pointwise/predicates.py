from math import inf, nan

from harness import FLOATS, Record, args, binary, refused, unary

SPECIAL = [nan, inf, -inf, 0.0, -0.0, 1.5, -1.5] * 10
# These ops differ only by category, and between halves and full floats.
SOME = ["bool", "int64", "float16", "float32"]


def classes(make):
    yield from unary()(make)
    if make.dtype in FLOATS:
        yield args(make.of(SPECIAL))


def signs(make):
    yield from unary()(make)
    if make.dtype in FLOATS:
        yield args(make.of([inf, -inf, 0.0, -0.0] * 17))


def neighbours(make):
    yield from binary(scalar=False)(make)
    yield args(make.of([100, 1, 1, 0]), make.of([101, 1, 0, 0]), rtol=0.02, atol=0)
    yield args(make.of([100, 1, 1, 0]), make.of([101, 1, 0, 0]), rtol=0, atol=1)
    yield from (args(make(3), make(3, dtype="int8")), refused(make(3), make(3), rtol=-1))
    if make.dtype in FLOATS:
        yield from (args(make.of(SPECIAL), make.of(SPECIAL), equal_nan=equal) for equal in (False, True))
        yield args(make.of(SPECIAL), make.of(SPECIAL[::-1]))


def twins(make):
    yield from binary(scalar=False)(make)
    yield from (args(make.of([1, 0, 1]), make.of([1, 0, 1], other)) for other in (None, "float64"))


RECORDS = [
    *(Record(name, classes, SOME) for name in ("isnan", "isinf", "isposinf", "isneginf", "isreal")),
    Record("isfinite", classes),
    Record("signbit", signs),
    Record("isclose", neighbours),
    Record("allclose", neighbours),
    Record("equal", twins),
]
