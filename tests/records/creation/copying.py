from harness import TAIL, Attribute, Record, args, unary


def formats(make):
    yield from unary()(make)
    yield args(make(2, 3, layout="reversed"), memory_format=Attribute("preserve_format"))
    yield from (args(make(*shape), memory_format=Attribute("channels_last")) for shape in [(2, 3, 2, 2), (2, 3)])


def conversions(make):
    yield from formats(make)
    yield from (args(make(TAIL), Attribute("float64")), args(make(3), make(dtype="int64")), args(make(3), copy=True))
    yield from (args(make(3), float), args(make(3), "nowhere"), args(make(3), dtype="float32"), args(make(3), 0))


def sources(make):
    yield from (args(make(3, 11, layout="gapped", grad=False), make(*shape)) for shape in [(), (11,), (3, 11), (2,)])
    yield from (args(make(TAIL, grad=False), make(TAIL, dtype="int16")), args(make(3, grad=False), 1))
    yield from (args(make(3), make(3)), args(make(0, 3, grad=False), make(3)))


def fills(make):
    yield from (args(each, 3) for each in make.varied())
    yield from (args(make(3, grad=False), value) for value in (make(), make(1), 2.5, 1e39, None))


RECORDS = [
    Record("clone", formats),
    Record("Tensor.contiguous", formats),
    Record("Tensor.to", conversions),
    Record("Tensor.cpu", lambda make: [args(make(3))], observe=lambda result: result.clone()),
    Record("detach", unary()),
    Record("Tensor.copy_", sources),
    Record("fill_", fills),
    Record("fill", lambda make: [args(each, 3) for each in make.varied()]),
    Record("zero_", unary()),
    Record("Tensor.cuda", lambda make: [args(make(2), "cpu")], answered=False),
]
