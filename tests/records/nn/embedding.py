from harness import Record, all_refused, args, refused

from records.indexing.gathering import index


def one_hot(make):
    yield from (args(make(2, 5, low=0, high=4), *classes) for classes in [(), (7,)])
    yield from (refused(make(2, 5, low=0, high=4), classes) for classes in (2, 0))
    yield from (args(make(low=0)), refused(make(0)), args(make(0), 3), refused(make(3, high=-1), 3))


def embedding(make):
    yield args(index(make, 5, 2, 7), make(5, 11))
    yield args(index(make, 5, 9), make(5, 11), padding_idx=-2, scale_grad_by_freq=True)
    yield args(index(make, 5), make(5, 11))
    yield args(index(make, 5, 0), make(5, 11))
    yield refused(index(make, 5, 2), make(5))
    yield from all_refused([args(index(make, 5, 2), make(5, 11), padding_idx=5)], AssertionError)
    if make.dtype in ("float32", "float64"):
        yield args(index(make, 5, 9, dtype="int32"), make(5, 3, layout="reversed"), max_norm=12.0, norm_type=1.0)


RECORDS = [
    Record("nn.functional.one_hot", one_hot),
    Record("nn.functional.embedding", embedding),
]
