from harness import args, refused

from records.linalg.factorizations.matrices import Record, entries, having, positive, squares, swapped, systems


def definite(make, raises=True):
    yield from squares(make, positive)
    yield args(make.of([[4, 1], [2, 3]]))  # only one triangle is read
    yield args(make.of([[[4, 2], [2, 3]], [[4, 2], [2, -1]]], grad=False)).refused_if(raises)


def factor(make, *shape):
    """Matrices of which either triangle is a Cholesky factor."""
    values = entries(make, *shape)
    values[..., range(shape[-1]), range(shape[-1])] = 2
    return make.of(values)


def factors(make):
    yield from squares(make, factor)
    yield refused(make.of([[1, 0], [1, 0]]))


EITHER = {}, {"upper": True}
RECORDS = [
    Record("linalg.cholesky", having(definite, *EITHER)),
    Record("linalg.cholesky_ex", having(lambda make: definite(make, raises=False), *EITHER)),
    Record("cholesky", having(definite, *EITHER)),
    Record("cholesky_solve", swapped(having(lambda make: systems(make, factor), *EITHER))),
    Record("cholesky_inverse", having(factors, *EITHER)),
]
