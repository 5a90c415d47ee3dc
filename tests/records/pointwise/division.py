from harness import TAIL, Record, args, binary, refused


def quotients(make):
    yield from binary(nonzero=True)(make)
    yield args(make(TAIL, grad=False), make(TAIL, low=0, high=0, grad=False))


def roundings(make):
    yield from quotients(make)
    for mode in ("trunc", "floor"):
        yield args(make(TAIL), make(TAIL, nonzero=True), rounding_mode=mode)
    yield refused(make(TAIL), make(TAIL, nonzero=True), rounding_mode="ceil")


RECORDS = [
    Record("true_divide", quotients),
    Record("div", roundings),
    Record("floor_divide", quotients, no_gradient="PyTorch has no derivative of it"),
    Record("remainder", quotients),
    Record("fmod", quotients),
]
