"""A range of one slope makes training repeatable. test_seeded_layers.py compares seeded draws."""

from harness import TAIL, Record, args, refused


def slopes(make):
    yield from (args(make(TAIL)), args(make(3, 4, layout="reversed"), 0.1, 0.5), refused(make(3), 0.5, 0.1))
    yield from (args(make(3, 11), 0.25, 0.25, True), args(make(0), training=True))


RECORDS = [Record(path, slopes, ["int64", "float16", "float32"]) for path in ("rrelu", "rrelu_", "nn.functional.rrelu")]
