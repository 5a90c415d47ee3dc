import math

from harness import DTYPES, TAIL, Record, args, refused

from records.pointwise.elementary import SOME, curve

CORNERS = [0.0, -0.0, 0.5, -0.5, 1, -1, 3, -3, 6, 30, -30, 1000, -1000]


def activation(name, *settings, dtypes=SOME, required=(), bad=(), **options):
    """`settings` are further keyword arguments to try, and `bad` those that are refused."""

    def samples(make):
        for sample in curve([math.nan, *CORNERS])(make):
            yield args(*sample.args, *required)
        if make.dtype == "float64":
            yield args(make.of(CORNERS), *required)
        if make.dtype in ("int32", "float64"):
            yield from (args(make(TAIL), *required, **each) for each in settings)
            yield from (refused(make(TAIL), *required, **each) for each in bad)

    return Record(name, samples, dtypes, **options)


def functional(name, *settings, **options):
    return activation(f"nn.functional.{name}", *settings, **options)


def slopes(make):
    yield args(make(2, 3, 4), make(3))
    yield args(make(TAIL), make(1))
    yield args(make(), make())
    yield args(make(0, 3), make(3))
    yield refused(make(2, 3), make(2))
    yield refused(make(2, 3), make(3, dtype="float16"))


def halves(make):
    yield args(make(3, 10))
    yield args(make(4, 3, layout="gapped"), 0)
    yield args(make(0, 2))
    yield refused(make(3))
    yield refused(make())


IN_PLACE = {"inplace": True}

RECORDS = [
    activation("relu", dtypes=DTYPES),
    *(functional(name, IN_PLACE) for name in ["relu", "relu6", "hardswish", "silu", "mish"]),
    functional("hardsigmoid", IN_PLACE, no_second_derivative="PyTorch has none"),
    *(functional(name) for name in ["logsigmoid", "softsign", "tanhshrink", "sigmoid", "tanh"]),
    functional("leaky_relu", IN_PLACE, {"negative_slope": -2}),
    functional("hardtanh", IN_PLACE, {"min_val": -2.5, "max_val": 4.5}, bad=[{"min_val": 2}], dtypes=["uint8", *SOME]),
    functional("softshrink", {"lambd": 2}, bad=[{"lambd": -1}]),
    functional("elu", IN_PLACE, {"alpha": 0.3}),
    functional("gelu", {"approximate": "tanh"}, bad=[{"approximate": "erf"}]),
    functional("softplus", {"beta": 3, "threshold": 2}, {"beta": -0.5}),
    activation("hardshrink", {"lambd": 2}, {"lambd": -1}),
    activation("threshold", required=(0.5, -7.5)),
    activation("selu"),
    activation("celu", {"alpha": 2.5}, bad=[{"alpha": 0}]),
    Record("prelu", slopes, ["int32", "bfloat16", "float64"]),
    Record("nn.functional.glu", halves, ["int32", "float32", "float64"]),
]
