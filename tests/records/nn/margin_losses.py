from harness import TAIL, Record, args, refused


def signs(make, *shape):
    return make(*shape, low=-1, high=1, nonzero=True, dtype="int64")


def hinge_embedding(make):
    yield args(make(TAIL), signs(make, TAIL), 2.0, reduction="none")
    yield from (args(make(), signs(make)), args(make(0), signs(make, 0), reduction="sum"))


def margin_ranking(make):
    yield args(make(TAIL), make(TAIL), signs(make, TAIL), 2.0, reduction="none")
    yield from (args(make(), make(), signs(make)), refused(make(3), make(3), signs(make)))


def cosine_embedding(make):
    yield args(make(9, 11), make(9, 11), signs(make, 9), -0.1, reduction="none")
    yield from (args(make(11), make(11), signs(make)), refused(make(11), make(11), signs(make, 11)))


def triplet(make):
    for options in ({}, {"swap": True, "margin": 9.0, "reduction": "none"}):
        yield args(make(9, 11), make(9, 11), make(9, 11), **options)
    yield refused(make(9, 11), make(9, 11), make(9, 11), margin=0.0)
    yield refused(make(9, 11), make(11), make(9, 11))


def multi_margin(make):
    classes = make(9, low=0, high=4, dtype="int64")
    yield from (args(make(9, 5), classes), args(make(9, 5), classes, 2, 3.0, make(5, grad=False), reduction="none"))
    yield args(make(5), make.of(2, "int64"), reduction="none")
    yield from (refused(make(9, 2), classes), refused(make(8, 5), classes), refused(make(9, 5), classes, 3))


def multilabel_margin(make):
    yield args(make(3, 4), make.of([[3, 0, -1, 1], [-1, 0, 0, 0], [2, 2, 1, -1]], "int64"), reduction="none")
    yield args(make(2), make.of([1, -1], "int64"))
    yield from (refused(make(2), make.of(listed, "int64")) for listed in ([2, -1], [1]))


def record(name, samples, **options):
    return Record(f"nn.functional.{name}_loss", samples, ["int64", "float32"], slack=4, **options)


RECORDS = [
    record("hinge_embedding", hinge_embedding),
    record("margin_ranking", margin_ranking),
    record("cosine_embedding", cosine_embedding),
    record("triplet_margin", triplet),
    record("triplet_margin_with_distance", triplet),
    record("multi_margin", multi_margin, no_second_derivative="PyTorch has none"),
    record("multilabel_margin", multilabel_margin, no_second_derivative="PyTorch has none"),
]
