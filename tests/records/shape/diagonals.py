from harness import TAIL, Attribute, Record, args

from records.shape.views import both, on_block, on_edges

DIAGONALS = both(on_block((), (1, 1, 2), (-1, -1, 0), (9,), (0, 1, 1), (0, 0, 3)), on_edges())
TRIANGLES = both(on_block((), (1,), (-9,)), on_edges(-1), lambda make: [args(make(3, TAIL), 20)])


def blocks(make):
    return [args(make(2, 3), make(), make(2, dtype="int16"), make(0, 2)), args(make(1, 1, 1)), args()]


def fillings(make):
    shapes = [(3, 3), (2, 5), (8, 2), (3, 1), (2, 2, 2), (2, 2, 3), (0, 2), (3,)]
    return [args(make(*shape, grad=False), 7, wrap) for shape in shapes for wrap in (False, True)]


def identities(make):
    return [args(*sizes, dtype=Attribute(make.dtype), device="") for sizes in [(3,), (2, 4), (0,), (-1,), (1, -1)]]


def indices(make):
    sizes = [(3, 4), (4, 3, 1), (3, 3, -1), (0, 2), (2, 2, 9), (-1, 2)]
    return [args(*each, dtype=Attribute(make.dtype), device="") for each in sizes]


RECORDS = [
    *(Record(name, TRIANGLES) for name in ("tril", "triu")),
    *(Record(name, DIAGONALS) for name in ("diagonal", "diag_embed")),
    *(Record(name, both(on_edges(), on_edges(-1), on_block((2,)))) for name in ("diag", "diagflat")),
    Record("Tensor.fill_diagonal_", fillings),
    Record("block_diag", blocks),
    Record("eye", identities),
    *(Record(name, indices, ["int32", "int64", "float32"]) for name in ("tril_indices", "triu_indices")),
]
