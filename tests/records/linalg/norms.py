import math

from harness import Attribute, Record, args, refused

from records.reductions.sums import over_dims


def vectors(make):
    for sample in over_dims(make):
        yield args(sample.args[0], 2, *sample.args[1:], **sample.kwargs).refused_if(sample.error)
    for order in (0, 1, 2, 3, 0.5, -1, math.inf, -math.inf):
        yield args(make.of([[1, -4, 4, 0], [0, 0, 0, 0], [3, 1, -1, 2]]), order, 1)
        yield args(make(0), order).refused_if(order < 0 or order == math.inf)
    yield args(make(4), dtype=Attribute("float32"))


def matrices(make):
    for order in ("fro", 1, -1, math.inf, -math.inf):
        yield args(make(2, 3, 4), order, (2, 0))
        yield args(make(3, 0, grad=False), order, keepdim=True).refused_if(order == -1)
    yield from (refused(make(2, 3, 4), 3, (2, 0)), refused(make(3, 0), 3))
    yield refused(make(3))
    for order in ("nuc", 2, -2) if make.dtype not in ("float16", "bfloat16") else ():
        yield from (args(make(2, 3, 4), order, (2, 0), True), args(make(2, 3), order, keepdim=True))
        yield args(make(3, 0, grad=False), order).refused_if(order == -2)


def either(make, flattens):
    yield args(make(2, 3, 4))
    yield args(make(2, 3, 4), 1).refused_if(not flattens)
    yield args(make(3, 4), 1)
    yield args(make(3, 4), math.inf, 1, True)
    yield args(make(3, 4), "fro")
    yield refused(make(2, 3, 4), "fro", (0, 1, 2))


RECORDS = [
    Record("linalg.vector_norm", vectors, slack=4),
    Record("linalg.matrix_norm", matrices, slack=2),
    Record("linalg.norm", lambda make: either(make, flattens=False), slack=2),
    Record("norm", lambda make: either(make, flattens=True), slack=2),
    Record("dist", lambda make: [args(make(3, 4), make(4)), args(make(4), make(), 1)], slack=2),
    Record(
        "renorm",
        lambda make: [
            args(make(4, 3, layout="reversed"), 2, 0, 8),
            args(make(2, 3), 1, -1, 0.5),
            refused(make(3), 2, 0, 1),
        ],
        slack=2,
    ),
]
