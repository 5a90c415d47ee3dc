from harness import Record, args, refused

from records.shape.views import EDGES, MATRIX, SCALAR, VECTOR, both, on_block, on_edges

SPLITS = both(on_block((3, 2), (1,), (9, -1), refused=[(0,), (-1,), (1, 3)]), on_edges(2, refused=[SCALAR]))
BY_SIZE = both(SPLITS, on_edges(0, refused=[SCALAR, VECTOR, MATRIX]))
BY_LENGTHS = both(
    on_block(([1, 0, 3], 2), ([2],), refused=[([1, 2],), ([3, -1],)]),
    on_edges([0, 0], refused=[SCALAR, VECTOR, MATRIX]),
)
UNBINDINGS = both(on_block((), (-1,), refused=[(3,)]), on_edges(refused=[SCALAR]))
CUTS = on_block(([1, 3],), ([-1, 1, 9],), refused=[(0,)])


def cuts_in_tensors(make):
    yield from (args(make(5), make.of(cuts, "int64")) for cuts in (2, [1, 4]))
    yield from (refused(make(5), make.of(cuts, "int32")) for cuts in (2, [1, 4], [[1]]))
    yield refused(make(5), make.of([[1]], "int64"))


RECORDS = [
    Record("split", both(BY_SIZE, BY_LENGTHS)),
    Record("split_with_sizes", BY_LENGTHS),
    Record("chunk", both(SPLITS, on_edges(0, refused=EDGES))),
    Record("unbind", UNBINDINGS),
    Record("Tensor.__iter__", on_edges(refused=[SCALAR]), observe=list),
    Record("tensor_split", both(CUTS, on_block((2,), (3,), (3, -1)), on_edges(1, refused=[SCALAR]), cuts_in_tensors)),
    Record("hsplit", both(CUTS, on_block((3,), refused=[(2,)]), on_edges(1, refused=[SCALAR]))),
    Record("vsplit", both(CUTS, on_block((2,), refused=[(3,)]), on_edges(1, refused=[SCALAR, VECTOR]))),
    Record("dsplit", both(CUTS, on_block((2,), refused=[(3,)]), on_edges(1, refused=EDGES))),
]
