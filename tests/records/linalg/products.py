from harness import Record, args, refused

from records.linalg.matmul import added, shaped

SOME = ["bool", "int32", "float32", "float64"]


def contractions(make):
    yield from (args(make(2, 3, 4), make(3, 4, 5), dims) for dims in (2, 0, ([2, 1], [1, 0])))
    yield from (refused(make(2, 3, 4), make(3, 4, 5), dims) for dims in (1, 4, ([1], [0, 1])))
    yield args(make(2, 1), make(3, 4), 1)


def crosses(make):
    yield from shaped(([3], [3]), ([3, 3], [3, 3]), ([1, 3], [4, 3]), refused=[([3], [2, 3]), ([2, 2], [2, 2])])(make)
    yield args(make(3, 2, layout="reversed"), make(3, 2), dim=0)


def chains(make):
    for shapes in ([[3], [3, 4], [4]], [[5, 2], [2, 6], [6, 1], [1, 4]]):
        yield args([make(*shape, low=-2, high=2) for shape in shapes])
    for shapes in ([[2, 3]], [[3], [3], [3]], [[2, 3], [2, 3]]):
        yield refused([make(*shape) for shape in shapes])


def powers(make):
    yield from (args(make(2, 3, 3, low=-1, high=1), n) for n in (0, 1, 2, 5))
    yield from (args(make.of([[2, 1], [1, 3]]), n) for n in (-1, -3))
    yield refused(make(2, 3), 2)


RECORDS = [
    Record(
        "chain_matmul",
        lambda make: [args(make(2, 3), make(3, 4), make(4, 2)), args(make(2, 2)), refused(make(2), make(2, 2))],
        ["int64", "float64"],
    ),
    Record("linalg.diagonal", lambda make: [args(make(2, 3, 4)), args(make(2, 3, 4), offset=1, dim1=0)]),
    Record("tensordot", contractions, SOME, slack=4),
    Record("inner", shaped(([2, 3], [4, 5, 3]), ([], [3]), refused=[([2, 1], [3])]), SOME, slack=4),
    Record("linalg.vecdot", shaped(([3], [3]), ([2, 1], [3]), refused=[([2], [3])]), SOME, slack=4),
    Record("outer", shaped(([3], [4]), ([0], [4]), refused=[([2, 2], [4])]), SOME),
    Record("addr", added([3, 4], [3], [4]), SOME, slack=4),
    Record("kron", shaped(([2, 3], [3, 2]), ([2], [2, 1, 3]), ([], []), ([0], [2])), SOME),
    Record("cross", crosses, SOME),
    Record("linalg.cross", crosses, SOME),
    Record(
        "bilinear",
        shaped(([2, 3], [2, 4], [5, 3, 4], [5]), ([3], [4], [5, 3, 4]), refused=[([2, 3], [1, 4], [5, 3, 4])]),
        SOME,
        slack=40,
    ),
    Record("linalg.multi_dot", chains, SOME, slack=4),
    Record("matrix_power", powers, SOME, slack=4),
]
