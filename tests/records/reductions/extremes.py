from harness import TAIL, Record, args, refused

from records.reductions.sums import over_any, over_dims, with_nan


def ties(make, *rest):
    yield args(make.of([[1, 3, 3, 1] * 20, [2, 2, 2, 2] * 20]), *rest)
    yield from with_nan(make, *rest)


def values(make):
    return [*over_any(make, empty=False), *ties(make, 1)]


def located(make):
    return [*over_dims(make, several=False, empty=False), *ties(make, 1), *ties(make), refused(make(0, 3))]


def overloads(make):
    return [*located(make), args(make(TAIL), make(TAIL))]


SOME = ["bool", "uint8", "int64", "float16", "float64"]

RECORDS = [
    Record("amax", values),
    Record("amin", lambda make: ties(make, 1), SOME),
    Record(
        "aminmax", lambda make: [args(make(3, TAIL), dim=1, keepdim=True), args(make(TAIL)), refused(make(0))], SOME
    ),
    Record("max", overloads),
    Record("min", lambda make: [*ties(make, 1), *ties(make), args(make(TAIL), make(TAIL))], SOME),
    Record("argmax", lambda make: [*located(make), args(make(3, 4, layout="reversed"), keepdim=True)], SOME),
    Record("argmin", lambda make: [*ties(make, 1), *ties(make)], SOME),
]
