from harness import TAIL, Record, args


def lists(make):
    yield from (args([make(*shape), make(*shape)]) for shape in [(), (TAIL,), (0, 3), (2, 3, 2)])
    yield args((make(2, 3, layout="gapped"), make(2, 3, dtype="int16")))
    yield from (args([make(2, 3), make(3, 2)]), args([make(2), make(2, 1)]), args([]), args([make(2), 1]))


def along_dims(make):
    yield from lists(make)
    yield from (args([make(2, 3), make(2, 3)], dim) for dim in (1, -1, 2, 3))
    yield from (args([make(0), make(2, 3), make(2, 1)], dim=1), args([make(0), make(0)], 1), args(make(2, 2)))
    if make.dtype == "float32":
        for layout in ("channels_last", "contiguous"):
            images = [make(2, 3, 2, 2, layout="channels_last"), make(2, 3, 2, 2, layout=layout)]
            yield from (args(images, dim) for dim in (1, 3, 4))


RECORDS = [
    *(Record(name, along_dims) for name in ("cat", "stack")),
    *(Record(name, lists) for name in ("hstack", "vstack", "dstack", "column_stack")),
]
