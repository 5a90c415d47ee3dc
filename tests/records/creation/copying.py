from harness import TAIL, Attribute, Record, args, refused, unary


def formats(make, preserves=True):
    yield from unary()(make)
    yield args(make(2, 3, layout="reversed"), memory_format=Attribute("preserve_format")).refused_if(not preserves)
    yield args(make(2, 3, 2, 2), memory_format=Attribute("channels_last"))
    yield refused(make(2, 3), memory_format=Attribute("channels_last"))


def conversions(make):
    yield from formats(make)
    yield from (args(make(TAIL), Attribute("float64")), args(make(3), make(dtype="int64")), args(make(3), copy=True))
    yield from (
        args(make(3), float),
        refused(make(3), "nowhere"),
        refused(make(3), dtype="float32"),
        refused(make(3), 0),
    )


def sources(make):
    yield from (args(make(3, 11, layout="gapped", grad=False), make(*shape)) for shape in [(), (11,), (3, 11)])
    yield refused(make(3, 11), make(2))
    yield from (args(make(TAIL, grad=False), make(TAIL, dtype="int16")), args(make(3, grad=False), 1))
    yield from (args(make(3), make(3)), args(make(0, 3, grad=False), make(3)))


def fills(make):
    yield from (args(each, 3) for each in make.varied())
    yield from (args(make(3, grad=False), value) for value in (make(), 2.5, 1e39))
    yield from (refused(make(3), value) for value in (make(1), None))


RECORDS = [
    Record("clone", formats),
    Record("Tensor.contiguous", lambda make: formats(make, preserves=False)),
    Record("Tensor.to", conversions),
    Record("Tensor.cpu", lambda make: [args(make(3))], observe=lambda result: result.clone()),
    Record("detach", unary(), no_gradient="it cuts the graph"),
    Record("Tensor.copy_", sources),
    Record("fill_", fills),
    Record("fill", lambda make: [args(each, 3) for each in make.varied()]),
    Record("zero_", unary()),
    Record("Tensor.cuda", lambda make: [refused(make(2), "cpu")], answered=False),
]
