from harness import Record, args, binary, refused, unary

PARTS = ["int32", "float32", "float64"]


def pairs(make):
    yield from binary(scalar=False)(make)
    yield refused(make(3), make(3, dtype="float16"))


def polar_pairs(make):
    yield args(make(3, 4, low=0.5), make(4))
    yield refused(make(3), make(3, dtype="float16"))


RECORDS = [
    Record("conj", unary()),
    Record("conj_physical_", unary()),
    Record("resolve_conj", unary()),
    Record("is_conj", unary()),
    Record("angle", unary()),
    Record("complex", pairs, PARTS),
    Record("polar", polar_pairs, PARTS),
]
