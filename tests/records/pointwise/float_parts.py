from harness import FLOATS, TAIL, Record, args

from records.pointwise.elementary import EDGES, SOME, curve, surface


def exponents(make):
    # PyTorch's gradient is 0 for a negative integer exponent, which is wrong.
    yield from surface(low=0)(make)
    yield args(make(TAIL), make(TAIL, low=0, dtype="int32"))
    if make.dtype == "float32":
        yield args(make.of([1e-44, 3e38, 0, 1]), make.of([270, -270, 9999, -9999], "int64"))


RECORDS = [
    Record("copysign", surface(scalar=True), SOME),
    Record("nextafter", surface(), ["int32", *FLOATS], slack=0),
    Record("ldexp", exponents, SOME),
    Record("frexp", curve([*EDGES, 1e-40, -1e-310]), ["int32", *FLOATS]),
]
