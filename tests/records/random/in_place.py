import math

from harness import TAIL, Input, Record, all_refused, args


class Seeded(Input):
    """A generator, which each library seeds for itself."""

    def __init__(self):
        super().__init__(None, "generator", grad=False)

    def build(self, library, device):
        return library.Generator().manual_seed(7)


def drawn(*positional, **keywords):
    return args(*positional, generator=Seeded(), **keywords)


def fills(*settings, refused=()):
    """The default arguments on targets of every kind, and then each of `settings` and `refused`."""

    def samples(make):
        yield from (drawn(make(size, grad=False)) for size in (5, TAIL))
        if make.dtype in ("float32", "float64"):
            yield from map(drawn, make.varied(grad=False))
            yield drawn(make(4, 8, grad=False))
            yield drawn(make(3, 7, layout="reversed", grad=False))
            yield drawn(make(3))
        yield from (drawn(make(TAIL, grad=False), *setting) for setting in settings)
        yield from all_refused(drawn(make(TAIL), *setting) for setting in refused)

    return samples


def coin_flips(make):
    yield from fills([0.2], [1], refused=[[1.5]])(make)
    for dtype in ("float32", "float64"):
        yield drawn(make(3, 7, layout="reversed", grad=False), make(7, low=0, high=1, dtype=dtype, grad=False))
    yield from all_refused([drawn(make(TAIL), make(TAIL, dtype="float32"))])


def trials(make):
    yield from (drawn(make(size, grad=False), p) for size, p in [(5, 0.1), (TAIL, 0.6)])
    yield drawn(make(3), 0.5)
    yield from all_refused(drawn(make(3), p) for p in (0, 1))


def integers(make):
    yield from fills([2], [1, 100], [0, None], refused=[[3, 3]])(make)
    if make.dtype in ("uint8", "int32", "int64", "float64"):
        yield from fills([-5, 5], [2**28 - 1], [2**28], [2**40])(make)
    if make.dtype == "int64":
        yield from fills([-(2**63), None], [-(2**63), 2**63 - 1], [-5, None])(make)


RECORDS = [
    Record("Tensor.uniform_", fills([-0.3, 7], [2, 2], refused=[[2, 1], [0, math.inf]])),
    Record("Tensor.normal_", fills([3, 0.02], [1, 0], refused=[[0, -1]])),
    Record("Tensor.exponential_", fills([2.5], refused=[[0]])),
    Record("Tensor.cauchy_", fills([1, 0.5], refused=[[0, 0]])),
    Record("Tensor.log_normal_", fills([0.5, 0.1], refused=[[0, 0]])),
    Record("Tensor.geometric_", trials),
    Record("Tensor.bernoulli_", coin_flips),
    Record("Tensor.random_", integers),
]
