from harness import Record, unary

RECORDS = [
    Record("real", unary()),
    Record("conj", unary()),
    Record("is_conj", unary()),
    Record("angle", unary()),
]
