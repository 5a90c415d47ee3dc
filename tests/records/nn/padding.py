from harness import Record, args, refused


def constant(make):
    yield args(make(3, 11), (2, 1, 0, 1), value=3)
    yield args(make(3, 11), (-2, 1, 1, -3))
    yield args(make(3, 11, layout="reversed"), (0, -1))
    yield args(make(0, 3), (1, 1, 1, 1), value=1)
    yield args(make(), ())
    yield from (refused(make(3), amounts) for amounts in [(1,), (1, 1, 1, 1), (-2, -2)])


def pad(make):
    yield from constant(make)
    for mode in ("reflect", "replicate", "circular"):
        yield args(make(2, 11), (3, 2), mode)
        yield args(make(2, 11), (-1, 3), mode)
        yield args(make(0, 2, 3), (1, 1), mode)
        yield args(make(2, 3), (4, 0), mode).refused_if(mode != "replicate")
        yield refused(make(3), (1, 1), mode)
        yield refused(make(2, 3), (1, 1), mode, 1)
    if make.dtype == "float64":
        for mode in ("constant", "reflect", "replicate", "circular"):
            yield args(make(2, 3, 4, 5, layout="channels_last"), (2, 0, 1, 3), mode)
            yield args(make(2, 3, 4, 5, layout="channels_last"), (2, 0, 1, 3, 1, 1), mode)
        yield refused(make(2, 3, 4, 5), (2, 0, 1, 3), "wrap")


RECORDS = [Record("constant_pad_nd", constant), Record("nn.functional.pad", pad)]
