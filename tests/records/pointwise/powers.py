from harness import TAIL, Record, args, binary, refused, unary


def powers(make):
    yield from binary(low=-2, high=3)(make)
    yield args(2, make(TAIL))
    yield args(make.of([0, 0, 0, 1] * 17), make.of([0, 1, 2, 0] * 17))
    yield from (args(make(TAIL, low=1), exponent) for exponent in (0, 1, 2, 5, 0.5, -0.5, -1, -2, 1.5))
    yield args(make.of([0, 1]), 70000)
    yield refused(2, 3)


def float_powers(make):
    yield args(make(TAIL, low=1), make(TAIL))
    yield args(make(0, 3), 2)
    yield args(make(3, 11, layout="gapped"), -1)


RECORDS = [
    Record("pow", powers),
    Record("square", unary()),
    Record("float_power", float_powers),
    Record("Tensor.float_power_", float_powers),
]
