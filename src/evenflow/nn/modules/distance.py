"""Distances between vectors."""

from __future__ import annotations

from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import layer
from evenflow.nn.modules.module import Module


@layer("")
class CosineSimilarity(Module):
    """The cosine of the angle between vectors."""

    dim: int = 1
    eps: float = 1e-8

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


@layer("")
class PairwiseDistance(Module):
    """The p-norm of the difference of vectors."""

    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False

    def __after_init__(self) -> None:
        self.norm = vars(self).pop("p")

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
