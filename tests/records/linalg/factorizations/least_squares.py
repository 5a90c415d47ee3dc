from harness import args, refused

from records.linalg.factorizations.matrices import Record, general, having, positive, rectangles
from records.linalg.factorizations.svd import ranked


def invertible(make):
    yield from ranked(make)
    yield args(positive(make, 2, 3, 3), hermitian=True)


def problems(make):
    shapes = [((2, 4, 3), (2, 4, 2)), ((2, 5), (2, 1)), ((4, 2), (4,)), ((2, 4, 3), (1, 4, 2))]
    for first, second in shapes:
        yield args(general(make, *first), make(*second, low=-1, high=1))
    yield refused(make(4, 3), make(3, 1))


def drivers(make):
    yield from having(problems, {}, {"driver": "gels"}, {"driver": "gelsd"})(make)
    deficient = make.of([[1, 0], [2, 0], [3, 0]], grad=False)
    yield from (args(deficient, make(3, 1), driver="gelsd"), refused(deficient, make(3, 1), driver="gels"))


RECORDS = [
    Record("linalg.pinv", invertible),
    Record("pinverse", rectangles),
    Record("linalg.lstsq", drivers),
]
