import math
from dataclasses import replace

import numpy as np
from harness import Record, args, refused

from records.pointwise.elementary import NO_HALVES, SOME

EDGES = np.array([-math.inf, -2.5, -1, 0, 1, 3, math.inf, math.nan])


def orders(make):
    yield from (args(make(7, low=1), n) for n in (0, 1, 2, 5))
    if make.dtype == "float64":
        yield from (args(make.of([*EDGES, -7.25, 1e-3, 1e6], grad=False), n) for n in (2, 3))
    yield refused(make(2), -1)


def sums(make):
    yield args(make(7, low=2, grad=False), make(7, low=1))
    yield args(3, make(7, low=1))
    yield refused(2, 2)
    if make.dtype == "float64":
        yield args(make.of([[0.5], [1], [2], [2.5], [3], [40], [math.nan]], grad=False), make.of(EDGES[4:], grad=False))
        yield args(make.of([[2], [2.5], [3]], grad=False), make.of(EDGES, grad=False))


def areas(make):
    yield args(make(7, low=1, grad=False), make(7, low=1))
    yield args(make.of([0.01, 0.5, 30, 30, 900, 2e5, 2e5], grad=False), make.of([2, 0.1, 25, 40, 930, 199500, 200200]))
    if "float" in make.dtype:
        yield args(make.of(EDGES[:, None].repeat(8, 1), grad=False), make.of(EDGES, grad=False))
    yield refused(make(2), 1.0)


RECORDS = [
    Record("Tensor.polygamma", orders, SOME, slack=4),
    Record("polygamma", lambda make: [replace(each, args=each.args[::-1]) for each in orders(make)], SOME, slack=4),
    Record("special.zeta", sums, NO_HALVES, slack=4),
    *(
        Record(path, areas, ["int64", "float32", "float64"], slack=10)
        for path in ("igamma", "igammac", "special.gammainc", "special.gammaincc")
    ),
]
