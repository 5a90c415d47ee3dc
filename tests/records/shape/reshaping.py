from harness import Record, args, refused

from records.shape.views import (
    EXPANSIONS,
    SCALAR,
    TRANSPOSITIONS,
    VECTOR,
    any_rank,
    both,
    on_block,
    on_edges,
)

UNFLATTENINGS = both(
    on_block((2, (2, 2)), (-2, (-1, 1)), refused=[(0, (3,)), (0, ()), (3, (1,))]),
    on_edges(0, (1, -1), refused=[SCALAR]),
)
MOVES = both(on_block((0, 2), ((0, -1), (1, 0)), refused=[((0, 0), (1, 2)), ((0,), (1, 2))]), on_edges(0, -1))


def reshaped_like(make, may_copy):
    yield args(make(2, 3), make(3, 2, grad=False))
    yield args(make(2, 3, layout="reversed"), make(3, 2, grad=False)).refused_if(not may_copy)
    yield from (refused(make(*shape), make(2, 3)) for shape in [(), (3,), (0,)])


def expanded_like(make):
    yield from (args(make(*shape), make(2, 3, grad=False)) for shape in [(), (3,)])
    yield from (refused(make(*shape), make(2, 3)) for shape in [(3, 2), (0,)])


def several(make, broadcasts=False):
    yield from any_rank()(make)
    yield args(make(), make(3), make(2, 3))
    yield args(make(2), make(3)).refused_if(broadcasts)
    yield args()


def grids(make):
    for indexing in ("ij", "xy", "other"):
        yield args(make(2), make(3, layout="gapped"), make(), indexing=indexing).refused_if(indexing == "other")
    yield from (args([make(0), make(2)]), refused(make(2, 2)), args(make(2), make(2, dtype="int16")), refused([]))


def shapes(make):
    return [args(), args((2, 1), 3, ()), args((0,), (1, 1)), refused((2,), (3,)), refused((-1,), (1,))]


RECORDS = [
    Record("Tensor.view_as", lambda make: reshaped_like(make, may_copy=False)),
    Record("Tensor.reshape_as", lambda make: reshaped_like(make, may_copy=True)),
    Record("Tensor.expand_as", expanded_like),
    Record("broadcast_to", EXPANSIONS),
    Record("ravel", any_rank()),
    Record("unflatten", UNFLATTENINGS),
    Record("movedim", MOVES),
    Record("swapaxes", TRANSPOSITIONS),
    Record("Tensor.T", any_rank()),
    Record("Tensor.H", both(on_edges(refused=[VECTOR]), on_block(refused=[()]))),
    *(Record(path, any_rank(refused=[VECTOR])) for path in ("Tensor.mT", "Tensor.mH", "adjoint")),
    *(Record(name, several) for name in ("atleast_1d", "atleast_2d", "atleast_3d")),
    Record("broadcast_tensors", lambda make: several(make, broadcasts=True)),
    Record("broadcast_shapes", shapes, dtypes=["int64"]),
    Record("meshgrid", grids),
]
