import numpy as np
from harness import Attribute, Record, args, refused

TENSOR = Attribute("Tensor")


def constructions(first):
    def samples(make):
        given = [(), (0,), (2, 0), ([1, 0],), (((1,), (0,)),), (np.ones(2),), (make(3),)]
        yield from (args(first(make), *each) for each in given)
        yield from (refused(first(make), size) for size in (2.5, -1))

    return samples


RECORDS = [
    Record("Tensor.__new__", constructions(lambda make: TENSOR)),
    Record("Tensor.new", constructions(lambda make: make())),
    Record("Tensor.as_subclass", lambda make: [args(make(3), TENSOR)]),
    Record("Tensor._make_subclass", lambda make: [args(TENSOR, make(3)), args(TENSOR, make(3), True)]),
]
