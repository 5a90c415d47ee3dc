from harness import Record, args, refused, unary

PARTS = ["int32", "float32", "float64"]


def pairs(make):
    yield from (args(make(), make()), args(make(3, 11, layout="gapped"), make(3, 1)))
    yield refused(make(3), make(3, dtype="float16"))


def polar_pairs(make):
    yield args(make(3, 4, low=0.5), make(4))
    yield refused(make(3), make(3, dtype="float16"))


RECORDS = [
    Record("conj", unary()),
    Record("conj_physical_", unary(), ["int64", "complex64"]),
    Record("resolve_conj", unary()),
    Record("is_conj", unary()),
    Record("angle", unary()),
    Record("complex", pairs, PARTS),
    Record("polar", polar_pairs, PARTS),
]
