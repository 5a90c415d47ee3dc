"""Connectionist temporal classification: the likelihood of a target, summed over all its alignments with the input.

A target of L labels has 2L + 1 states: its labels, with a blank before, between and after them. At each step an
alignment stays in its state, moves to the next, or skips the blank between two different labels.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.engine.autograd.derivatives import differentiable, undefined
from evenflow.engine.dispatch.registry import FUNCTIONAL, op
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.elementary import exp, log
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import maximum
from evenflow.operators.creation.ranges import arange
from evenflow.operators.nn.loss_reduction import chosen_reduction, reduced

Lengths = Tensor | Sequence[int]

_MARGIN = 2  # unreachable states at each end of a row, so that every state has neighbours to read


@Map
def _advance(stayed: Expr, moved: Expr, skipped: Expr, may_skip: Expr, emitted: Expr, step: Expr, length: Expr) -> Expr:
    skipped = where(may_skip, skipped, -math.inf)
    peak = maximum(maximum(stayed, moved), skipped)
    peak = where(peak == -math.inf, 0, peak)
    total = log(exp(stayed - peak) + exp(moved - peak) + exp(skipped - peak)) + peak
    return where(step < length, total + emitted, stayed)


def _emissions(log_probs: Tensor, labels: Tensor) -> Tensor:
    """The log-probability of each state's label, as [step, sample, state]."""
    return log_probs.gather(2, labels.expand(len(log_probs), -1, -1))


def _sweep(paths: Tensor, labels: Tensor, lengths: Tensor, origins: Tensor, direction: int) -> Tensor:
    """Overwrite emissions with the log-probability of all paths from the state `origins` to each step and state.

    `direction` is 1 for the forward variables, and -1 for the backward ones. The result is the last row, with margins.
    """
    steps, samples, states = paths.shape
    may_skip = labels != labels.roll(2 * direction, 1)
    row = paths.new_full((samples, states + 2 * _MARGIN), -math.inf).scatter_(1, origins + _MARGIN, 0.0)
    neighbours = [row.narrow(1, _MARGIN - direction * distance, states) for distance in range(3)]
    for step in range(steps)[::direction]:
        current = paths[step]
        neighbours[0].copy_(_advance(*neighbours, may_skip, current, step, lengths, out=current))
    return row


@Map
def _occupancy(forward: Expr, backward: Expr, emitted: Expr, loss: Expr) -> Expr:
    """Minus the share of the alignments that pass through a state. Both variables include its emission."""
    return where(backward == -math.inf, 0, -exp(forward + backward - emitted + loss))


@Map
def _scaled(total: Expr, grad: Expr, loss: Expr, step: Expr, length: Expr, *, zero_infinity: bool) -> Expr:
    if_impossible = 0 if zero_infinity else math.nan
    return where(step < length, where(loss == math.inf, if_impossible, total * grad), 0)


@differentiable({("grad", "log_probs"): undefined("the gradient of ctc_loss")})
def _log_probs_gradient(
    grad: Tensor, log_probs: Tensor, losses: Tensor, alignment: Sequence[Tensor], zero_infinity: bool
) -> Tensor:
    """As PyTorch's, this is the gradient for logits under a `log_softmax`, which passes it on unchanged."""
    forward, labels, lengths, ends = alignment
    emissions, losses = _emissions(log_probs, labels), losses[:, None]
    backward = emissions.clone()
    _sweep(backward, labels, lengths, ends, -1)
    shares = _occupancy(forward, backward, emissions, losses, out=backward)
    total = log_probs.exp().scatter_add_(2, labels.expand(shares.shape), shares)
    steps = arange(len(total), device=total.device).view(-1, 1, 1)
    return _scaled(total, grad[:, None], losses, steps, lengths, out=total, zero_infinity=zero_infinity)


@differentiable(
    log_probs=lambda grad, log_probs, result, alignment, zero_infinity: _log_probs_gradient(
        grad, log_probs, result, alignment, zero_infinity
    )
)
def _losses(log_probs: Tensor, alignment: Sequence[Tensor], zero_infinity: bool) -> Tensor:
    """Each sample's loss. `alignment` holds the emissions, the labels, the input lengths and the last states.

    The emissions become the forward variables, which the backward pass reads.
    """
    paths, labels, lengths, ends = alignment
    last = _sweep(paths.data, labels, lengths, ends.new_zeros(ends.shape), 1)
    return -last.gather(1, ends + _MARGIN).logaddexp(last.gather(1, ends + _MARGIN - 1)).view(-1)


def _listed(name: str, lengths: Lengths, samples: int, longest: int) -> list[int]:
    if isinstance(lengths, Tensor) and lengths.dtype not in dtypes.INTEGERS:
        raise RuntimeError(f"ctc_loss: got {name} of {lengths.dtype.name}; they must be integers")
    listed = list(map(operator.index, lengths.flatten().tolist() if isinstance(lengths, Tensor) else lengths))
    if len(listed) != samples or not all(0 <= length <= longest for length in listed):
        raise RuntimeError(f"ctc_loss: got {name} {listed}; it takes {samples}, each from 0 to {longest}")
    return listed


def _state_labels(targets: Tensor, lengths: list[int], blank: int) -> Tensor:
    """The label of each state, as [sample, state]. The states after a target's end are blank."""
    if targets.ndim == 1 and len(targets) == sum(lengths):
        starts = [0, *itertools.accumulate(lengths[:-1])]
    elif targets.ndim == 2 and len(targets) == len(lengths):
        starts = [sample * targets.shape[1] for sample in range(len(lengths))]
    else:
        raise RuntimeError(
            f"ctc_loss: got targets of shape {list(targets.shape)}; "
            f"it takes {len(lengths)} padded rows, or a vector of all {sum(lengths)} labels"
        )
    places = arange(max(lengths), device=targets.device)
    is_label = places < places.new_tensor(lengths)[:, None]
    labels = places.new_full((len(lengths), 2 * max(lengths) + 1), blank)
    found = targets.take((places.new_tensor(starts)[:, None] + places).where(is_label, 0))
    labels[:, 1::2] = found.to(dtypes.int64).where(is_label, blank)
    return labels


@op(FUNCTIONAL, accepts=(dtypes.float32, dtypes.float64))
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-likelihood of each target, given log-probabilities of [steps, batch, classes].

    "mean" first divides each loss by its target's length. `zero_infinity` gives 0 for a target that cannot be aligned.
    """
    reduction = chosen_reduction("ctc_loss", None, None, reduction)
    if log_probs.ndim not in (2, 3) or not log_probs.numel() or not 0 <= blank < log_probs.shape[-1]:
        raise RuntimeError(
            f"ctc_loss: got shape {list(log_probs.shape)} and blank={blank}; "
            "it takes [steps, batch, classes] or [steps, classes], none empty, and a blank among the classes"
        )
    batch = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    steps, samples, _ = batch.shape
    counts = _listed("target_lengths", target_lengths, samples, targets.size(-1))
    labels = _state_labels(targets.detach().to(batch.device), counts, blank)
    lengths = labels.new_tensor(_listed("input_lengths", input_lengths, samples, steps))[:, None]
    sizes = labels.new_tensor(counts)
    losses = _losses(batch, (_emissions(batch.detach(), labels), labels, lengths, 2 * sizes[:, None]), zero_infinity)
    if zero_infinity:
        losses = losses.where(losses != math.inf, 0)
    if reduction == "mean":
        losses = losses / sizes.clamp_min(1)
    return reduced(losses if batch is log_probs else losses.squeeze(0), reduction)
