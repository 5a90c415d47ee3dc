from harness import TAIL, Record, args, refused

from records.shape.views import EMPTY, MATRIX, SCALAR, VECTOR, any_rank, both, on_block, on_edges

REPETITIONS = both(on_block(((2, 1, 2),), ((2, 1, 0, 1),), refused=[((1, -1, 1),)]), on_edges((2, 3)))
ROTATIONS = both(
    on_block((), (2,), (-1, (2, 0)), (4,), refused=[(1, (0, 0)), (1, (0, 3)), (1, (0,))]),
    on_edges(refused=[SCALAR, VECTOR]),
)
ROLLS = both(
    on_block((5,), (-1, 2), ((1, 7), (0, 1)), refused=[((1, 2), 0), (1, 3), ((), ())]), on_edges(1, 0, refused=[SCALAR])
)


def flips(make):
    yield from both(on_block(((0, 2),), ((),), refused=[((0, 0),), ((3,),)]), on_edges((0,)))(make)
    yield from (args(make(TAIL), [0]), args(make(3, 4, layout="reversed"), dims=(-1,)))


def interleavings(make):
    yield from both(on_block((2,), (3, 1), (0, -1), refused=[(-1,), (2, 3)]), on_edges(2))(make)
    for counts in ([2, 0, 3], [0, 0, 0], [2], 2):
        yield args(make(2, 3), make.of(counts, "int64"), 1)
    yield from (refused(make(2, 3), make.of(counts, "int64"), 1) for counts in ([1, 2], [1, -1, 1]))
    yield from (args(make(3), 2, output_size=6), refused(make(3), 2, output_size=5))
    yield args(make(4, low=0, high=3, grad=False))


def products(make):
    return [args(make(2), make(3), make(2)), args(make(3)), args(make(0), make(2)), refused(make(2), make())]


def images(make):
    yield from (args(make(*shape), 2) for shape in [(2, 8, 2, 4), (4, 4, 2), (2, 2, 4, 2, 2)])
    yield from (refused(make(*shape), 2) for shape in [(4, 4), (1, 3, 3, 3)])
    yield refused(make(1, 4, 2, 2), -1)
    yield args(make(2, 8, 2, 4, layout="channels_last"), 2)


FEW = ["bool", "int16", "bfloat16", "float32"]  # for the ops that are composed of others here

RECORDS = [
    Record("flip", flips),
    Record("fliplr", any_rank(refused=[SCALAR, VECTOR]), FEW),
    Record("flipud", any_rank(refused=[SCALAR]), FEW),
    Record("Tensor.__reversed__", any_rank(), FEW),
    Record("rot90", ROTATIONS, FEW),
    Record("roll", ROLLS, FEW),
    Record(
        "Tensor.repeat", both(REPETITIONS, on_block(refused=[((2,),)]), on_edges((), refused=[EMPTY, VECTOR, MATRIX]))
    ),
    Record("tile", both(REPETITIONS, on_block(((2,),)), on_edges(())), FEW),
    Record("repeat_interleave", interleavings, [*FEW, "int32", "int64"]),
    Record("cartesian_prod", products, FEW),
    *(Record(name, images, FEW) for name in ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")),
]
