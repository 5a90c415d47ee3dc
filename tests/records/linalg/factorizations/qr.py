from harness import args, refused

from records.linalg.factorizations.matrices import Record, entries, general, having, rectangles


def reflections(make):
    for shape, count in [((2, 4, 3), 3), ((3, 3), 2), ((3, 2), 0), ((2, 3), 2), ((3, 2), 3)]:
        yield args(make.of(entries(make, *shape)), make.of(entries(make, *shape[:-2], count))).refused_if(
            not count <= shape[-1] <= shape[-2]
        )


def applied(make):
    for shape, other in [((2, 4, 3), (2, 4, 4)), ((2, 3), (2, 2))]:
        scales = entries(make, *shape[:-2], min(shape[-2:]))
        yield args(make.of(entries(make, *shape)), make.of(scales), make.of(entries(make, *other)))
    yield refused(make(3, 2), make(2), make(2, 2))


def modes(make):
    yield from rectangles(make)
    yield args(general(make, 2, 3), "complete")
    yield from (args(general(make, 2, 4, 3, grad=False), mode) for mode in ("complete", "r"))
    yield refused(make(2, 2), "raw")


RECORDS = [
    Record("linalg.qr", modes),
    Record("qr", lambda make: [*rectangles(make), args(general(make, 4, 2, grad=False), some=False)]),
    Record(
        "geqrf",
        lambda make: [args(general(make, *shape, grad=False)) for shape in [(2, 4, 3), (2, 5), (0, 2)]],
        no_gradient="PyTorch has none",
    ),
    Record("linalg.householder_product", reflections),
    Record("orgqr", reflections),
    Record("ormqr", having(applied, {}, {"left": False}, {"transpose": True}, {"left": False, "transpose": True})),
]
