"""The mathematics of weight and spectral normalisation, shared by their hook and parametrization forms."""

from __future__ import annotations

from evenflow import linalg
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules.conv import _ConvTransposeNd
from evenflow.nn.modules.module import Module


def slice_norms(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast. As in PyTorch, -1 means that of the whole tensor."""
    if dim == -1:
        return linalg.vector_norm(weight)
    others = [each for each in range(weight.ndim) if each != range(weight.ndim)[dim]]
    return linalg.vector_norm(weight, 2, others, keepdim=True) if others else weight.abs()


def with_norms(direction: Tensor, norms: Tensor, dim: int) -> Tensor:
    """`direction`, with each slice scaled to its entry of `norms` (Salimans and Kingma)."""
    return direction * (norms / slice_norms(direction, dim))


def output_dim(module: Module) -> int:
    """The dimension of the module's weight that counts its outputs."""
    return int(isinstance(module, _ConvTransposeNd))


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def random_unit_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    """Where the search for the left and the right singular vector starts."""
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@no_grad()
def multiply_in_turn(matrix: Tensor, first: Tensor, second: Tensor, times: int, eps: float) -> None:
    """Power iteration, in place: `first` tends to the leading left singular vector, and `second` to the right one."""
    for _ in range(times):
        first.copy_(F.normalize(matrix @ second, dim=0, eps=eps))
        second.copy_(F.normalize(matrix.t() @ first, dim=0, eps=eps))


def largest_singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The estimate of Miyato et al. The vectors are copied, as the next call may change them before `backward`."""
    return left.clone() @ (matrix @ right.clone())
