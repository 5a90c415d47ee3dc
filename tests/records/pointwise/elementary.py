import math

import numpy as np
from harness import TAIL, Record, args, binary

EDGES = [0.0, -0.0, 1, -1, 0.5, 2, math.inf, -math.inf, math.nan]


def curve(edges=EDGES, **options):
    """Samples of a function of one float. Every dtype meets one layout, and float64 all, as kernels here are long."""

    def samples(make):
        yield args(make(TAIL, **options))
        if make.dtype == "float64":
            yield from map(args, make.varied(**options))
        if make.dtype in ("float32", "float64"):
            yield args(make.of(edges, grad=False))

    return samples


def surface(scalar=False, **options):
    """Likewise for two, with every pair of edge values."""

    def samples(make):
        yield args(make(TAIL), make(TAIL, **options))
        if make.dtype == "float64":
            yield from binary(scalar, **options)(make)
            yield args(make(TAIL, dtype="float32"), make(TAIL, dtype="int32", **options))
            yield args(make.of(EDGES * len(EDGES), grad=False), make.of(np.repeat(EDGES, len(EDGES)), grad=False))

    return samples


def logits(make):
    yield from curve(low=0, high=1)(make)
    if make.dtype in ("float32", "float64"):
        yield args(make(TAIL, low=-1, high=2), eps=0.1)
        yield args(make(TAIL, low=-1, high=2))


# Integers and halves only differ in the conversions around a formula, which are the same for all of these ops.
SOME = ["bool", "int32", "bfloat16", "float32", "float64"]
NO_HALVES = ["int32", "float32", "float64"]  # where PyTorch refuses halves, or rounds to them on the way

RECORDS = [
    Record("exp", curve()),
    *(Record(name, curve(low=0), SOME) for name in ["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "special.entr"]),
    *(Record(name, curve(), SOME) for name in ["reciprocal", "exp2", "expm1", "sigmoid", "special.expit"]),
    Record("logit", logits, NO_HALVES),
    *(Record(name, surface(), SOME) for name in ["hypot", "logaddexp", "logaddexp2"]),
    *(Record(name, surface(scalar=True, low=0), SOME) for name in ["xlogy", "special.xlog1py"]),
]
