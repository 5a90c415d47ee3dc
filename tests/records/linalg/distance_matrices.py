import math

from harness import Record, args, refused

ORDERS = (0, 1, 2, 3, math.inf)


def across(make):
    yield from (args(make(2, 3, 4), make(5, 4), p) for p in ORDERS)
    yield from (args(make(0, 4), make(5, 4)), args(make(2, 0), make(5, 0), math.inf), refused(make(2, 3), make(2, 4)))
    yield refused(make(2, 3, 4), make(5, 4), -1)
    yield args(make(30, 4), make(2, 4))
    yield from (args(make.of([[1, 2], [0, 0]]), make.of([[1, 2], [3, 0], [2, -2]]), p) for p in (0.5, 1, 2, math.inf))


def within(make):
    yield from (args(make(5, 4), p) for p in ORDERS)
    yield args(make(300, 2, low=-1, high=1), 1)
    yield from (args(make(1, 4)), refused(make(4)), refused(make(5, 4), -1))


DTYPES = ["int64", "float32", "float64"]

RECORDS = [
    Record("cdist", across, DTYPES, slack=4),
    Record("pdist", within, DTYPES, no_second_derivative="PyTorch has none"),
]
