from harness import Attribute, Record, args


def on_block(*calls):
    """Samples that pass each tuple of arguments after a (2, 3, 4) tensor, contiguous and not."""
    return lambda make: [
        args(make(2, 3, 4, layout=layout), *call) for call in calls for layout in ("contiguous", "gapped")
    ]


def on_edges(*call):
    """The same arguments after a 0-dim tensor, an empty one, a vector and a matrix."""
    return lambda make: [args(make(*shape), *call) for shape in [(), (0, 3), (1,), (3, 2)]]


def both(*sources):
    return lambda make: [sample for source in sources for sample in source(make)]


def reshapes(make):
    yield from on_block((6, 4), ((4, -1),), ([24],), (5, -1), (-1, -1), (2, 1, 12, 1), (6.0, 4))(make)
    yield from both(on_edges(-1), on_edges(()), on_edges(3, 0))(make)
    yield args(make(2, 3, 4, layout="reversed"), 6, 4)


def reinterpretations(make):
    for name in ("uint8", "int32", "int64"):
        yield from (args(make(*shape), Attribute(name)) for shape in [(), (2, 8), (2, 3)])
        yield args(make(8, 8, layout="reversed"), dtype=Attribute(name))


EXPANSIONS = both(on_edges((3, -1)), on_edges((2, 3, 2)), on_edges((1, 0, 3)), on_edges((-2,)))
PERMUTATIONS = both(on_block(((2, 0, 1),), ((-1, 1, 0),), ((0, 0, 1),), ((0, 1),), ((0, 1, 3),)), on_edges(()))
TRANSPOSITIONS = both(on_block((0, 2), (-1, 1), (1, 1), (0, 3)), on_edges(0, -1))
SQUEEZES = both(on_edges(), on_edges(0), lambda make: [args(make(1, 2, 1), dim) for dim in (1, (0, 2), (0, 0), 3)])
UNSQUEEZES = both(on_block((0,), (-1,), (2,), (4,)), on_edges(0))
NARROWINGS = both(on_block((1, 1, 2), (-1, -3, 2), (0, 2, 0), (1, 2, 2), (1, 4, 0), (1, 0, -1)), on_edges(0, 0, 0))
SELECTIONS = both(on_block((1, 2), (-1, -4), (0, 2), (3, 0)), on_edges(0, 0))

RECORDS = [
    Record("Tensor.view", both(reshapes, reinterpretations)),
    Record("reshape", both(on_block(((6, 4),), ((-1,),), ((5, -1),)), on_edges((-1,)), on_edges(()))),
    Record("flatten", both(on_block((), (1,), (0, 1), (1, 1), (2, 1), (3,)), on_edges())),
    Record("unsqueeze", UNSQUEEZES),
    Record("squeeze", SQUEEZES),
    Record("permute", PERMUTATIONS),
    Record("transpose", TRANSPOSITIONS),
    Record("t", both(on_edges(), on_block(()))),
    Record("Tensor.expand", EXPANSIONS),
    Record("narrow", NARROWINGS),
    Record("select", SELECTIONS),
]
