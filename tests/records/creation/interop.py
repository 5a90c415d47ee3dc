import numpy as np
from harness import Attribute, Record, args, unary

from records.shape.views import on_edges


def arrays(make):
    if make.dtype == "bfloat16":
        return []
    array = np.arange(24).reshape(2, 3, 4).astype(make.dtype)
    return map(args, [array, array.T, array[:, ::2, 1:], array[:0], array[1, 1, 1, ...]])


def buffers(make):
    parts = [{}, {"offset": 1, "count": 2}, {"offset": 8}, {"offset": 23}, {"count": 25}, {"count": 0}, {"offset": -1}]
    return [args(bytearray([0, 1, 1] * 8), dtype=Attribute(make.dtype), **part) for part in parts]


RECORDS = [
    *(Record(f"Tensor.{name}", on_edges()) for name in ("numpy", "__array__")),
    Record("from_numpy", lambda make: [*arrays(make), args([1]), args(np.ones(2)[::-1]), args(np.array(["a"]))]),
    Record("from_dlpack", arrays),
    Record("frombuffer", buffers),
    Record(
        "Tensor.__dlpack__",
        unary(grad=False),
        ["bool", "int16", "float32"],
        observe=lambda capsule: type(capsule).__name__,
    ),
    Record("Tensor.__dlpack_device__", unary(), observe=lambda device: list(map(int, device))),
    Record("Tensor.__array_wrap__", lambda make: [args(make(), np.ones(2)), args(make(), np.ones(2, bool))]),
]
