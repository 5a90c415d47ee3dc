from harness import Record, args

from records.shape.views import EXPANSIONS, TRANSPOSITIONS, both, on_block, on_edges

ANY_RANK = both(on_edges(), on_block(()))


def like_another(make):
    yield from (args(make(2, 3, layout=layout), make(3, 2, grad=False)) for layout in ("contiguous", "reversed"))
    yield from (args(make(*shape), make(2, 3, grad=False)) for shape in [(), (3,), (0,)])


def several(make):
    yield from ANY_RANK(make)
    yield args(make(), make(3), make(2, 3))
    yield args(make(2), make(3))
    yield args()


def grids(make):
    for indexing in ("ij", "xy", "other"):
        yield args(make(2), make(3, layout="gapped"), make(), indexing=indexing)
    yield from (args([make(0), make(2)]), args(make(2, 2)), args(make(2), make(2, dtype="int16")), args([]))


def shapes(make):
    return [args(), args((2, 1), 3, ()), args((0,), (1, 1)), args((2,), (3,)), args((-1,), (1,))]


RECORDS = [
    *(Record(f"Tensor.{name}_as", like_another) for name in ("view", "reshape", "expand")),
    Record("broadcast_to", EXPANSIONS),
    Record("ravel", ANY_RANK),
    Record(
        "unflatten", both(on_block((2, (2, 2)), (-2, (-1, 1)), (0, (3,)), (0, ()), (3, (1,))), on_edges(0, (1, -1)))
    ),
    Record("movedim", both(on_block((0, 2), ((0, -1), (1, 0)), ((0, 0), (1, 2)), ((0,), (1, 2))), on_edges(0, -1))),
    Record("swapaxes", TRANSPOSITIONS),
    *(Record(path, ANY_RANK) for path in ("Tensor.T", "Tensor.H", "Tensor.mT", "adjoint")),
    *(Record(name, several) for name in ("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors")),
    Record("broadcast_shapes", shapes, dtypes=["int64"]),
    Record("meshgrid", grids),
]
