from harness import Record, args, refused

from records.indexing.gathering import index


def embedding_bag(make):
    offsets = make.of([0, 3, 3, 7], "int64")
    for mode in ("sum", "mean", "max"):
        yield args(index(make, 5, 3, 4), make(5, 3), mode=mode)
        yield args(index(make, 5, 9), make(5, 3), offsets, mode=mode, padding_idx=1)
        yield args(index(make, 5, 7), make(5, 3), offsets, mode=mode, include_last_offset=True)
        yield args(index(make, 5, 9), make(5, 3), offsets, mode=mode, per_sample_weights=make(9)).refused_if(
            mode != "sum"
        )
    yield args(index(make, 5, 3, 4), make(5, 3, layout="reversed"), padding_idx=-3, max_norm=9.0)
    yield refused(index(make, 5, 3, 4), make(5, 3), mode="min")
    yield refused(index(make, 5, 6), make(5, 3), offsets)
    yield refused(index(make, 5, 6), make(5, 3))
    yield refused(make.of([[5]], "int64"), make(5, 3))


RECORDS = [
    Record("nn.functional.embedding_bag", embedding_bag, ["int64", "float64"], no_second_derivative="PyTorch has none")
]
