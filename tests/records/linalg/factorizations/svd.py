import math

from harness import args, refused

from records.linalg.factorizations.matrices import Record, general, having, rectangles


def without_phases(factors):
    """A pair of singular vectors may be scaled by any number of magnitude 1. Vectors without a value are any basis."""
    U, S, Vh = factors
    phases, size = U[..., :1, : S.shape[-1]], S.shape[-1]
    if not S.numel():
        return U.shape, S, Vh.shape
    return U[..., :size] * phases.conj(), S, Vh[..., :size, :] * phases.mT, U.stride(), Vh.stride()


def deficient(make):
    yield from (each for each in rectangles(make) if each.args[0].values.ndim > 1)
    yield args(make.of([[[1, 2, 3], [2, 4, 6]], [[1, 0, 0], [0, 0.01, 0]]], grad=False))


def ranked(make):
    yield from having(deficient, {}, {"atol": 0.1}, {"rtol": 0.1})(make)
    yield args(general(make, 2, 3, 3, grad=False), atol=make.of([0, 3], "float32", grad=False))
    yield args(general(make, 3, 3, grad=False), 2.5, True)


def conditioned(make):
    yield from having(rectangles, {}, {"p": -2})(make)
    for p in (1, "nuc", -math.inf):  # PyTorch cannot differentiate these
        yield from (args(general(make, *shape, grad=False), p) for shape in [(2, 3, 3), (0, 0)])
    yield from (refused(make(2, 3), 1), refused(make(2, 2), 3))
    yield args(make.of([[1, 2], [2, 4]], grad=False), "fro")


RECORDS = [
    Record("linalg.svd", having(rectangles, {}, {"full_matrices": False}), observe=without_phases, slack=50),
    Record(
        "svd",
        having(rectangles, {}, {"some": False}),
        observe=lambda factors: without_phases((*factors[:2], factors.V.mH)),
        slack=50,
    ),
    Record("linalg.svdvals", rectangles),
    Record("linalg.matrix_rank", ranked),
    Record("linalg.cond", conditioned),
]
