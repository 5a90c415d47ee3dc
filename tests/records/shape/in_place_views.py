from harness import Attribute, Record, args, refused, unary

from records.shape.striding import strided
from records.shape.views import (
    SQUEEZES,
    TRANSPOSITIONS,
    UNSQUEEZES,
    on_edges,
)


def settings(make):
    yield from (args(make(2, grad=False), *source) for source in [(), (make(2, 3, layout="reversed", grad=False),)])
    for place in [(1, (2, 2), (1, 2)), (2, (3,), (1,))]:
        yield args(make(2, grad=False), make(6, grad=False), *place)
    yield refused(make(2), make(6), -1, (2,), (1,))
    yield args(make(2, grad=False), make(2, dtype="int16"))


def resizings(make):
    yield from (args(make(2, 3), *size) for size in [(2, 3), (3, 2), ((2,),), ((),), (0,)])
    yield refused(make(2, 3), -1)
    yield args(make(24), (2, 3, 2, 2), memory_format=Attribute("channels_last"))


UNRESIZABLE = "a tensor that requires grad cannot be resized"
RECORDS = [
    Record("Tensor.squeeze_", SQUEEZES),
    Record("Tensor.unsqueeze_", UNSQUEEZES),
    Record("Tensor.t_", on_edges()),
    *(Record(path, TRANSPOSITIONS) for path in ("Tensor.transpose_", "Tensor.swapaxes_")),
    Record("as_strided_", strided),
    Record("detach_", unary(), no_gradient="it cuts the graph"),
    Record("Tensor.set_", settings, no_gradient="PyTorch has no derivative of it"),
    Record("Tensor.resize_", resizings, no_gradient=UNRESIZABLE),
    Record(
        "resize_as_",
        lambda make: [args(make(2, 3), make(*shape, grad=False)) for shape in [(3, 2), (4,), ()]],
        no_gradient=UNRESIZABLE,
    ),
]
