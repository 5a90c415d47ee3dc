from harness import Record, args, refused

from records.shape.views import EMPTY, both, on_block, on_edges


def strided(make):
    for layout in [((2, 2), (1, 2)), ((3, 3), (1, 1), 2), ((2, 3), (0, 2), 1), ((), ()), ((0, 2), (5, 5), 99)]:
        yield args(make(3, 4), *layout)
    for layout in [((2,), (12,)), ((2,), (-1,), 3), ((2,), (1,), -1), ((2, 2), (1,)), ((2,), (1,), 11)]:
        yield refused(make(3, 4), *layout)


UNFOLDINGS = both(
    on_block((2, 2, 1), (1, 2, 2), (-1, 1, 3), (1, 0, 1), refused=[(0, 3, 1), (0, 1, 0)]),
    on_edges(0, 1, 1, refused=[EMPTY]),
)

RECORDS = [Record("as_strided", strided), Record("Tensor.unfold", UNFOLDINGS)]
