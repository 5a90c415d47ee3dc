from harness import Record, args, refused, unary

REAL = ["int32", "float32", "float64"]
EITHER = ["int32", "float32", "complex64", "complex128"]


def pairs(make):
    yield from (args(make(2)), args(make(3, 4, 2)))
    yield from (refused(make()), refused(make(2, 3)), refused(make(3, 2, layout="reversed")))


RECORDS = [
    Record("real", unary()),
    Record("imag", unary(), EITHER),
    *(Record(name, unary(), EITHER) for name in ("view_as_real", "view_as_real_copy")),
    Record("view_as_complex", pairs, REAL),
    Record("view_as_complex_copy", lambda make: [args(make(3, 2, grad=False))], REAL),
]
