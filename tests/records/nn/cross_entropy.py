from harness import FLOATS, TAIL, Record, args, refused


def with_indices(make, **options):
    def classes(*shape, high=2):
        return make(*shape, low=0, high=high, dtype="int64")

    yield args(make(5, TAIL), classes(5, high=TAIL - 1), **options)
    if make.dtype not in ("float32", "float64"):
        return
    weight = make(3, low=0.5, high=2, grad=False)
    for reduction in ("none", "mean", "sum"):
        yield args(make(9, 3), classes(9), weight, ignore_index=1, reduction=reduction, **options)
    yield refused(make(9, 3), classes(9), reduction="most", **options)
    yield args(make(2, 3, 4, 5, layout="gapped"), classes(2, 4, 5), weight, **options)
    yield args(make(3), classes(), reduction="none", **options)
    yield args(make(0, 3), classes(0), **options)
    yield args(make(2, 3), make.of([-100, -100], "int64"), reduction="sum", **options)
    yield args(make(9, 3), classes(9), size_average=False, **options)
    yield args(make(9, 3), classes(9), reduce=False, **options)
    yield from (refused(make(2, 3), make.of([0, outside], "int64"), **options) for outside in (3, -1, 2**40))
    yield from (
        refused(make(2, 3), target, **options) for target in (classes(3), classes(2, 1), make(2, dtype="int32"))
    )
    yield refused(make(2, 4), classes(2), weight, **options)


def cross_entropy(make):
    yield from with_indices(make)
    if make.dtype in ("float32", "float64"):
        yield from with_indices(make, label_smoothing=0.2)
        yield args(make(2, 3, 4), make(2, 3, 4, low=0, high=1), make(3), label_smoothing=0.1)
        yield args(make(3), make(3, low=0, high=1), reduction="none")
        yield refused(make(2, 3), make(2, 3), ignore_index=1)


def linear_cross_entropy(make):
    def small(*shape):
        return make(*shape, low=-1, high=1)

    classes = make(5, 2, low=0, high=2, dtype="int64")
    yield args(small(5, 11), small(3, 2, 11), classes, linear_bias=small(3, 2), ignore_index=1, reduction="none")
    yield args(small(11), small(3, 11), make(3, low=0, high=1), label_smoothing=0.1)
    yield refused(small(5, 11), small(3, 11), small(5, 3), ignore_index=-100)
    yield refused(small(5, 2, 11), small(3, 11), classes)


RECORDS = [
    Record("nn.functional.linear_cross_entropy", linear_cross_entropy, ["float32"], slack=4),
    Record("nn.functional.nll_loss", with_indices, ["int64", *FLOATS], slack=2),
    Record("nn.functional.cross_entropy", cross_entropy, ["int64", *FLOATS], slack=4),
]
