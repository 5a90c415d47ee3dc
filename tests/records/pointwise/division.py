from harness import TAIL, Record, args, binary


def quotients(make):
    yield from binary(nonzero=True)(make)
    yield args(make(TAIL, grad=False), make(TAIL, low=0, high=0, grad=False))


def roundings(make):
    yield from quotients(make)
    for mode in ("trunc", "floor", "ceil"):
        yield args(make(TAIL), make(TAIL, nonzero=True), rounding_mode=mode)


RECORDS = [
    Record("true_divide", quotients),
    Record("div", roundings),
    Record("floor_divide", quotients),
    Record("remainder", quotients),
    Record("fmod", quotients),
]
