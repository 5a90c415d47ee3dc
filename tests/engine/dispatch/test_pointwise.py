"""What all pointwise ops share: promotion, strides, forms and overlap, against PyTorch."""

import functools
import itertools
import operator

import numpy as np
import pytest
from harness import DTYPES, Maker, agree, agree_or_both_refuse, both_refuse

import evenflow

OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()  # noqa: SIM905


def test_promotion_across_ranks():
    def program(library):
        tensors = [library.ones(shape, dtype=getattr(library, dtype)) for shape in ((2,), ()) for dtype in DTYPES]
        pairs = [(a, b) for a in tensors for b in (*tensors, True, 2, 2.5)]
        if library is evenflow:  # there is nothing to learn from compiling each pair
            pairs = [
                (a.to("numpy"), b) if not library.is_tensor(b) else (a.to("numpy"), b.to("numpy")) for a, b in pairs
            ]
        return [(library.result_type(a, b), a + b, b * a, a >= b) for a, b in pairs]

    agree(program)


def test_default_dtype_decides_what_integers_become():
    def program(library):
        x = library.ones(2, dtype=library.int32)
        before = x / 2
        library.set_default_dtype(library.float64)
        try:
            return before, x / 2, x + 0.5
        finally:
            library.set_default_dtype(library.float32)

    agree(program)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("apply", [operator.add, operator.iadd, operator.gt, lambda x, y: x.clamp(0, y)])
def test_scalars_out_of_range(apply, dtype):
    def program(library, scalar):
        x = library.tensor([1, 100], dtype=getattr(library, dtype))
        apply(x.clone(), 1)  # so that the call below finds a plan
        return apply(x, scalar)

    scalars = [300, -1, 2**63, 2**64, -(2**63), -(2**63) - 1, 1e300]
    answered = [agree_or_both_refuse(functools.partial(program, scalar=scalar)) for scalar in scalars]
    assert any(answered)


@pytest.mark.parametrize("scalar", [np.int32(3), np.uint8(3), np.float32(2.5), np.float64(2.5)])
@pytest.mark.parametrize("apply", [operator.sub, operator.truediv, operator.pow, operator.lt])
def test_numpy_scalars_on_either_side(apply, scalar):
    def program(library):
        x = library.tensor([1, 2, 3], dtype=library.int16)
        return apply(x, scalar), apply(scalar, x)

    agree(program)


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_forms(name):
    def program(library):
        x, y = library.tensor([9, -7, 5]), library.tensor([2, 3, 1])
        forward, augmented = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
        target = x.double() if name == "truediv" else x.clone()
        assert augmented(augmented(target, y), 2) is target
        return forward(x, y), forward(x, 2), forward(2, y), target

    agree(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: (-x, +x, ~x, abs(x), x.__rdiv__(2), x.__div__(2)),
        lambda x: (x == None, x != "text"),  # noqa: E711
        lambda x: (True & (x > 1), (x > 1) | False, 1 ^ (x > 1)),
        lambda x: x.gt_(1),
        lambda x: x.mul(other=x),
    ],
)
def test_odd_operands(program):
    agree(lambda library: program(library.tensor([1, 2, 3])))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x + None,
        lambda x: x < "text",
        lambda x: x.logical_and(1),
        lambda x: x.add_(0.5),
        lambda x: x.add_(x[:, None].clone()),
        lambda x: x.expand(2, 3).add_(1),
        lambda x: x.mul(),
    ],
)
def test_refused_operands(program):
    both_refuse(lambda library: program(library.tensor([1, 2, 3])))


@pytest.mark.parametrize(
    "program",
    [
        lambda library, x: library.add(x, 1, out=library.empty(0)),
        lambda library, x: library.mul(x, x, out=library.empty(3, dtype=library.float64)),
        lambda library, x: library.gt(x, 1, out=library.empty(6, dtype=library.int8)[::2]),
        lambda library, x: library.clamp(x, 0, 2, out=x),
        lambda library, x: library.where(x > 1, x, -x, out=library.empty(0)),
    ],
)
def test_out_form(program):
    agree(lambda library: program(library, library.tensor([1.0, 2.0, 3.0])))


@pytest.mark.parametrize(
    "program",
    [
        lambda library, x: library.neg(x, out=library.empty(3, dtype=library.int64)),
        lambda library, x: library.neg(x.requires_grad_(), out=library.empty(3)),
    ],
)
def test_refused_out_form(program):
    both_refuse(lambda library: program(library, library.tensor([1.0, 2.0, 3.0])))


def test_strides_of_mixed_layouts():
    make = Maker("float32")
    operands = [make(2, 3, 4, 5, layout=layout) for layout in ("contiguous", "gapped", "reversed", "channels_last")]
    operands += [make(3, 1, 1), make(4, 5, layout="reversed"), make()]

    def program(library):
        built = [each.build(library, "numpy" if library is evenflow else "cpu") for each in operands]
        return [(a + b, a > 0, (a > 0).where(b > 0, True)) for a, b in itertools.product(built, repeat=2)]

    agree(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.add_(x),
        lambda x: x.add_(x.view(3, 3)),
        lambda x: x[0].add_(x[1]),
    ],
)
def test_an_operand_may_be_the_target_or_apart_from_it(program):
    for _ in range(2):  # the second call finds a plan
        agree(lambda library: program(library.arange(9).view(3, 3)))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.add_(x.t()),
        lambda x: x[1:].add_(x[:-1]),
        lambda x: x.addcmul_(x, x.t()),
    ],
)
def test_partial_overlap_is_refused(program):
    for _ in range(2):  # the second call finds a plan
        both_refuse(lambda library: program(library.arange(9).view(3, 3)))


def test_only_a_0_dim_cpu_tensor_goes_with_another_device():
    x = evenflow.tensor([1, 2], device="numpy")
    result = evenflow.tensor(3) * x
    assert (result.tolist(), result.device) == ([3, 6], x.device)
    with pytest.raises(RuntimeError, match="same device"):
        x + x.cpu()


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x**2 * y**3,
        lambda x, y: x**y + 2**x,
        lambda x, y: x**-0.5 * y**1,
        lambda x, y: (x * y).clamp(1, 3) ** 2 + x.maximum(y) ** 2,
        lambda x, y: x.addcmul(x, y, value=2).addcdiv(x, y).lerp(x, y),
    ],
)
def test_second_derivatives(formula):
    def program(library):
        leaves = [library.tensor(values, requires_grad=True) for values in ([0.5, 1.5, 2.0], [3.0, 1.5, 0.25])]
        first = library.autograd.grad(formula(*leaves).sum(), leaves, create_graph=True)
        return library.autograd.grad((first[0] * first[1]).sum(), leaves)

    agree(program, slack=10)
