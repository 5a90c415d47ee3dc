from harness import args, refused

from records.linalg.factorizations.matrices import Record, dominant, general, having, squares, swapped, systems


def triangular(make):
    return systems(make, dominant)


def either_side(make):
    return [*triangular(make), *systems(make, dominant, left=False)]


def solvable(make):
    yield from (*systems(make), *systems(make, left=False))
    yield args(general(make, 2, 3, 3), make(2, 3))
    yield args(general(make, 2, 3, 3), make(3))
    yield refused(general(make, 3, 3), make(3), left=False)


def inverses(make, raises=True):
    yield from squares(make)
    yield args(make.of([[[1, 0], [0, 1]], [[1, 2], [2, 4]]], grad=False)).refused_if(raises)


RECORDS = [
    Record(
        "linalg.solve_triangular",
        having(either_side, {"upper": True}, {"upper": False, "unitriangular": True}),
    ),
    Record("triangular_solve", swapped(having(triangular, {}, {"transpose": True, "unitriangular": True}))),
    Record("linalg.solve", solvable),
    Record("linalg.solve_ex", solvable),
    Record("linalg.inv", inverses),
    Record("linalg.inv_ex", lambda make: inverses(make, raises=False)),
    Record("inverse", inverses),
    Record(
        "linalg.tensorinv",
        lambda make: [
            args(make.of(general(make, 6, 6).values.reshape(2, 3, 6))),
            refused(make(2, 3), 1),
            refused(make(1), 0),
        ],
    ),
    Record(
        "linalg.tensorsolve",
        lambda make: [
            args(make.of(general(make, 6, 6).values.reshape(2, 3, 6)), make(2, 3)),
            args(make.of(general(make, 6, 6).values.reshape(6, 2, 3)), make(2, 3), dims=(0,)),
            refused(make(2, 3), make(2)),
        ],
    ),
]
