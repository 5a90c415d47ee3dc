import math

from harness import FLOATS, TAIL, Attribute, Record, args, refused


def along_a_dim(make):
    yield args(make(), 0)
    yield args(make(3, TAIL), -1)
    yield args(make(0, 3), 1)
    yield refused(make(3), 1)
    if make.dtype == "float32":
        yield args(make(5, 11, layout="reversed"), dim=1)
        yield args(make(2, 3, 11, layout="gapped"), 1)
        yield args(make(3, TAIL), 1, dtype=Attribute("float64"))
        yield args(make.of([[1e4, -1e4, -math.inf], [-math.inf] * 3, [1, math.nan, 2], [math.inf, 0, 1]]), 1)


def functional(make):
    yield from (args(make(3, TAIL), 1), args(make(3, TAIL)), args(make(TAIL)))


RECORDS = [
    Record(
        "nn.functional.gumbel_softmax",
        lambda make: [args(make(3, 5), hard=hard) for hard in (False, True)],
        ["float32"],
        observe=lambda sample: sample.sum(-1),
    ),
    Record("softmax", along_a_dim, ["int64", *FLOATS], slack=2),
    Record("log_softmax", along_a_dim, ["int64", *FLOATS], slack=2),
    *(
        Record(f"nn.functional.{name}", functional, ["bool", "float32"])
        for name in ("softmax", "log_softmax", "softmin")
    ),
]
