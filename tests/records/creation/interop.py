import numpy as np
from harness import Attribute, Record, args, refused

from records.shape.views import on_edges


def arrays(make):
    if make.dtype == "bfloat16":
        return []
    array = np.arange(24).reshape(2, 3, 4).astype(make.dtype)
    return map(args, [array, array.T, array[:, ::2, 1:], array[:0], array[1, 1, 1, ...]])


def buffers(make):
    for part in ({}, {"offset": 1, "count": 2}, {"offset": 8}, {"offset": 23}):
        yield args(bytearray([0, 1, 1] * 8), dtype=Attribute(make.dtype), **part)
    for part in ({"count": 25}, {"count": 0}, {"offset": -1}):
        yield refused(bytearray(24), dtype=Attribute(make.dtype), **part)


RECORDS = [
    *(
        Record(f"Tensor.{name}", on_edges(), no_gradient="it refuses a tensor that requires grad")
        for name in ("numpy", "__array__")
    ),
    Record(
        "from_numpy", lambda make: [*arrays(make), refused([1]), refused(np.ones(2)[::-1]), refused(np.array(["a"]))]
    ),
    Record("frombuffer", buffers),
    Record(
        "Tensor.__array_wrap__",
        lambda make: [args(make(), np.ones(2)), args(make(), np.ones(2, bool))],
        no_gradient="it wraps the array",
    ),
]
