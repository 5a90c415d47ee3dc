import numpy as np
from harness import Attribute, Record, args, refused

DATA = [3, [], [[True, False]], [[1, 2.5], (3, 4)], range(5), [300], [-1], np.arange(6.0).reshape(2, 3).T]


def data(make, *first):
    for each in [*DATA, make(2, 3, layout="reversed", low=0)]:
        yield args(*first, each)
        yield args(*first, each, dtype=Attribute(make.dtype))


def sharing(make):
    yield from data(make)
    yield from (args(make(3), copy=True), args(make(3), copy=False), args([1], copy=True), refused([1], copy=False))
    yield from (args(make(3), dtype=Attribute("int16"), copy=False), args(bytearray(8), dtype=Attribute(make.dtype)))


RECORDS = [
    Record("tensor", data, no_gradient="its copy is detached"),
    Record("as_tensor", data),
    Record("asarray", sharing),
    Record("Tensor.new_tensor", lambda make: data(make, make()), no_gradient="its copy is detached"),
]
