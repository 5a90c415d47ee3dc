from harness import TAIL, Record, all_refused

from records.random.in_place import drawn

WIDE = ["float32", "float64"]


def rates(make):
    yield from (drawn(make(TAIL, low=0, high=high)) for high in (1, 30, 5000))
    yield drawn(make(3, 7, low=0, layout="reversed"))
    yield drawn(make.of([0, 3, 0, 10]))
    yield from all_refused([drawn(make.of([-1]))])


def trials(make):
    for count in (0, 1, 9, 60, 5000):
        yield drawn(make.of([count] * TAIL, grad=False), make(TAIL, low=0, high=1, grad=False))
    yield drawn(make.of([5, 5, 5], grad=False), make.of([0, 1, 0.5], grad=False))


def concentrations(make):
    yield from (drawn(make(5, 7, low=0.2, high=high, grad=False)) for high in (1, 50))
    yield drawn(make(3, 7, low=0.1, layout="reversed", grad=False))


APPROXIMATE = "PyTorch's is an approximation, so test_samplers.py checks ours against the cdf"
RECORDS = [
    Record("poisson", rates, WIDE),
    Record("binomial", trials, WIDE, no_gradient="counts have none"),
    *(Record(name, concentrations, WIDE, no_gradient=APPROXIMATE) for name in ["_standard_gamma", "_sample_dirichlet"]),
]
