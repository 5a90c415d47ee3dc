from dataclasses import replace

from harness import args, refused

from records.linalg.factorizations.matrices import Record, dominant, general, having, rectangles, systems


def factorable(make, raises=False):
    yield from rectangles(make)
    yield args(make.of([[1, 2], [2, 4]], grad=False)).refused_if(raises)
    yield refused(general(make, 2, 2), pivot=False)


def pivots(make, shape):
    *batch, rows, columns = shape
    return make.of(make.rng.integers(1, max(rows, 1) + 1, (*batch, min(rows, columns))), "int32")


def factored(make, sides=(True, False)):
    for each in (each for left in sides for each in systems(make, dominant, left)):
        LU, B = each.args
        yield replace(each, args=(LU, pivots(make, LU.values.shape), B))
    yield refused(dominant(make, 2, 2), make.of([3, 1], "int32"), make(2, 1))
    yield refused(dominant(make, 2, 2), make.of([1, 2], "int64"), make(2, 1))


def packed(make):
    for shape in [(2, 4, 3), (2, 5), (0, 3)]:
        yield args(make(*shape), pivots(make, shape))


RECORDS = [
    Record("linalg.lu", factorable),
    Record("linalg.lu_factor", lambda make: factorable(make, raises=True)),
    Record("linalg.lu_factor_ex", factorable),
    Record("lu", having(rectangles, {}, {"get_infos": True})),
    Record(
        "lu_unpack",
        lambda make: [
            *having(packed, {}, {"unpack_pivots": False})(make),
            refused(make(2, 2), make.of([0, 1], "int32")),
        ],
    ),
    Record("linalg.lu_solve", having(factored, {}, {"adjoint": True})),
    Record(
        "lu_solve", lambda make: [replace(each, args=(each.args[2], *each.args[:2])) for each in factored(make, [True])]
    ),
]
