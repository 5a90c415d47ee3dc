from harness import TAIL, Record, args, binary, refused, unary


def scaled(make, bools=True):
    yield from binary()(make)
    yield args(make(TAIL), make(TAIL), alpha=3)
    yield args(make(TAIL), make(TAIL), alpha=0.5)
    yield args(make(TAIL), make(TAIL), alpha=True).refused_if(not bools)
    yield args(make(TAIL), True).refused_if(not bools)
    yield refused(make(2), make(3))


def ternary(make):
    yield args(make(), make(), make(nonzero=True))
    yield args(make(0, 3), make(3), make(1, nonzero=True))
    yield args(make(3, 11, layout="gapped"), make(3, 1), make(11, nonzero=True))


def fused(make):
    yield from ternary(make)
    yield args(make(), make(), make(nonzero=True), value=2.5)
    yield args(make(TAIL), make(TAIL), make(TAIL, nonzero=True), value=2)
    yield args(make(), make(), make(nonzero=True), value=300)
    yield refused(make(3), make(3), 2)


def lerp(make):
    yield from ternary(make)
    yield args(make(TAIL), make(TAIL), 0.25)
    yield args(make(TAIL), make(TAIL), 0.75)
    yield refused(make(3), make(3, dtype="int8"), 0.5)


def divisors(make):
    yield from binary(scalar=False, low=-100, high=100)(make)
    yield args(make.of([0, 0, 6, 126] * 17), make.of([0, 5, 0, 120] * 17))


def result_types(make):
    yield from (args(make(3), other) for other in (True, 1, 1.5, make(dtype="float64"), make(3, dtype="int8")))
    yield from (args(1, 2.0), refused(make(), "1"))


RECORDS = [
    Record("add", scaled, slack=8),  # PyTorch rounds a product of halves before it adds
    Record("sub", lambda make: scaled(make, bools=False), slack=8),
    Record("rsub", binary()),
    Record("mul", binary()),
    Record("neg", unary()),
    Record("positive", unary()),
    Record("sign", unary()),
    Record("sgn", unary()),
    Record("abs", unary()),
    Record("addcmul", fused),
    Record("addcdiv", fused),
    Record("lerp", lerp),
    Record("gcd", divisors),
    Record("lcm", divisors),
    Record("result_type", result_types),
]
