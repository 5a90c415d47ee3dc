"""Addition, subtraction, multiplication, sign, and the fused ops made of them."""

from __future__ import annotations

from evenflow.core.dtypes import ALL, COMPLEX, FLOAT8, FLOATS, INTEGERS, NUMBERS, STANDARD, DType, bool_, float64
from evenflow.core.meta import Meta
from evenflow.core.promotion import Promotion, common_dtype, dtype_of
from evenflow.core.scalars import Scalar, as_scalar
from evenflow.engine.autograd.derivatives import flat
from evenflow.engine.dispatch.pointwise import Call, TensorOrNumber
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, PUBLISHED, op, publish, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.formula import integers
from evenflow.formula.expr import Expr, complex_from, where
from evenflow.formula.primitives import multiply_add
from evenflow.operators.pointwise.masking import dropped
from evenflow.operators.pointwise.shorthands import EVERY_FORM

_ADDABLE = STANDARD + COMPLEX
_SUBTRACTABLE = NUMBERS + COMPLEX
_DIVISIBLE = FLOATS + COMPLEX


@pointwise(
    operator="add",
    accepts=_ADDABLE,
    overflows=True,
    derivative={"input": lambda grad: grad, "other": lambda grad: grad},
)
def _add(input: Expr, other: Expr) -> Expr:
    return input + other


def _require_numeric_alpha(input: Meta | type, other: Meta | type, alpha: Meta | type) -> None:
    if dtype_of(alpha) is bool_ and common_dtype([input, other]) is not bool_:
        raise RuntimeError("add: `alpha` is a bool, but the operands are not; pass a number")


@pointwise(
    name="add",
    accepts=_ADDABLE,
    overflows=True,
    coefficients=["alpha"],
    bounded=["alpha"],
    requires=_require_numeric_alpha,
    derivative={"input": lambda grad: grad, "other": lambda grad, alpha: grad * alpha},
)
def _add_scaled(input: Expr, other: Expr, alpha: Expr) -> Expr:
    return multiply_add(other, alpha, input)


@choice(accepts=_ADDABLE)
def add(input: TensorOrNumber, other: TensorOrNumber, *, alpha: Scalar = 1) -> Call:
    """`input + alpha * other`."""
    return _add.on(input, other) if type(alpha) is int and alpha == 1 else _add_scaled.on(input, other, alpha)


def _refuse_bools(*operands: Meta | type) -> None:
    if bool_ in map(dtype_of, operands):
        raise RuntimeError("sub: an operand is a bool; use `^` for the difference of masks, or `~` to invert one")


@pointwise(
    operator="sub",
    overflows=True,
    accepts=_SUBTRACTABLE,
    requires=_refuse_bools,
    derivative={"input": lambda grad: grad, "other": lambda grad: -grad},
)
def _sub(input: Expr, other: Expr) -> Expr:
    return input - other


@pointwise(
    name="sub",
    accepts=_SUBTRACTABLE,
    overflows=True,
    coefficients=["alpha"],
    bounded=["alpha"],
    requires=_refuse_bools,
    derivative={"input": lambda grad: grad, "other": lambda grad, alpha: grad * -alpha},
)
def _sub_scaled(input: Expr, other: Expr, alpha: Expr) -> Expr:
    return multiply_add(other, -alpha, input)


def _difference(input: TensorOrNumber, other: TensorOrNumber, alpha: Scalar) -> Call:
    return _sub.on(input, other) if type(alpha) is int and alpha == 1 else _sub_scaled.on(input, other, alpha)


@choice(accepts=_SUBTRACTABLE, aliases=["subtract"])
def sub(input: TensorOrNumber, other: TensorOrNumber, *, alpha: Scalar = 1) -> Call:
    """`input - alpha * other`."""
    return _difference(input, other, alpha)


@choice(FUNCTION, accepts=_SUBTRACTABLE)
def rsub(input: Tensor, other: TensorOrNumber, alpha: Scalar = 1) -> Call:
    """`other - alpha * input`."""
    return _difference(other, input, alpha)


@pointwise(
    operator="mul",
    accepts=ALL,
    overflows=True,
    scalars=["input", "other"],
    wide_scalars=True,
    aliases=["multiply"],
    derivative={"input": lambda grad, other: grad * other, "other": lambda grad, input: grad * input},
)
def mul(input: Expr, other: Expr) -> Expr:
    """The product."""
    return input * other


@pointwise(
    EVERY_FORM,
    operator="neg",
    overflows=True,
    accepts=_SUBTRACTABLE,
    refusal=RuntimeError,
    aliases=["negative"],
    derivative=lambda grad: -grad,
)
def neg(input: Expr) -> Expr:
    """The negation."""
    return -input


@op(BOTH, accepts=_SUBTRACTABLE, refusal=RuntimeError)
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    return input


publish(METHOD, "__pos__", positive)


@pointwise(derivative=flat)
def sign(input: Expr) -> Expr:
    """1, 0 or -1. NaN gives 0."""
    return (input > 0).to(input.dtype) - (input < 0).to(input.dtype)


def _sgn_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    if not input.dtype.is_complex:
        return flat(grad)
    return dropped((grad - result * result * grad.conj()) / (2 * input.abs()), input == 0)


@pointwise(accepts=_ADDABLE, derivative=_sgn_gradient, holomorphic=False)
def sgn(input: Expr) -> Expr:
    """`sign`, which for a complex number is `input / abs(input)`, and 0 at 0."""
    if not input.dtype.is_complex:
        return sign.formula(input)
    size = abs(input)
    return where(input == 0, 0, complex_from(input.real / size, input.imag / size))


@pointwise(
    name="abs",
    promote=Promotion.MAGNITUDE,
    operator="abs",
    overflows=True,
    accepts=_SUBTRACTABLE + FLOAT8,
    aliases=["absolute"],
    derivative=lambda grad, input: grad * sgn(input),
)
def magnitude(input: Expr) -> Expr:
    """The absolute value. The lowest value of a signed integer dtype overflows, and stays as it is."""
    return abs(input)


publish(FUNCTION, "abs_", PUBLISHED[METHOD]["abs_"])  # PyTorch has no function `absolute_`


@pointwise(
    accepts=_SUBTRACTABLE,
    overflows=True,
    coefficients=["value"],
    bounded=["value"],
    derivative={
        "input": lambda grad: grad,
        "tensor1": lambda grad, tensor2, value: grad * (tensor2.to(grad.dtype) * value),
        "tensor2": lambda grad, tensor1, value: grad * (tensor1.to(grad.dtype) * value),
    },
)
def _addcmul(input: Expr, tensor1: Expr, tensor2: Expr, value: Expr) -> Expr:
    return multiply_add(value * tensor1, tensor2, input)


@choice(accepts=_SUBTRACTABLE)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Call:
    """`input + value * tensor1 * tensor2`. For integers, `value` loses its fraction."""
    if isinstance(value, float) and not any(each._meta.dtype in _DIVISIBLE for each in (input, tensor1, tensor2)):
        value = int(value)
    return _addcmul.on(input, tensor1, tensor2, value)


def _require_float_quotient(input: Meta, tensor1: Meta, tensor2: Meta, value: Meta | type) -> None:
    if tensor1.dtype not in _DIVISIBLE and tensor2.dtype not in _DIVISIBLE:
        raise RuntimeError(f"addcdiv: cannot divide {tensor1.dtype.name} by {tensor2.dtype.name}; one must be floating")


@pointwise(
    coefficients=["value"],
    bounded=["value"],
    accepts=_ADDABLE,
    requires=_require_float_quotient,
    derivative={
        "input": lambda grad: grad,
        "tensor1": lambda grad, tensor2, value: grad * value / tensor2,
        "tensor2": lambda grad, tensor1, tensor2, value: grad * -value * tensor1 / tensor2 / tensor2,
    },
)
def _addcdiv(input: Expr, tensor1: Expr, tensor2: Expr, value: Expr) -> Expr:
    return input + value * tensor1 / tensor2


@choice(accepts=_DIVISIBLE)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Call:
    """`input + value * tensor1 / tensor2`."""
    return _addcdiv.on(input, tensor1, tensor2, value)


def _require_lerp_dtypes(input: Meta, end: Meta, weight: Meta | type) -> None:
    require_dtype("lerp", input.dtype, _DIVISIBLE)
    for name, meta in ("end", end), ("weight", weight if isinstance(weight, Meta) and weight.shape else input):
        if meta.dtype is not input.dtype:
            raise RuntimeError(f"lerp: `{name}` is {meta.dtype.name}; it must be {input.dtype.name}, like `input`")


@pointwise(
    accepts=_DIVISIBLE,
    scalars=["weight"],
    wide_scalars=True,
    requires=_require_lerp_dtypes,
    derivative={
        "input": lambda grad, weight: grad * (1 - weight),
        "end": lambda grad, weight: grad * weight,
        "weight": lambda grad, input, end: grad * (end - input),
    },
)
def lerp(input: Expr, end: Expr, weight: Expr) -> Expr:
    """The point that lies the fraction `weight` of the way from `input` to `end`."""
    # Starting from the nearer end makes both ends exact.
    is_near = abs(weight) < 0.5
    return multiply_add(where(is_near, weight, weight - 1), end - input, where(is_near, input, end))


def _unwrapped_gcd(input: Expr, other: Expr) -> Expr:
    return abs(integers.greatest_common_divisor(input, other).to(float64))


def _unwrapped_lcm(input: Expr, other: Expr) -> Expr:
    return where(input == 0, 0, abs(input.to(float64) / _unwrapped_gcd(input, other) * other.to(float64)))


@pointwise(EVERY_FORM, accepts=INTEGERS, overflows=_unwrapped_gcd)
def gcd(input: Expr, other: Expr) -> Expr:
    """The greatest common divisor."""
    return integers.greatest_common_divisor(input, other)


@pointwise(EVERY_FORM, accepts=INTEGERS, overflows=_unwrapped_lcm)
def lcm(input: Expr, other: Expr) -> Expr:
    """The least common multiple."""
    return integers.least_common_multiple(input, other)


@op(FUNCTION)
def result_type(tensor: TensorOrNumber, other: TensorOrNumber) -> DType:
    """The dtype that arithmetic on the two operands gives."""
    operands = [each._meta if isinstance(each, Tensor) else type(as_scalar(each)) for each in (tensor, other)]
    if type(None) in operands:
        raise TypeError(
            f"result_type: got {type(tensor).__name__} and {type(other).__name__}; it takes tensors and numbers"
        )
    return common_dtype(operands)
