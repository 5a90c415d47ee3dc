from harness import args

from records.linalg.factorizations.matrices import Record, squares


def any_rank(make):
    yield from squares(make)
    if "complex" not in make.dtype:  # there PyTorch's `logdet` has NaN for its angle
        yield args(make.of([[[1, 2], [2, 4]], [[1, 2], [3, 4]]], grad=False))


RECORDS = [Record(path, any_rank) for path in ("linalg.det", "det", "linalg.slogdet", "slogdet", "logdet")]
