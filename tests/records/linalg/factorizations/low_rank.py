import numpy as np
from harness import args, refused

from records.linalg.factorizations.eigen import without_phases
from records.linalg.factorizations.matrices import Record, entries, general, having, positive


def reconstructed(factors):
    U, S, V = factors
    return S, U * S.unsqueeze(-2) @ V.mH


def whole(make):
    """With as many vectors as the rank, the random start does not matter."""
    return [args(general(make, 2, 5, 3), 3), args(general(make, 3, 6), 3)]


def spread(make):
    noise = entries(make, 9, 9)
    matrix = make.of(np.diag(np.arange(9.0) ** 2) + noise + noise.T, grad=False)
    yield args(make.of(matrix.values), 2, tol=1e-12)
    yield args(matrix, 2, n=3, tol=1e-12)
    yield args(matrix, 1, make.of(positive(make, 9, 9).values, grad=False), tol=1e-12, largest=False)
    yield refused(matrix, 4)


RECORDS = [
    Record("svd_lowrank", whole, observe=reconstructed, slack=50),
    Record("pca_lowrank", having(whole, {"center": False}), observe=reconstructed, slack=50),
    Record("lobpcg", spread, dtypes=["float64"], observe=without_phases, strides=False, slack=100),
]
