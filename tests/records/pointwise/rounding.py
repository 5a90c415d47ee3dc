from harness import TAIL, Record, args, binary

from records.pointwise.elementary import EDGES, SOME, curve


def decimals(make):
    yield from curve([*EDGES, 1.5, 2.5, -0.5])(make)
    for count in (2, -1):
        yield args(make(TAIL, low=-99, high=99), decimals=count)


def steps(make):
    yield from binary(scalar=False)(make)
    yield args(make(70, low=0, high=0), make(70))
    yield args(make(3), make(3, dtype="int8"))


RECORDS = [
    *(Record(name, curve(), SOME) for name in ["floor", "ceil", "trunc", "frac"]),
    Record("round", decimals, SOME),
    Record("heaviside", steps, no_gradient="PyTorch has no derivative of it"),
]
