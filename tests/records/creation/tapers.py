from harness import Record

from records.creation.ranges import calls

WINDOWS = calls((8,), (7, False), (1,), (0,), refused=[(-1,)])

RECORDS = [
    Record(f"{name}_window", WINDOWS, ["int64", "float32", "float64"])
    for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")
]
