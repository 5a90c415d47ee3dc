"""Making complex numbers, conjugates and angles. `conj` computes its result at once, where PyTorch returns a view."""

from __future__ import annotations

import math

from evenflow.core.dtypes import COMPLEX, STANDARD, float16, float32, float64
from evenflow.core.promotion import Promotion
from evenflow.engine.autograd.derivatives import differentiable, flat
from evenflow.engine.dispatch.pointwise_forms import pointwise
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, op
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula import inverses
from evenflow.formula.expr import Expr, complex_from, constant, where
from evenflow.formula.primitives import is_nan
from evenflow.operators.arguments import private_copy, require_same_dtype
from evenflow.operators.pointwise.masking import dropped


@pointwise(accepts=COMPLEX, derivative=lambda grad: grad.conj())
def _conj(input: Expr) -> Expr:
    return input.conj()


@op(BOTH, aliases=["conj_physical"])
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a new tensor. A real tensor gives itself."""
    return _conj.run(input) if input._meta.dtype.is_complex else input


@op(BOTH)
def conj_physical_(input: Tensor) -> Tensor:
    """Conjugate the tensor in place."""
    return _conj.overwrite(input) if input._meta.dtype.is_complex else input


@op(BOTH, aliases=["is_neg"])
def is_conj(input: Tensor) -> bool:
    """False: no tensor has a conjugation or a sign change pending."""
    return False


@op(BOTH, aliases=["resolve_neg"])
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, as nothing is ever pending."""
    return input


def _angle_gradient(grad: Tensor, input: Tensor) -> Tensor:
    if not input.dtype.is_complex:
        return flat(grad)
    return dropped(grad * 1j / input.conj(), input == 0)


@pointwise(BOTH, promote=Promotion.PHASE, accepts=STANDARD + COMPLEX, derivative=_angle_gradient)
def angle(input: Expr) -> Expr:
    """The angle from the positive real axis, in [-pi, pi]. For a real number it is 0, pi or NaN."""
    if input.dtype.is_complex:
        return inverses.atan2(input.imag, input.real)
    return where(is_nan(input), input, where(input < 0, constant(math.pi, input.dtype), 0))


_paired = Map(complex_from)


@differentiable(real=lambda grad: grad.real, imag=lambda grad: grad.imag)
def _complex(real: Tensor, imag: Tensor) -> Tensor:
    return _paired(real, imag, dtype=real.dtype.to_complex())


@op(FUNCTION, name="complex", accepts=(float16, float32, float64), refusal=RuntimeError)
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers with these real and imaginary parts."""
    require_same_dtype("complex", real._meta, imag._meta)
    return _complex(real, imag)


@op(FUNCTION, accepts=(float32, float64), refusal=RuntimeError)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers `abs * exp(1j * angle)`."""
    require_same_dtype("polar", abs._meta, angle._meta)
    abs, angle = private_copy(abs), private_copy(angle)
    return _complex(abs * angle.cos(), abs * angle.sin())
