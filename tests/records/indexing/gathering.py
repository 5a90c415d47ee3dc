from harness import Record, args, refused


def index(make, size, *shape, low=0, dtype="int64"):
    return make(*shape, low=low, high=size - 1, dtype=dtype)


def gather(make):
    yield args(make(4, 11, layout="gapped"), 1, index(make, 11, 3, 13))
    yield args(make(), 0, index(make, 1))
    yield args(make(3, 2), 1, index(make, 2, 0))
    yield refused(make(3, 2), 1, index(make, 2, 4, 2))
    yield refused(make(3, 2), 1, index(make, 2, 3, 2, dtype="int16"))


def index_select(make):
    yield args(make(5, 11), 0, index(make, 5, 7))
    yield args(make(3, 11, layout="gapped"), -1, index(make, 11, 13))
    yield args(make(), 0, index(make, 1, 1))
    yield args(make(3, 0), 0, index(make, 3, 2))
    yield refused(make(3, 0), 0, make.of([3], "int64"))
    yield refused(make(3, 2), 0, index(make, 3, 2, 2))


def take(make):
    yield args(make(3, 11, layout="reversed"), index(make, 33, 2, 9, low=-33))
    yield args(make(), index(make, 1))
    yield refused(make(0), index(make, 1, 2))
    yield refused(make(3), index(make, 3, 2, dtype="int32"))


def take_along_dim(make):
    yield args(make(3, 11), index(make, 11, 3, 13, low=-11), 1)
    yield args(make(3, 1), index(make, 3, 2, 1))
    yield refused(make(3, 2), index(make, 2, 2), 1)


RECORDS = [
    Record("gather", gather),
    Record("index_select", index_select),
    Record("take", take),
    Record("take_along_dim", take_along_dim),
]
