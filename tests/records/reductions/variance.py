from harness import TAIL, Record, args, refused

from records.reductions.sums import over_any


def corrections(make):
    yield args(make(3, TAIL), False)
    yield args(make(3, TAIL), 1, False, True)
    yield args(make(3, TAIL), dim=1, correction=2.5)
    yield args(make.of([3, 3, 3]))
    yield args(make.of([1, 2, 6]), correction=4)


def covariances(make):
    yield from (args(make(3, 7)), args(make(7), correction=0), args(make(2, 0)), refused(make(2, 2, 2)))
    frequencies, importances = make(7, low=1, dtype="int64"), make(7, low=1, dtype="float64", grad=False)
    yield args(make(3, 7), fweights=frequencies)
    yield args(make(3, 7), fweights=frequencies, aweights=importances)
    yield refused(make(3, 7), fweights=importances)


WIDE = ["bool", "int32", "float32", "float64"]

RECORDS = [
    Record("var", lambda make: [*over_any(make), *corrections(make)]),
    Record("std", corrections),
    Record("var_mean", corrections, slack=4),
    Record("std_mean", corrections, slack=4),
    Record("cov", covariances, WIDE, slack=4),
    Record("corrcoef", lambda make: [args(make(3, 7)), args(make(7))], WIDE, slack=4),
]
