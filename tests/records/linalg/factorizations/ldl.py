from harness import args, refused

from records.linalg.factorizations.matrices import Record, dominant, general, having


def symmetric(make, raises=False):
    yield from (args(general(make, *shape, grad=False)) for shape in [(2, 3, 3), (5, 5), (0, 0)])
    yield refused(make(2, 3))
    yield args(make.of([[1, 2], [2, 4]], grad=False)).refused_if(raises)


def factored(make):
    for pivots in ([1, 3, 3], [-3, -3, 3], [1, 2, 4]):
        yield args(
            make.of(dominant(make, 3, 3).values, grad=False), make.of(pivots, "int32"), make(2, 3, 2, grad=False)
        ).refused_if(4 in pivots)


EITHER = {}, {"hermitian": True}
RECORDS = [
    Record(
        "linalg.ldl_factor", having(lambda make: symmetric(make, raises=True), *EITHER), no_gradient="PyTorch has none"
    ),
    Record("linalg.ldl_factor_ex", having(symmetric, *EITHER), no_gradient="PyTorch has none"),
    Record("linalg.ldl_solve", having(factored, *EITHER), no_gradient="PyTorch has none"),
]
