from harness import Attribute, Record, args, unary

from records.shape.views import SCALAR, VECTOR, both, on_edges

FUNCTIONS = ["numel", "is_floating_point", "is_complex", "is_signed", "is_inference", "get_device"]
MEMBERS = ["dim", "nelement", "nbytes", "itemsize", "storage_offset", "element_size", "layout", "is_sparse"]
MEMBERS += ["is_cuda", "is_mps", "is_xpu", "is_meta", "to_dense"]


def layouts(make):
    for layout in ("contiguous", "channels_last", "reversed"):
        yield args(make(2, 3, 2, 2, layout=layout))
        yield args(make(2, 3, 2, 2, layout=layout), memory_format=Attribute("channels_last"))
    yield from unary()(make)


DIMS = both(on_edges(), on_edges(-1, refused=[SCALAR]), on_edges(1, refused=[SCALAR, VECTOR]))
RECORDS = [
    *(Record(path, unary()) for path in [*FUNCTIONS, *(f"Tensor.{name}" for name in MEMBERS)]),
    Record("Tensor.__len__", on_edges(refused=[SCALAR])),
    *(Record(path, DIMS) for path in ("Tensor.size", "Tensor.stride")),
    Record("Tensor.is_contiguous", layouts),
    Record("Tensor.is_cpu", unary(), observe=type),
    Record("is_same_size", lambda make: [args(make(2, 3), make(*shape)) for shape in [(2, 3), (3, 2)]]),
    Record("is_tensor", lambda make: [args(make()), args([1])]),
]
