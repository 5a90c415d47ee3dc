from harness import Record, args, refused


def groups(make):
    # PyTorch takes only rows of a multiple of 16 bytes, and leaves what lies past the last group uninitialised.
    ends = make.of([3, 3, 8], "int32")
    yield args(make(8, 8), make(3, 8, 16), offs=ends)
    yield args(make(8, 8), make(3, 8, 8), offs=make.of([0, 0, 8], "int32"))
    yield args(make(3, 8, 8), make(8, 8), offs=ends)
    yield args(make(8, 16), make(16, 8), offs=make.of([8, 8, 16], "int32"))
    yield args(make(2, 8, 8), make(2, 8, 16))
    yield refused(make(8, 8), make(3, 8, 8))
    yield refused(make(8, 8), make(2, 8, 8), offs=ends)
    yield refused(make(8, 8), make(3, 8, 8), offs=make.of([3, 3, 8], "int64"))


RECORDS = [
    Record(path, groups, ["bfloat16", "float32"], slack=8) for path in ("nn.functional.grouped_mm", "_grouped_mm")
]
