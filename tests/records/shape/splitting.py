from harness import Record, args

from records.shape.views import both, on_block, on_edges

SPLITS = both(on_block((3, 2), (1,), (9, -1), (0,), (-1,), (1, 3)), on_edges(2), on_edges(0))
BY_LENGTHS = both(on_block(([1, 0, 3], 2), ([2],), ([1, 2],), ([3, -1],)), on_edges([0, 0]))
UNBINDINGS = both(on_block((), (-1,), (3,)), on_edges())
CUTS = both(on_block((2,), (3,), (0,), ([1, 3],), ([-1, 1, 9],)), on_edges(1))


def cuts_in_tensors(make):
    return [args(make(5), make.of(cuts, dtype)) for cuts in (2, [1, 4], [[1]]) for dtype in ("int64", "int32")]


RECORDS = [
    Record("split", both(SPLITS, BY_LENGTHS)),
    Record("split_with_sizes", BY_LENGTHS),
    Record("chunk", SPLITS),
    Record("unbind", UNBINDINGS),
    Record("Tensor.__iter__", on_edges(), observe=list),
    Record("tensor_split", both(CUTS, on_block((3, -1)), cuts_in_tensors)),
    *(Record(name, CUTS) for name in ("hsplit", "vsplit", "dsplit")),
]
