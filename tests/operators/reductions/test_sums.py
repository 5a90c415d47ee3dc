"""Reductions where the records do not reach: long, large and oddly strided."""

import numpy as np
import pytest
import torch
from harness import agree, both_refuse, gradients

import evenflow


def on(library, device, values):
    return library.tensor(values, device=device if library is evenflow else "cpu")


@pytest.mark.parametrize("op", ["sum", "mean", "var", "norm", "cumsum"])
@pytest.mark.parametrize(("shape", "dim"), [((1_000_003,), 0), ((100_003, 9), 0), ((9, 100_003), 1), ((300_001, 2), 0)])
def test_long_float_sums_are_as_accurate_as_pytorchs(device, op, shape, dim):
    values = np.random.default_rng(0).uniform(0, 1, shape).astype(np.float32)
    exact = getattr(torch.tensor(values).double(), op)(dim=dim).numpy()
    ours, theirs = (
        np.abs(getattr(on(library, device, values), op)(dim=dim).cpu().numpy() / exact - 1).max()
        for library in (evenflow, torch)
    )
    assert ours <= max(2 * theirs, 2**-22)


def test_halves_accumulate_in_float32(device):
    for dtype in (evenflow.float16, evenflow.bfloat16):
        ones = evenflow.ones(8192, dtype=dtype, device=device)
        assert [each.item() for each in (ones.sum(), ones.cumsum(0)[-1], ones @ ones)] == [8192] * 3


@pytest.mark.parametrize(("dtype", "mean"), [(np.float32, 2.0**23), (np.float64, 2.0**52)])
def test_a_large_mean_does_not_cancel_the_variance(device, dtype, mean):
    offsets = np.random.default_rng(0).integers(0, 4, 1000)
    assert on(evenflow, device, (offsets + mean).astype(dtype)).var().item() == pytest.approx(offsets.var(ddof=1))


LAYOUTS = {
    "contiguous": lambda x: x,
    "permuted": lambda x: x.permute(3, 0, 2, 1),
    "sliced": lambda x: x[1:, ::2, 3:, ::3],
    "expanded": lambda x: x[:, :1].expand(-1, 70, -1, -1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_large_reductions(device, layout):
    values = np.random.default_rng(0).integers(-999, 999, (3, 67, 19, 131)).astype(np.int32)

    def program(library):
        x = LAYOUTS[layout](on(library, device, values))
        sums = [x.sum(dims) for dims in (None, 1, 3, (0, 2), (1, 3), (0, 1, 2), (1, 2, 3))]
        return sums, x.argmax(), [(*x.min(dim), x.cumsum(dim)) for dim in (1, 3)]

    agree(program)


def test_the_first_extreme_wins_across_the_pieces_of_a_long_line(device):
    values = np.zeros(300_007, np.float32)
    values[[70_001, 70_002, 299_999]] = 1
    assert [on(evenflow, device, each).argmax().item() for each in (values, -values)] == [70_001, 0]
    values[[123_457, 200_000]] = np.nan
    assert on(evenflow, device, values).argmin().item() == 123_457


SMOOTH = {
    "prod": lambda x: x.prod(1),
    "cumprod": lambda x: x.cumprod(1),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "std": lambda x: x.std(1),
    "norm": lambda x: x.norm(2, 1),
    "3-norm": lambda x: x.norm(3, 1),
    "max": lambda x: (x * x).max(1).values,
    "matmul": lambda x: x @ x.t() @ x,
}


@pytest.mark.parametrize("op", SMOOTH)
def test_second_derivatives(op):
    def program(library):
        x = on(library, "numpy", np.array([[2.0, 0, 3, 0], [1, -2, 0, 4], [1, 2, -3, 2]])).requires_grad_()
        first = gradients(library, SMOOTH[op](x), [x], create_graph=True)
        return first, gradients(library, first, [x])

    agree(program, strides=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda library, x: x @ x,
        lambda library, x: library.nn.functional.linear(x, x),
        lambda library, x: library.searchsorted(x, x),
        lambda library, x: library.trapezoid(x),
        lambda library, x: x.median(),
        lambda library, x: x.kthvalue(1),
        lambda library, x: x.logcumsumexp(0),
    ],
)
def test_bool_is_refused_in_pytorchs_class(call):
    both_refuse(lambda library: call(library, library.ones(2, 2, dtype=library.bool)))
