"""The time loop of a recurrent layer, as one autograd node.

Each step is one matrix product and one pointwise kernel, in both the forward and the backward pass. Steps with equally
many rows run in one native loop.

The rows of a sequence are packed: `sizes[0]` rows for the first step, `sizes[1]` for the second, and so on, never
rising. A step updates that many rows of the state, and the rest keep their values.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflow.engine.autograd.backward import gradients_through
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.contraction import contract
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor, restrided
from evenflow.formula.expr import Expr, constant, where
from evenflow.fusion.loops import repeat
from evenflow.operators.linalg.matmul import linear
from evenflow.operators.nn.activations import relu
from evenflow.operators.pointwise.elementary import sigmoid
from evenflow.operators.pointwise.trigonometry import tanh
from evenflow.operators.shape.joining import cat

Values = Sequence[Any]  # formula terms, or whole tensors


class Cell(NamedTuple):
    """The arithmetic of a step. Each gate has a part that comes from the input, and one from the hidden state.

    `step(inputs, hiddens, state)` gives the new state, the hidden part first.
    `pullback(inputs, hiddens, state, grads)` gives the gradients of the gates' parts, and of the old state other than
    through `hiddens`. Where a gate `adds` its parts, they have one gradient, which is given once.
    """

    gates: int
    states: int
    adds: bool
    step: Callable[[Values, Values, Values], Values]
    pullback: Callable[[Values, Values, Values, Values], Values]


def _elman(activation: Callable[[Any], Any], chain: Callable[[Expr, Expr], Expr]) -> Cell:
    def step(inputs: Values, hiddens: Values, state: Values) -> Values:
        return [activation(inputs[0] + hiddens[0])]

    def pullback(inputs: Values, hiddens: Values, state: Values, grads: Values) -> Values:
        return chain(grads[0], step(inputs, hiddens, state)[0]), constant(0, grads[0].dtype)

    return Cell(1, 1, True, step, pullback)


def _lstm_gates(inputs: Values, hiddens: Values) -> Values:
    input_gate, forget_gate, candidate, output_gate = (a + b for a, b in zip(inputs, hiddens, strict=True))
    return sigmoid(input_gate), sigmoid(forget_gate), tanh(candidate), sigmoid(output_gate)


def _lstm_step(inputs: Values, hiddens: Values, state: Values) -> Values:
    input_gate, forget_gate, candidate, output_gate = _lstm_gates(inputs, hiddens)
    memory = forget_gate * state[1] + input_gate * candidate
    return output_gate * tanh(memory), memory


def _lstm_pullback(inputs: Values, hiddens: Values, state: Values, grads: Values) -> Values:
    input_gate, forget_gate, candidate, output_gate = _lstm_gates(inputs, hiddens)
    squashed = tanh(forget_gate * state[1] + input_gate * candidate)
    memory = grads[1] + grads[0] * output_gate * (1 - squashed * squashed)
    return (
        memory * candidate * input_gate * (1 - input_gate),
        memory * state[1] * forget_gate * (1 - forget_gate),
        memory * input_gate * (1 - candidate * candidate),
        grads[0] * squashed * output_gate * (1 - output_gate),
        constant(0, memory.dtype),
        memory * forget_gate,
    )


def _gru_gates(inputs: Values, hiddens: Values) -> Values:
    reset_gate = sigmoid(inputs[0] + hiddens[0])
    return reset_gate, sigmoid(inputs[1] + hiddens[1]), tanh(inputs[2] + reset_gate * hiddens[2])


def _gru_step(inputs: Values, hiddens: Values, state: Values) -> Values:
    _, update_gate, candidate = _gru_gates(inputs, hiddens)
    return [candidate + update_gate * (state[0] - candidate)]


def _gru_pullback(inputs: Values, hiddens: Values, state: Values, grads: Values) -> Values:
    reset_gate, update_gate, candidate = _gru_gates(inputs, hiddens)
    third = grads[0] * (1 - update_gate) * (1 - candidate * candidate)
    first, second = (
        third * hiddens[2] * reset_gate * (1 - reset_gate),
        grads[0] * (state[0] - candidate) * update_gate * (1 - update_gate),
    )
    return first, second, third, first, second, third * reset_gate, grads[0] * update_gate


CELLS = {
    "RNN_TANH": _elman(tanh, lambda grad, result: grad * (1 - result * result)),
    "RNN_RELU": _elman(relu, lambda grad, result: where(result <= 0, 0, grad)),
    "LSTM": Cell(4, 2, True, _lstm_step, _lstm_pullback),
    "GRU": Cell(3, 1, False, _gru_step, _gru_pullback),
}


def _gate_parts(cell: Cell, operands: Sequence[Expr]) -> tuple[Values, Values, Values]:
    """The input part of each gate, the hidden part, and the remaining operands."""
    return operands[: cell.gates], operands[cell.gates : 2 * cell.gates], operands[2 * cell.gates :]


@Map
def _update(*operands: Expr, mode: str) -> Values:
    inputs, hiddens, state = _gate_parts(CELLS[mode], operands)
    new = CELLS[mode].step(inputs, hiddens, state)
    return new[0], *state, *new


@Map
def _update_back(*operands: Expr, mode: str) -> Values:
    cell = CELLS[mode]
    inputs, hiddens, (from_output, from_product, *rest) = _gate_parts(cell, operands)
    state, (direct, *grads) = rest[: cell.states], rest[cell.states :]
    return cell.pullback(inputs, hiddens, state, [from_output + from_product + direct, *grads])


class Walk(NamedTuple):
    """Which cell runs over a packed sequence, how many rows each step has, and in which direction it runs."""

    mode: str
    sizes: Sequence[int]
    reverse: bool

    def run(
        self, step: Callable[..., None], by_row: Sequence[Tensor], carried: Sequence[Tensor], *shared: Tensor
    ) -> None:
        """Call `step` with its rows of each of `by_row`, as many first rows of `carried`, `shared` and the mode."""
        runs, start = [], 0
        for rows, steps in itertools.groupby(self.sizes):
            runs.append((start, rows, count := len(list(steps))))
            start += rows * count
        for start, rows, count in runs[::-1] if self.reverse else runs:
            first, ahead = (start + rows * (count - 1), -rows) if self.reverse else (start, rows)
            moving = [(_rows(each, first, rows), ahead * each._meta.strides[0]) for each in by_row]
            moving += [(each, 0) for each in (*(_rows(each, 0, rows) for each in carried), *shared)]
            if rows:
                repeat(step, count, moving, self.mode)


def _rows(matrix: Tensor, start: int, count: int) -> Tensor:
    strides = matrix._meta.strides
    return restrided(matrix, (count, matrix._meta.shape[1]), strides, start * strides[0])


def _columns(matrix: Tensor, width: int, start: int = 0, count: int | None = None) -> list[Tensor]:
    """Views of `count` blocks of `width` columns, from block `start` on. By default they reach the end."""
    (rows, columns), strides = matrix._meta.shape, matrix._meta.strides
    stop = columns // width if count is None else start + count
    return [restrided(matrix, (rows, width), strides, block * width * strides[1]) for block in range(start, stop)]


def _step(inputs: Tensor, tape: Tensor, output: Tensor, *rest: Any) -> None:
    *state, weight, bias, mode = rest
    gates, width = weight.shape
    contract(_columns(tape, gates, 0, 1)[0], "bg", state[0], "bh", weight, "gh", bias)
    hiddens, before = _columns(tape, width, 0, gates // width), _columns(tape, width, gates // width)
    _update.several(*_columns(inputs, width), *hiddens, *state, out=[output, *before, *state], mode=mode)


def _step_back(inputs: Tensor, tape: Tensor, from_output: Tensor, parts: Tensor, through: Tensor, *rest: Any) -> None:
    """`parts` gets the gradients of the gates' parts, and `through` that of the hidden state through its product."""
    *direct, weight, mode = rest
    gates, width = weight.shape
    hiddens, before = _columns(tape, width, 0, gates // width), _columns(tape, width, gates // width)
    operands = *_columns(inputs, width), *hiddens, from_output, through, *before, *direct
    _update_back.several(*operands, out=[*_columns(parts, width), *direct], mode=mode)
    contract(through, "bh", _columns(parts, gates)[-1], "bg", weight, "gh")


def _backward_through_time(
    grads: Sequence[Tensor | None],
    needs: Sequence[bool],
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    state: Sequence[Tensor],
    walk: Walk,
    second_result: Tensor,
) -> Values:
    cell, tape, (gates, width) = CELLS[walk.mode], second_result, weight.shape
    hidden = _columns(tape, width, cell.gates, 1)[0]
    wanted = zip((grads[0], *grads[2:]), (hidden, *state), strict=True)
    given = [like.new_zeros(like.shape) if grad is None else grad for grad, like in wanted]
    if MODE.enabled:
        return gradients_through(functools.partial(_unrolled, walk, None), (inputs, weight, bias, *state), given, needs)
    carried, through = [each.new_empty(each.shape).copy_(each) for each in given[1:]], inputs.new_zeros(state[0].shape)
    parts = inputs.new_empty(len(inputs), gates if cell.adds else 2 * gates)
    backwards = walk._replace(reverse=not walk.reverse)
    backwards.run(_step_back, [inputs, tape, given[0], parts], [through, *carried], weight)
    carried[0] += through
    for_inputs, for_hiddens = (_columns(parts, gates)[index] for index in (0, -1))
    for_weight = contract(weight.new_empty(weight.shape), "gh", for_hiddens, "ng", hidden, "nh") if needs[1] else None
    return for_inputs, for_weight, for_hiddens.sum(0) if needs[2] else None, *carried


@differentiable({("inputs", "weight", "bias", "state"): _backward_through_time})
def _recurrence(inputs: Tensor, weight: Tensor, bias: Tensor, state: Sequence[Tensor], walk: Walk) -> Sequence[Tensor]:
    """The outputs, a tape, and the last state. A row of the tape has the gates' hidden parts and the incoming state."""
    gates, width = weight.shape
    output, tape = (inputs.new_empty(len(inputs), columns) for columns in (width, gates + len(state) * width))
    state = [each.new_empty(each.shape).copy_(each) for each in state]
    walk.run(_step, [inputs, tape, output], state, weight, bias)
    return output, tape, *state


def _unrolled(
    walk: Walk, projection: Tensor | None, inputs: Tensor, weight: Tensor, bias: Tensor, *state: Tensor
) -> Sequence[Tensor]:
    """The results of `_recurrence`, computed op by op so that autograd records every step."""
    cell, outputs, steps = CELLS[walk.mode], [], inputs.split(list(walk.sizes))
    for rows in steps[::-1] if walk.reverse else steps:
        active = [each[: len(rows)] for each in state]
        hiddens = linear(active[0], weight, bias)
        hidden, *rest = cell.step(rows.chunk(cell.gates, 1), hiddens.chunk(cell.gates, 1), active)
        outputs.append(hidden if projection is None else hidden @ projection.t())
        pairs = zip((outputs[-1], *rest), state, strict=True)
        state = tuple(new if len(new) == len(old) else cat([new, old[len(new) :].to(new.dtype)]) for new, old in pairs)
    return cat(outputs[::-1] if walk.reverse else outputs), *state


def recur(
    walk: Walk, inputs: Tensor, state: Sequence[Tensor], weight: Tensor, bias: Tensor | None, projection: Tensor | None
) -> Sequence[Tensor]:
    """The output rows and the last state. `inputs` holds the input's part of the gates, for all steps."""
    cell, batch, (gates, width) = CELLS[walk.mode], walk.sizes[0], weight.shape
    bias = weight.new_zeros(gates) if bias is None else bias
    got = [list(each.shape) for each in (inputs, bias, *state)]
    wanted = [[sum(walk.sizes), gates], [gates], [batch, width], [batch, gates // cell.gates]][: 2 + cell.states]
    if got != wanted or not 0 <= min(walk.sizes) <= max(walk.sizes) <= batch:
        raise RuntimeError(f"{walk.mode}: the gates, bias and state have shapes {got}; the weights take {wanted}")
    # Under autocast only the products are in a half, and the state keeps its own dtype. The fused loop has one dtype.
    has_one_dtype = inputs.is_floating_point() and all(each.dtype is inputs.dtype for each in (weight, bias, *state))
    if projection is None and gates == cell.gates * width > 0 and has_one_dtype:
        output, _, *last = _recurrence(inputs, weight, bias, state, walk)
        return output, *last
    return _unrolled(walk, projection, inputs, weight, bias, *state)
