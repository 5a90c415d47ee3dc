from harness import Record, args

from records.indexing.gathering import index


def keys(make):
    yield from (1, slice(1, None, 2), (..., None, -1), [2, 0], (slice(None), make(11, dtype="bool")))
    yield from ((index(make, 3, 2, 1), make.of([4, -1, 0], "int64")), slice(3, None), (0, 0, 0), 3)


def getitem(make):
    yield from (args(make(3, 11), key) for key in keys(make))
    yield from (args(make(), key) for key in (None, True, 0))


def setitem(make):
    for key in keys(make):
        yield args(make(3, 11, grad=False), key, 1)
    yield args(make(3, 11, grad=False), [2, 0], make(11, dtype="int16"))


def index_put(grad):
    def samples(make):
        yield args(make(3, 11, grad=grad), (make.of([2, -3], "int64"),), make(11))
        yield args(make(3, 11, grad=grad), (index(make, 3, 9), index(make, 2, 9)), make(9), accumulate=True)
        yield args(make(3, 11, grad=grad), (make(3, 11, dtype="bool"),), make())
        yield args(make(3, 11, grad=grad), (index(make, 3),), make(11), True)
        yield args(make(3, 11, grad=grad), (index(make, 3, 0),), make(11))
        yield args(make(3, 11, grad=grad), (index(make, 3, 2),), make(3, 11))

    return samples


RECORDS = [
    Record("Tensor.__getitem__", getitem),
    Record("Tensor.__setitem__", setitem),  # what it writes is compared in ops/test_indexing.py
    Record("index_put", index_put(grad=True), slack=4),
    Record("index_put_", index_put(grad=False), slack=4),
]
