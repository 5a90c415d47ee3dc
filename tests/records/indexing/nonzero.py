from harness import TAIL, Record, args, refused


def sparse(make, *shape, **options):
    values = make(*shape, **options)
    values.values = values.values * make(*shape, dtype="bool").values
    return values


def places(**keywords):
    def samples(make):
        for shape in [(), (0, 3), (TAIL,), (2, 3, 4)]:
            yield args(sparse(make, *shape, layout="gapped" if len(shape) > 1 else "contiguous"), **keywords)

    return samples


def masked_select(make):
    yield args(make(3, 11, layout="gapped"), make(11, dtype="bool"))
    yield args(make(), make(2, 5, dtype="bool"))
    yield args(make(0), make(dtype="bool"))
    yield refused(make(3), make(3, dtype="uint8"))


def masked_scatter(make, in_place=False):
    yield args(make(3, 11), make(11, dtype="bool"), make(5, 7))
    yield args(make(11), make(3, 11, dtype="bool"), make(33)).refused_if(in_place)
    yield args(make(), make.of(True, "bool"), make(2))
    yield refused(make(3), make.of([1, 1, 1], "bool"), make(2))


def unravel_index(make):
    yield args(make(2, 5, low=0, high=23), (2, 3, 4))
    yield args(make(), 7)
    yield refused(make(2), (2, -1))


def combinations(make):
    yield from (args(make(4), r) for r in (0, 1, 3, 5))
    yield refused(make(4), -1)
    yield args(make(3), 3, with_replacement=True)
    yield refused(make(2, 2))


RECORDS = [
    Record("nonzero", lambda make: [*places()(make), *places(as_tuple=True)(make)]),
    Record("argwhere", places()),
    Record("nonzero_static", places(size=14, fill_value=-7)),
    Record("masked_select", masked_select),
    Record("masked_scatter", masked_scatter),
    Record("Tensor.masked_scatter_", lambda make: masked_scatter(make, in_place=True)),
    Record("unravel_index", unravel_index, ["int16", "int64", "float32"], strides=False),
    Record("combinations", combinations),
]
