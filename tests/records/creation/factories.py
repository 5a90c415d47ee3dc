from harness import TAIL, Attribute, Record, args, refused

SIZES = [(), (0, 3), (TAIL,)]
VALUES = [3, -1, 2.5, True, 300, 1e39, float("nan")]


def sized(make, *rest):
    yield from (args(size, *rest, dtype=Attribute(make.dtype), device="") for size in SIZES)
    yield refused((2, -1), *rest, dtype=Attribute(make.dtype), device="")


def filled(make):
    yield from (args((3,), value, dtype=Attribute(make.dtype), device="") for value in VALUES)
    yield from (*sized(make, 1), args((2,), make(grad=False)), args((2,), 7), refused((3,), "3"))


def like(make, *rest):
    yield from (args(each, *rest) for each in make.varied())
    yield args(make(2, 3, layout="reversed"), *rest, dtype=Attribute("int16"))
    yield args(make(2, 3, 2, 2), *rest, memory_format=Attribute("channels_last"), requires_grad=True)


def from_tensor(make, *rest):
    yield from (args(make(2), size, *rest) for size in SIZES)
    yield from (args(make(), (2,), *rest, dtype=Attribute("int16")), refused(make(2), (2, -1), *rest))


def strided(make, *first):
    yield from (args(*first, (2, 3), stride, dtype=Attribute(make.dtype)) for stride in [(1, 2), (8, 2)])
    yield from (refused(*first, (2, 3), stride, dtype=Attribute(make.dtype)) for stride in [(1,), (-1, 1)])


def described(tensor):
    return tensor.shape, tensor.dtype, tensor.stride(), tensor.requires_grad


UNREAD = "the values of its tensor are not read"
RECORDS = [
    Record("empty", sized, observe=described),
    Record("empty_like", like, observe=described),
    Record("Tensor.new_empty", from_tensor, observe=described),
    Record("empty_strided", strided, observe=described),
    Record("Tensor.new_empty_strided", lambda make: strided(make, make()), observe=described),
    *(Record(name, sized) for name in ("zeros", "ones")),
    *(Record(name, like, no_gradient=UNREAD) for name in ("zeros_like", "ones_like")),
    *(Record(path, from_tensor, no_gradient=UNREAD) for path in ("Tensor.new_zeros", "Tensor.new_ones")),
    Record("full", filled, no_gradient="it reads a tensor as a number"),
    Record("full_like", lambda make: like(make, 2.5), no_gradient=UNREAD),
    Record("Tensor.new_full", lambda make: from_tensor(make, 2.5), no_gradient=UNREAD),
    Record("scalar_tensor", lambda make: [args(2), args(2.5, dtype=Attribute(make.dtype), device=""), refused(None)]),
]
