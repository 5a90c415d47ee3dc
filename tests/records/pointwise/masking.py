from harness import TAIL, Record, args, refused


def selections(make):
    yield args(make(dtype="bool"), make(), make())
    yield args(make(0, 1, dtype="bool"), make(3), make(3))
    yield args(make(TAIL, dtype="bool"), make(TAIL), make(TAIL))
    yield args(make(3, 1, dtype="bool"), make(3, 11, layout="gapped"), 300)
    yield refused(make(3, dtype="int32"), make(3), make(3))


def where(make):
    yield from selections(make)
    yield args(make(3, 4, low=0, high=1))
    yield args(make(5, dtype="bool"), 1, 2.5)


def where_method(make):
    for sample in selections(make):
        condition, input, other = sample.args
        yield args(input, condition, other).refused_if(sample.error)


def fills(make, in_place=False):
    yield args(make(), make(dtype="bool"), 3)
    yield args(make(0, 3), make(3, dtype="bool"), 3)
    yield from (args(make(TAIL), make(TAIL, dtype="bool"), value) for value in (1.75, -1e9, float("-inf"), make()))
    yield refused(make(TAIL), make(TAIL, dtype="bool"), make(2))
    yield args(make(3, 11, layout="reversed"), make(3, 1, dtype="bool"), -1)
    yield refused(make(3), make(3, dtype="uint8"), 1)
    yield args(make(3), make(2, 3, dtype="bool"), 1).refused_if(in_place)


RECORDS = [
    Record("where", where),
    Record("Tensor.where", where_method),
    Record("masked_fill", fills),
    Record("Tensor.masked_fill_", lambda make: fills(make, in_place=True)),
]
