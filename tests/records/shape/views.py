from harness import Attribute, Record, args, refused

SCALAR, EMPTY, VECTOR, MATRIX = EDGES = [(), (0, 3), (1,), (3, 2)]


def on_block(*calls, refused=()):
    """Samples that pass each tuple of arguments after a (2, 3, 4) tensor, contiguous and not."""
    return lambda make: [
        args(make(2, 3, 4, layout=layout), *call).refused_if(call in refused)
        for call in (*calls, *refused)
        for layout in ("contiguous", "gapped")
    ]


def on_edges(*call, refused=()):
    """The same arguments after a 0-dim tensor, an empty one, a vector and a matrix. `refused` lists shapes."""
    return lambda make: [args(make(*shape), *call).refused_if(shape in refused) for shape in EDGES]


def both(*sources):
    return lambda make: [sample for source in sources for sample in source(make)]


def any_rank(refused=()):
    return both(on_edges(refused=refused), on_block(()))


def reshapes(make):
    yield from on_block((6, 4), refused=[(5, -1), (-1, -1), (4.0, 6)])(make)
    for size in [(4, -1), [24], (2, 1, 12, 1)]:
        yield from (args(make(2, 3, 4), size), refused(make(2, 3, 4, layout="gapped"), size))
    yield from on_edges(-1)(make)
    yield from on_edges((), refused=[EMPTY, MATRIX])(make)
    yield from on_edges(3, 0, refused=[SCALAR, VECTOR, MATRIX])(make)
    yield refused(make(2, 3, 4, layout="reversed"), 6, 4)


def reinterpretations(make):
    for name in ("uint8", "int32", "int64"):
        yield from (args(make(*shape), Attribute(name)) for shape in [(), (2, 8), (2, 3)])
        yield args(make(8, 8, layout="reversed"), dtype=Attribute(name))


EXPANSIONS = both(
    on_edges((3, -1), refused=[SCALAR, EMPTY]),
    on_edges((2, 3, 2), refused=[EMPTY]),
    on_edges((1, 0, 3), refused=[MATRIX]),
    on_edges((-2,), refused=EDGES),
)
PERMUTATIONS = both(
    on_block(((2, 0, 1),), ((-1, 1, 0),), refused=[((0, 0, 1),), ((0, 1),), ((0, 1, 3),)]),
    on_edges((), refused=[EMPTY, VECTOR, MATRIX]),
)
TRANSPOSITIONS = both(on_block((0, 2), (-1, 1), (1, 1), refused=[(0, 3)]), on_edges(0, -1))
SQUEEZES = both(
    on_edges(),
    on_edges(0),
    lambda make: [args(make(1, 2, 1), dim) for dim in (1, (0, 2))],
    lambda make: [refused(make(1, 2, 1), dim) for dim in ((0, 0), 3)],
)
UNSQUEEZES = both(on_block((0,), (-1,), (2,), refused=[(4,)]), on_edges(0))
NARROWINGS = both(
    on_block((1, 1, 2), (-1, -3, 2), (0, 2, 0), refused=[(1, 2, 2), (1, 4, 0), (1, 0, -1)]),
    on_edges(0, 0, 0, refused=[SCALAR]),
)
SELECTIONS = both(on_block((1, 2), (-1, -4), refused=[(0, 2), (3, 0)]), on_edges(0, 0, refused=[SCALAR, EMPTY]))

RECORDS = [
    Record("Tensor.view", both(reshapes, reinterpretations)),
    Record(
        "reshape",
        both(
            on_block(((6, 4),), ((-1,),), refused=[((5, -1),)]), on_edges((-1,)), on_edges((), refused=[EMPTY, MATRIX])
        ),
    ),
    Record("flatten", both(on_block((), (1,), (0, 1), (1, 1), refused=[(2, 1), (3,)]), on_edges())),
    Record("unsqueeze", UNSQUEEZES),
    Record("squeeze", SQUEEZES),
    Record("permute", PERMUTATIONS),
    Record("transpose", TRANSPOSITIONS),
    Record("t", both(on_edges(), on_block(refused=[()]))),
    Record("Tensor.expand", EXPANSIONS),
    Record("narrow", NARROWINGS),
    Record("select", SELECTIONS),
]
