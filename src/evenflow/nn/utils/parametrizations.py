"""Ready-made parametrizations: orthogonal matrices, and weight and spectral normalisation."""

from __future__ import annotations

from typing import Any

from evenflow import _functions as ops, linalg
from evenflow.core.dtypes import finfo
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules.module import Module
from evenflow.nn.utils import _norms
from evenflow.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_ORTHOGONAL_MAPS = ("matrix_exp", "cayley", "householder")
_FIRST_ITERATIONS = 15  # of the power method, so that the first estimate is already close


def _tensor_named(function: str, module: Module, name: str) -> Tensor:
    if not isinstance(tensor := getattr(module, name, None), Tensor):
        raise ValueError(f"{function}: {type(module).__name__} has no tensor named {name!r}")
    return tensor


def _identity_like(matrix: Tensor) -> Tensor:
    size = matrix.shape[-1]
    return ops.eye(size, dtype=matrix.dtype, device=matrix.device)


def _has_orthonormal_columns(matrix: Tensor) -> bool:
    tolerance = 10 * matrix.shape[-2] * finfo(matrix.dtype).eps
    return bool(ops.allclose(matrix.mH @ matrix, _identity_like(matrix), atol=tolerance))


def _orthonormalised(matrix: Tensor) -> Tensor:
    """The Q of the QR factorisation whose R has a positive diagonal."""
    q, r = linalg.qr(matrix)
    result: Tensor = q * r.diagonal(dim1=-2, dim2=-1).sgn().unsqueeze(-2)
    return result


class _Orthogonal(Module):
    """Maps the lower triangle of a matrix to an orthogonal one, which then turns `base` (Lezcano-Casado, 2019)."""

    def __init__(self, weight: Tensor, orthogonal_map: str, *, use_trivialization: bool = True) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, X: Tensor) -> Tensor:
        is_wide = X.shape[-2] < X.shape[-1]
        tall = X.mT if is_wide else X
        rows, columns = tall.shape[-2:]
        if self.orthogonal_map == "householder":
            vectors = tall.tril(-1)
            scales = 2 / (1 + vectors.square().sum(-2))
            # The diagonal holds each column's sign. It is not trained.
            result = linalg.householder_product(vectors, scales) * tall.diagonal(0, -2, -1).int().unsqueeze(-2)
        else:
            lower = F.pad(tall.tril(), (0, rows - columns))
            skew = lower - lower.mH
            if self.orthogonal_map == "cayley":
                result = linalg.solve(_identity_like(skew) - skew / 2, _identity_like(skew) + skew / 2)
            else:
                result = linalg.matrix_exp(skew)
            result = result[..., :columns]
        result = self.base @ result if hasattr(self, "base") else result
        return result.mT if is_wide else result

    @no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: got shape {list(Q.shape)}; the matrix has {list(self.shape)}")
        is_wide = Q.shape[-2] < Q.shape[-1]
        tall = Q.mT if is_wide else Q
        rows, columns = tall.shape[-2:]
        if not hasattr(self, "base"):
            if self.orthogonal_map != "householder":
                raise NotImplementedError(f"orthogonal: assigning with {self.orthogonal_map} needs use_trivialization")
            vectors, scales = ops.geqrf(tall)
            signs = vectors.diagonal(0, -2, -1)
            # A scale of 0 is no reflection, but `forward` reflects that column all the same.
            signs.copy_(signs.sign() * ops.where(scales == 0, -1, 1))
            return vectors.mT if is_wide else vectors
        if rows > columns:  # complete it to a square at random
            extra = ops.randn(*tall.shape[:-1], rows - columns, dtype=Q.dtype, device=Q.device)
            self.base = _orthonormalised(ops.cat([tall, extra], -1))
        else:
            self.base = tall.clone() if _has_orthonormal_columns(tall) else _orthonormalised(tall)
        start = ops.zeros_like(Q)  # each map takes the negated identity to the identity
        start.diagonal(0, -2, -1).fill_(-1)
        return start


def orthogonal(
    module: Module, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Any:
    """Keep a matrix, or each of a batch, orthogonal. Returns the module.

    The map is 'matrix_exp' (the default for square or complex matrices), 'cayley' or 'householder'.
    """
    weight = _tensor_named("orthogonal", module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: got shape {list(weight.shape)}; it takes a matrix or a batch of them")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-2] == weight.shape[-1] or weight.is_complex() else "householder"
    if orthogonal_map not in _ORTHOGONAL_MAPS or (orthogonal_map == "householder" and weight.is_complex()):
        raise ValueError(f"orthogonal: got {orthogonal_map=}; it takes {_ORTHOGONAL_MAPS}, the last for real matrices")
    step = _Orthogonal(weight, orthogonal_map, use_trivialization=use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.with_norms(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.slice_norms(weight, self.dim), weight


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    """Train a tensor as a direction, and a norm for each slice along `dim`. Returns the module.

    It also loads the checkpoints of `nn.utils.weight_norm`.
    """

    def rename_older_keys(state_dict: dict[str, Any], prefix: str, *_: object) -> None:
        older = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
        if all(key in state_dict for key in older):
            for number, key in enumerate(older):
                state_dict[f"{prefix}parametrizations.{name}.original{number}"] = state_dict.pop(key)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(rename_older_keys)
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        if not -weight.ndim <= dim < weight.ndim:
            raise IndexError(f"spectral_norm: got {dim=} for a tensor of {weight.ndim} dimensions")
        if n_power_iterations < 1:
            raise ValueError(f"spectral_norm: got {n_power_iterations=}; it must be at least 1")
        self.dim, self.eps, self.n_power_iterations = dim % weight.ndim, eps, n_power_iterations
        if weight.ndim > 1:
            matrix = _norms.as_matrix(weight.detach(), self.dim)
            for name, vector in zip(("_u", "_v"), _norms.random_unit_vectors(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            _norms.multiply_in_turn(matrix, self._u, self._v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            _norms.multiply_in_turn(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _norms.largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divide a tensor by its largest singular value, as a matrix with `dim` for rows. Returns the module."""
    weight = _tensor_named("spectral_norm", module, name)
    step = _SpectralNorm(weight, n_power_iterations, _norms.output_dim(module) if dim is None else dim, eps)
    return register_parametrization(module, name, step)
