import math

from harness import FLOATS, TAIL, Attribute, Record, all_refused

from records.creation.factories import UNREAD
from records.pointwise.elementary import NO_HALVES, SOME
from records.random.in_place import drawn


def factory(*calls, refused=()):
    return lambda make: [
        drawn(*call, dtype=Attribute(make.dtype), device=...).refused_if(call in refused) for call in (*calls, *refused)
    ]


def like(*calls):
    return lambda make: [drawn(make(3, 7, layout="reversed"), *call) for call in calls]


def normals(make):
    yield from factory([2.0, 3.0, (TAIL,)])(make)
    yield drawn(make(3, 7, layout="reversed"), 2.0)
    yield drawn(2.0, make(5, low=0))
    yield drawn(make(3, 7), make(7, low=0))
    yield drawn(make(7), make(3, 7, low=0))
    yield from all_refused([drawn(make(TAIL), make(TAIL))])


def probabilities(make):
    if make.dtype in FLOATS:
        yield from map(drawn, make.varied(low=0, high=1))
    yield drawn(make(3, 7, low=0, high=1, layout="reversed"))
    yield drawn(make(TAIL, grad=False), 0.3)
    yield from all_refused([drawn(make(TAIL))])


def weights(make):
    for count, replacement in [(1, False), (1, True), (4, False), (30, True)]:
        yield drawn(make(3, 11, low=0), count, replacement)
    yield drawn(make(11, 5, low=0, layout="reversed"), 2)
    yield drawn(make(11, low=0), 5, True)
    yield drawn(make(0, 3), 1)
    yield from all_refused([drawn(make(3, 11, low=0), 30, False), drawn(make(3, 11, low=0), 0, True), drawn(make(), 1)])
    if make.dtype == "float64":
        yield drawn(make.of([0, 1]), 1)
        yield from all_refused(drawn(make.of(row), 1) for row in ([0, 0], [1, -1], [1, math.nan], [1, math.inf]))


RECORDS = [
    Record("rand", factory([2, 3], [(TAIL,)], [()], [0], refused=[[-1]]), SOME),
    Record("randn", factory([2, 3], [(TAIL,)], [()], refused=[[-1]]), SOME),
    *(Record(name, like([]), SOME, no_gradient=UNREAD) for name in ["rand_like", "randn_like"]),
    Record("randint", factory([2, (TAIL,)], [-3, 9, (2, 3)], [5, ()], refused=[[0, (2,)], [3, 4]]), SOME),
    Record("randint_like", like([2], [-3, 9]), SOME, no_gradient=UNREAD),
    Record("randperm", factory([0], [1], [2], [TAIL], [5000], refused=[[-1]]), ["uint8", "int32", "int64", "float32"]),
    Record("normal", normals, NO_HALVES),
    Record("bernoulli", probabilities, SOME),
    Record("multinomial", weights, NO_HALVES),
]
