from harness import Record, args, unary

from records.shape import diagonals, splitting, striding, views
from records.shape.rearranging import FEW
from records.shape.views import SCALAR, both, on_block, on_edges

SAMPLES = {
    "alias": unary(),
    "as_strided": striding.strided,
    "diagonal": diagonals.DIAGONALS,
    "expand": views.EXPANSIONS,
    "narrow": on_block((1, 1, 2), (-1, -3, 2), (0, 2, 0), refused=[(1, 2, 2), (1, 9, 0), (3, 0, 0), (-4, 0, 0)]),
    "permute": views.PERMUTATIONS,
    "select": views.SELECTIONS,
    "slice": both(
        on_block((), (2, 1, None, 2), (-1, -9, -1), refused=[(0, 0, 1, 0)]), on_edges(0, 1, refused=[SCALAR])
    ),
    "split": splitting.BY_SIZE,
    "split_with_sizes": splitting.BY_LENGTHS,
    "squeeze": views.SQUEEZES,
    "t": on_edges(),
    "transpose": views.TRANSPOSITIONS,
    "unbind": splitting.UNBINDINGS,
    "unfold": striding.UNFOLDINGS,
    "unsqueeze": views.UNSQUEEZES,
    "view": on_block(((6, 4),), refused=[((5,),)]),
}


def embeddings(*calls, refused):
    """Each call is the shape of the source, and the arguments after it."""

    def samples(make):
        for call in (*calls, *refused):
            shape, *rest = call
            yield args(make(3, 4), make(*shape), *rest).refused_if(call in refused)

    return samples


RECORDS = [
    *(Record(f"{name}_copy", samples, FEW) for name, samples in SAMPLES.items()),
    Record("detach_copy", lambda make: [args(make(3, grad=False))], FEW, no_gradient="PyTorch has no derivative of it"),
    Record("select_scatter", embeddings(((4,), 0, 1), ((3,), -1, -1), refused=[((1,), 0, 0), ((4,), 0, 3)])),
    Record(
        "slice_scatter", embeddings(((3, 4),), ((3, 2), 1, 1, None, 2), ((0, 4), 0, 5), refused=[((1, 4), 0, 0, 2)])
    ),
    Record("diagonal_scatter", embeddings(((3,),), ((2,), -1), ((2,), 1, 1, 0), refused=[((4,),)])),
]
