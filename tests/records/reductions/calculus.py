from harness import TAIL, Record, args, refused

DTYPES = ["bool", "uint8", "int64", "float32", "float64"]


def differences(make):
    yield from (
        refused(make()),
        args(make(0, 3)),
        args(make(TAIL)),
        args(make(3), 0),
        args(make(3), 5),
        refused(make(3), -1),
    )
    yield args(make(3, 4), 2, 0, make(1, 4), make(2, 4))
    yield refused(make(3, 4), prepend=make(3))


def integrals(make):
    yield from (refused(make()), args(make(2, 0, grad=False)), args(make(3, 5), dx=0.5, dim=0))
    yield from (args(make(3, 5), make(3), dim=0), args(make(3, 5), make(1, 5)), refused(make(3, 5), make(4)))


def slopes(make):
    yield from (args(make(3, 5)), args(make(2)), refused(make(1)), refused(make(3, 5), spacing=[1.0]))
    yield args(make(3, 5), spacing=0.5, dim=1, edge_order=2)
    yield args(make(4, 2), spacing=[make.of([0, 1, 3, 7])], dim=0, edge_order=2)


RECORDS = [
    Record("diff", differences, DTYPES),
    Record("trapezoid", integrals, DTYPES[1:], slack=2),
    Record("cumulative_trapezoid", integrals, DTYPES[1:], slack=2),
    Record("gradient", slopes, DTYPES, slack=2),
]
