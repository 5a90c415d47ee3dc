from harness import Record, args, refused


def unfold(make):
    yield args(make(2, 3, 5, 11), (2, 3), padding=1)
    yield args(make(3, 7, 6, layout="gapped"), 2, 2, 0, (2, 3))
    yield args(make(0, 3, 4, 4), 2)
    yield refused(make(1, 3, 2, 2), 3)


def fold(make):
    yield args(make(2, 12, 12, low=-1, high=1), (4, 5), 2)
    yield args(make(8, 4, layout="gapped", low=-1, high=1), 4, 2, 2, 1, 2)
    yield refused(make(2, 12, 11), (4, 5), 2)


RECORDS = [Record("nn.functional.unfold", unfold), Record("nn.functional.fold", fold, slack=100)]
