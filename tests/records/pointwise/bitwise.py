from harness import TAIL, Record, args, binary, refused, unary

# A truth value is read from each dtype in the same way for every op, so one op covers them all.
SOME = ["bool", "int64", "float32"]


def shifts(make):
    yield from binary(low=-2, high=70)(make)
    yield args(5, make(TAIL))
    yield refused(5, 2)


def truths(make):
    yield from binary(scalar=False, low=0, high=1)(make)
    yield args(make.of([0, 0, 1, 1]), make.of([0.0, float("nan"), -0.0, 0.5], "float32"))


RECORDS = [
    *(Record(f"bitwise_{name}", binary()) for name in ("and", "or", "xor")),
    Record("bitwise_not", unary()),
    Record("Tensor.__invert__", unary()),
    Record("bitwise_left_shift", shifts),
    Record("bitwise_right_shift", shifts),
    Record("logical_and", truths),
    Record("logical_or", truths, SOME),
    Record("logical_xor", truths, SOME),
    Record("logical_not", unary(low=0, high=1)),
]
