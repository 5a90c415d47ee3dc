"""Ways to fill a parameter. Each works in place, unseen by autograd, and returns the tensor."""

from __future__ import annotations

import math

from evenflow import _functions as ops
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.generator import Generator
from evenflow.engine.tensor import Tensor

_LINEAR = ("linear", "sigmoid", *(f"conv{variant}{rank}d" for variant in ("", "_transpose") for rank in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through a nonlinearity. `param` is the slope of "leaky_relu"."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"calculate_gain: got {nonlinearity!r}; it takes leaky_relu, {', '.join(_GAINS)}")
    if isinstance(param, bool) or not isinstance(param, int | float | None):
        raise ValueError(f"calculate_gain: got {param!r}; the slope must be a number")
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"init: got shape {list(tensor.shape)}; fan in and fan out need at least 2 dimensions")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"init: got mode={mode!r}; it takes 'fan_in' or 'fan_out'")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with uniform random values between `a` and `b`."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with normal random values."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with normal random values, truncated to lie between `a` and `b`."""
    if not (a <= b and std > 0):
        raise ValueError(f"trunc_normal_: got {a=}, {b=} and {std=}; it takes a <= b and a positive std")
    low, high = ((limit - mean) / std for limit in (a, b))
    nearest = min(max(0, low), high)

    # Rejection sampling, with the draws that PyTorch takes from a seed.
    def from_normal() -> tuple[Tensor, Tensor]:
        drawn = ops.empty_like(tensor).normal_(mean, std, generator=generator)
        return drawn, (drawn < a) | (drawn > b)

    def from_uniform() -> tuple[Tensor, Tensor]:
        drawn = ops.empty_like(tensor).uniform_(a, b, generator=generator)
        log_density = (nearest**2 - ((drawn - mean) / std) ** 2) / 2
        return drawn, ops.empty_like(tensor).uniform_(generator=generator).log() > log_density

    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    propose = from_normal if mass > 0.3 else from_uniform
    values, pending = propose()
    while not tensor.is_meta and pending.any():
        drawn, rejected = propose()
        values, pending = ops.where(pending, drawn, values), pending & rejected
    return tensor.copy_(values)


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return tensor.fill_(val)


@no_grad()
def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return tensor.fill_(1)


@no_grad()
def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return tensor.zero_()


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill with the identity matrix."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: got shape {list(tensor.shape)}; it takes a matrix")
    tensor.zero_().diagonal().fill_(1)
    return tensor


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it copies as many input channels as it can to the output."""
    if tensor.ndim not in (3, 4, 5) or len(tensor) % groups:
        raise ValueError(
            f"dirac_: got shape {list(tensor.shape)}; it takes 3 to 5 dimensions, the first a multiple of {groups}"
        )
    centres = tensor.zero_()[:, :, *(size // 2 for size in tensor.shape[2:])]
    for group in centres.chunk(groups):
        eye_(group)
    return tensor


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform, with a variance of `gain**2` over the mean of fan-in and fan-out (Glorot and Bengio)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with the variance of `xavier_uniform_`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode)) if tensor.numel() else 0.0


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with a variance of the nonlinearity's squared gain over fan-in or fan-out (He et al.)."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal, with the variance of `kaiming_uniform_`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns. Dimensions after the first count as one."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: got shape {list(tensor.shape)}; it takes at least 2 dimensions")
    if tensor.is_meta:
        return tensor
    drawn = tensor.new_empty(len(tensor), math.prod(tensor.shape[1:])).normal_(generator=generator)
    is_wide = drawn.shape[0] < drawn.shape[1]
    # On the host: the steps are many and small, and not every GPU has float64.
    basis = (drawn if is_wide else drawn.t()).cpu().double().contiguous()
    for count, vector in enumerate(basis):  # Gram-Schmidt
        vector -= basis[:count] @ vector @ basis[:count]
        vector /= (vector @ vector).sqrt()
    return tensor.copy_((basis if is_wide else basis.t()).reshape(tensor.shape) * gain)


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal, with the share `sparsity` of each column set to zero."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: got shape {list(tensor.shape)}; it takes a matrix")
    rows = len(tensor)
    for column in tensor.normal_(0, std, generator=generator).t():
        column[ops.randperm(rows, device=tensor.device)[: math.ceil(sparsity * rows)]] = 0
    return tensor


# The older names, from before in-place functions ended in an underscore.
uniform, normal, constant, eye, dirac, orthogonal, sparse = (
    uniform_,
    normal_,
    constant_,
    eye_,
    dirac_,
    orthogonal_,
    sparse_,
)
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
