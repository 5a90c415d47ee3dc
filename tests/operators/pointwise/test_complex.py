"""Complex numbers where the records do not reach: branch cuts, extreme sizes, mixed dtypes, views and training."""

import itertools
import math

import numpy as np
import pytest
import torch
from harness import DTYPES, agree, both_refuse

import evenflow

FUNCTIONS = ["sqrt", "exp", "expm1", "log", "log2", "log10", "log1p"]
FUNCTIONS += [f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")]


def grid(*parts):
    signed = [sign * part for part in parts for sign in (1, -1)]
    return np.array([complex(real, imag) for real, imag in itertools.product(signed, signed)])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_sides_of_each_branch_cut(name, device):
    points = grid(0.0, 1e-20, 0.3, 0.999, 1.001, 2.5, 30.0).astype(np.complex64)
    got = getattr(evenflow, name)(evenflow.tensor(points, device=device)).cpu().numpy()
    # In complex128 and one at a time, PyTorch calls the C library, which is exact enough to judge each part alone.
    want = np.array([getattr(torch, name)(torch.tensor(complex(each), dtype=torch.cdouble)).item() for each in points])
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(want), rtol=2e-5, atol=1e-15)


@pytest.mark.parametrize(("dtype", "sizes"), [(np.complex64, (1e-44, 1e-30, 1e30, 2e38)), (complex, (1e-320, 1e308))])
def test_extreme_sizes_do_not_overflow_on_the_way(dtype, sizes, device):
    points = grid(*sizes).astype(dtype)
    z, wide = evenflow.tensor(points, device=device), points.astype(complex)
    tiny = np.finfo(dtype).smallest_subnormal
    for ours, theirs in (z.abs(), np.abs(wide)), (z.sqrt(), np.sqrt(wide)), (z.log(), np.log(wide)):
        np.testing.assert_allclose(ours.cpu().numpy(), theirs, rtol=1e-6, atol=tiny)
    normal = z[z.abs() > np.finfo(dtype).tiny] / 2
    np.testing.assert_allclose((normal / normal).cpu().numpy(), 1, rtol=1e-6)


def test_infinities_and_zero_divisors(device):
    def program(torch):
        z = torch.tensor([complex(math.inf, math.nan), complex(-math.inf, 1), 0j, 1 + 1j])
        z = z.to(device) if torch is evenflow else z
        results = z.abs(), z.isinf(), z.isnan(), z.isfinite(), z[1:].exp(), z[1:].sqrt(), z[2:] / 0, z.nan_to_num()
        return [torch.view_as_real(each) if each.is_complex() else each for each in results]

    agree(program)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_promotion():
    names = [*DTYPES, "complex32", "complex64", "complex128"]

    def program(torch):
        operands = [torch.ones(shape, dtype=getattr(torch, name)) for name in names for shape in ((), (1,))]
        return [str(torch.result_type(a, b)) for a in operands for b in (*operands, 1j, 1.0)]

    agree(program)


def test_python_scalars():
    def program(torch):
        x, z = torch.tensor([1.0, -2.0]), torch.zeros(3, dtype=torch.cfloat)
        z[0], z[1:] = 1 - 2j, 3j
        made = torch.full((2,), 1j), torch.tensor([1, 2.5, 1j]), torch.linspace(0, 1j, 3), torch.logspace(1, 2j, 3)
        return *made, x * 1j, 1j - x, x**0.5j, 2j**x, z == 3j, z.add(x[0], alpha=2j), complex(z[0]), z.tolist()

    agree(program)
    for refused in (
        lambda torch: torch.ones(2).fill_(1j),
        lambda torch: torch.ones(2).mul_(1j),
        lambda torch: torch.ones(2).add(1, alpha=1j),
        lambda torch: torch.tensor([1j], dtype=torch.float32),
        lambda torch: float(torch.tensor(1j)),
        lambda torch: torch.tensor([1j]) < 1,
    ):
        both_refuse(refused)


def test_conversion_to_a_real_dtype_warns():
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert evenflow.tensor([1.5 + 2j]).long().tolist() == [1]


@pytest.mark.parametrize(
    "values", [[1 + 2j, -3.5 - 1e-3j, 100], 1e10 + 1j, [], [complex(math.nan, math.inf), 1], np.arange(30) * (1 + 11j)]
)
def test_printing(values):
    agree(lambda torch: [repr(torch.tensor(values, dtype=dtype)) for dtype in (torch.cfloat, torch.cdouble)])


def test_a_real_input_gets_the_real_part_of_its_gradient():
    def program(torch):
        x, z = torch.tensor([0.5, -2.0], requires_grad=True), torch.tensor([1 + 2j, 3 - 1j], requires_grad=True)
        ((x * z + 1j * x).exp() / z**x).abs().sum().backward()
        return x.grad, z.grad

    agree(program, slack=10)
    both_refuse(lambda torch: torch.tensor(1j, requires_grad=True).square().backward())


def test_autograd_follows_writes_through_the_parts():
    def program(torch):
        z, x = torch.tensor([1 + 2j, 3 - 1j], requires_grad=True), torch.tensor([[1.0, 2], [3, 4]], requires_grad=True)
        w, y = z * 2, x * 3
        earlier, paired = w.real, torch.view_as_complex(y)
        w.imag = x[0]
        w.real[1:].mul_(y[1, 1].clone())
        paired[0] *= z[1]
        ((w * paired).abs().sum() + earlier.square().sum() + y.sum()).backward()
        return w, y, z.grad, x.grad

    agree(program, slack=10)


def test_gradcheck_sees_a_missing_conjugate():
    class Square(evenflow.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    z = evenflow.tensor([1 + 2j, -1j], dtype=evenflow.cdouble, device="numpy", requires_grad=True)
    assert evenflow.autograd.gradcheck(evenflow.square, z)
    assert not evenflow.autograd.gradcheck(Square.apply, z, raise_exception=False)


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop"])
def test_optimizers_step_each_part_alone(name):
    def program(torch):
        z = torch.nn.Parameter(torch.tensor([1 + 2j, -3j]))
        optimizer = getattr(torch.optim, name)([z], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (z - 1j).abs().square().sum().backward()
            optimizer.step()
        return z.detach()

    agree(program)


def test_a_seed_gives_pytorchs_samples():
    def program(torch):
        torch.manual_seed(3)
        return [make(size, dtype=torch.cfloat) for make in (torch.randn, torch.rand) for size in (3, 20)]

    agree(program)


def test_checked_mode_lets_complex_numbers_through():
    with evenflow.checked():
        z = evenflow.tensor([1, 2j]) * 2j + evenflow.arange(2)
        assert z.cdouble().sum().item() == -3 + 2j
