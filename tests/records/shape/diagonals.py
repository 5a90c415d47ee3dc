from harness import TAIL, Attribute, Record, args, refused

from records.shape.views import SCALAR, VECTOR, both, on_block, on_edges

DIAGONALS = both(
    on_block((), (1, 1, 2), (-1, -1, 0), (9,), refused=[(0, 1, 1), (0, 0, 3)]), on_edges(refused=[SCALAR, VECTOR])
)
EMBEDDINGS = both(
    on_block((), (1, 1, 2), (-1, -1, 0), (9,), (0, 0, 3), refused=[(0, 1, 1)]), on_edges(refused=[SCALAR])
)
TRIANGLES = both(
    on_block((), (1,), (-9,)), on_edges(-1, refused=[SCALAR, VECTOR]), lambda make: [args(make(3, TAIL), 20)]
)


def blocks(make):
    return [args(make(2, 3), make(), make(2, dtype="int16"), make(0, 2)), refused(make(1, 1, 1)), args()]


def fillings(make):
    shapes = [(3, 3), (2, 5), (8, 2), (3, 1), (2, 2, 2), (0, 2)]
    for wrap in (False, True):
        yield from (args(make(*shape), 7, wrap) for shape in shapes)
        yield from (refused(make(*shape), 7, wrap) for shape in [(2, 2, 3), (3,)])


def identities(make):
    for sizes in [(3,), (2, 4), (0,), (-1,), (1, -1)]:
        yield args(*sizes, dtype=Attribute(make.dtype), device="").refused_if(-1 in sizes)


def indices(make):
    sizes = [(3, 4), (4, 3, 1), (3, 3, -1), (0, 2), (2, 2, 9), (-1, 2)]
    return [args(*each, dtype=Attribute(make.dtype), device="").refused_if(each[0] < 0) for each in sizes]


RECORDS = [
    *(Record(name, TRIANGLES) for name in ("tril", "triu")),
    Record("diagonal", DIAGONALS),
    Record("diag_embed", EMBEDDINGS),
    Record("diag", both(on_edges(refused=[SCALAR]), on_edges(-1, refused=[SCALAR]), on_block(refused=[(2,)]))),
    Record("diagflat", both(on_edges(), on_edges(-1), on_block((2,)))),
    Record("Tensor.fill_diagonal_", fillings),
    Record("block_diag", blocks),
    Record("eye", identities),
    *(Record(name, indices, ["int32", "int64", "float32"]) for name in ("tril_indices", "triu_indices")),
]
