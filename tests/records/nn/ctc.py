from harness import Record, args, refused


def alignments(make):
    scores, padded = make(9, 3, 5, low=-4, high=0), make.of([[1, 2, 2], [4, 3, 0], [1, 1, 1]], "int64")
    yield from (args(scores, padded, [9, 6, 2], [3, 2, 0], reduction=each) for each in ("none", "mean", "sum"))
    joined, lengths = make.of([0, 1, 3, 3, 2], "int32"), make.of([9, 0, 4], "int64")
    yield args(scores, joined, lengths, make.of([2, 0, 3], "int32"), blank=4)
    yield from (args(scores, padded, [9, 1, 4], [3, 2, 3], 0, "none", flag) for flag in (False, True))
    yield args(make(6, 4, low=-4, high=0, layout="gapped"), make.of([1, 3], "int64"), [5], [2], reduction="none")
    yield from (refused(scores, padded, [10, 1, 1], [1, 1, 1]), refused(scores, padded, [9, 9, 9], [4, 1, 1]))
    yield refused(scores, joined, lengths, make.of([1, 1, 1], "int64"))
    yield refused(scores, padded, [9] * 3, [1] * 3, 5)


RECORDS = [
    Record(
        "nn.functional.ctc_loss",
        alignments,
        ["float16", "float32", "float64"],
        5,
        no_second_derivative="PyTorch has none",
    )
]
