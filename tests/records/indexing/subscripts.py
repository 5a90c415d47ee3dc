from harness import Record, args, refused

from records.indexing.gathering import index

BAD_KEYS = [(0, 0, 0), 3]


def keys(make):
    yield from (1, slice(1, None, 2), (..., None, -1), [2, 0], (slice(None), make(11, dtype="bool")))
    yield from ((index(make, 3, 2, 1), make.of([4, -1, 0], "int64")), slice(3, None))


def getitem(make):
    yield from (args(make(3, 11), key) for key in keys(make))
    yield from (args(make(), key) for key in (None, True))
    yield from (refused(make(3, 11), key) for key in BAD_KEYS)
    yield refused(make(), 0)


def setitem(make):
    yield from (args(make(3, 11), key, 1) for key in keys(make))
    yield args(make(3, 11), [2, 0], make(11, dtype="int16"))
    yield from (refused(make(3, 11), key, 1) for key in BAD_KEYS)


def assigned_copy(tensor, key, value):
    target = tensor.clone()
    target[key] = value
    return target


def index_put(make):
    yield args(make(3, 11), (make.of([2, -3], "int64"),), make(11))
    yield args(make(3, 11), (index(make, 3, 9), index(make, 2, 9)), make(9), accumulate=True)
    yield args(make(3, 11), (make(3, 11, dtype="bool"),), make())
    yield args(make(3, 11), (index(make, 3),), make(11), True)
    yield args(make(3, 11), (index(make, 3, 0),), make(11))
    yield refused(make(3, 11), (index(make, 3, 2),), make(3, 11))


RECORDS = [
    Record("Tensor.__getitem__", getitem),
    Record("Tensor.__setitem__", setitem, call=assigned_copy),
    *(Record(name, index_put, slack=4) for name in ("index_put", "index_put_")),
]
