"""The adaptive softmax of Grave et al. (2017), for many classes of very unequal frequency."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from evenflow import _functions as ops
from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.container import ModuleList, Sequential
from evenflow.nn.modules.linear import Linear
from evenflow.nn.modules.module import Module

_NAME = "AdaptiveLogSoftmaxWithLoss"


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


def _picked(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.log_softmax(1).gather(1, classes.unsqueeze(1)).squeeze(1)


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over the classes below the first cutoff and over clusters of rarer ones, then one in the cluster.

    Classes must be numbered from the most frequent. Each cluster projects to `div_value` times fewer features.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        bounds = list(itertools.pairwise([0, *self.cutoffs]))
        if len(bounds) < 2 or any(start >= end or end != int(end) for start, end in bounds):
            raise ValueError(f"{_NAME}: got {cutoffs=}; it takes rising integers from 1 to {n_classes - 1}")
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(bounds) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (start, end) in enumerate(bounds[1:], 1):
            sizes = itertools.pairwise([in_features, int(in_features // div_value**depth), end - start])
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in sizes)))

    def reset_parameters(self) -> None:
        """Initialise the parameters again, at random."""
        for layer in (self.head, *itertools.chain.from_iterable(self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """Each target's log-probability, and their negated mean."""
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"{_NAME}: got shapes {list(input_.shape)} and {list(target_.shape)}; "
                "it takes ([batch, ]features) and ([batch])"
            )
        rows, targets = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((targets < 0) | (targets >= self.n_classes)).any():
            raise RuntimeError(f"{_NAME}: a target is not one of the classes from 0 to {self.n_classes - 1}")
        in_head, output = targets.clone(), rows.new_zeros(len(rows))
        for number, (start, end) in enumerate(itertools.pairwise(self.cutoffs)):
            members = ((targets >= start) & (targets < end)).nonzero().squeeze(1)
            if len(members):
                in_head[members] = self.shortlist_size + number
                in_cluster = _picked(self.tail[number](rows[members]), targets[members] - start)
                output = output.index_copy(0, members, in_cluster.to(output.dtype))
        output = output + _picked(self.head(rows), in_head)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class, for each row."""
        frequent, clusters = self.head(input).log_softmax(1).split([self.shortlist_size, self.n_clusters], 1)
        rare = [tail(input).log_softmax(1) + clusters[:, number, None] for number, tail in enumerate(self.tail)]
        return ops.cat([frequent, *rare], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The most likely class of each row."""
        best: Tensor = self.head(input).argmax(1)
        # No class in a cluster is likelier than the cluster, so only rows that favour a cluster need the rest.
        if (is_rare := best >= self.shortlist_size).any():
            best[is_rare] = self.log_prob(input[is_rare]).argmax(1)
        return best
