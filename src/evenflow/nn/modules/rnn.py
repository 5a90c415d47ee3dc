"""Recurrent layers and their cells. The loop over time is in `operators.nn.recurrent`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

from evenflow import _functions as ops
from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType, float32
from evenflow.engine.dispatch.autocast import AUTOCAST, casting_to
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import empty_parameter, fill_uniform, non_default_settings
from evenflow.nn.modules.module import Module
from evenflow.nn.utils.rnn import PackedSequence
from evenflow.operators.nn.recurrent import CELLS, Walk, recur

Hidden = Tensor | Sequence[Tensor] | None  # an LSTM's state is a pair


def _elman_mode(nonlinearity: str, refusal: type[Exception]) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise refusal(f"RNN: got {nonlinearity=}; it takes 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    input_size: int
    hidden_size: int

    def reset_parameters(self) -> None:
        """Initialise the parameters again, at random."""
        fill_uniform(self.hidden_size, *self.parameters())

    def _require_rank(self, input: Tensor, *ranks: int) -> None:
        if input.ndim not in ranks:
            taken = " or ".join(map(str, ranks))
            raise ValueError(f"{type(self).__name__}: got shape {list(input.shape)}; it takes {taken} dimensions")
        if input.shape[-1] != self.input_size:
            raise RuntimeError(f"{type(self).__name__}: got {input.shape[-1]} features; it takes {self.input_size}")

    def _first_state(self, hx: Hidden, input: Tensor, shapes: list[list[int]]) -> list[Tensor]:
        if hx is None:
            return [input.new_zeros(shape) for shape in shapes]
        state = [hx] if isinstance(hx, Tensor) else list(hx)
        if (got := [list(each.shape) for each in state]) != shapes:
            raise RuntimeError(f"{type(self).__name__}: got a state of shapes {got}; this input takes {shapes}")
        if not AUTOCAST.dtype and any(each.dtype is not input.dtype for each in state):
            raise RuntimeError(f"{type(self).__name__}: the state must have the input's dtype, {input.dtype.name}")
        return state

    def _run(self, walk: Walk, rows: Tensor, state: Sequence[Tensor], suffix: str = "") -> Sequence[Tensor]:
        def weight(name: str) -> Any:
            return getattr(self, name + suffix, None)

        inputs = F.linear(rows, weight("weight_ih"), weight("bias_ih"))
        return recur(walk, inputs, state, weight("weight_hh"), weight("bias_hh"), weight("weight_hr"))


class RNNBase(_Recurrent):
    """A stack of recurrent layers. `mode` is "RNN_TANH", "RNN_RELU", "LSTM" or "GRU"."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._check_settings()
        gates, width, directions = CELLS[mode].gates * hidden_size, proj_size or hidden_size, self._directions()
        self._all_weights: list[list[str]] = []
        for depth in range(num_layers):
            shapes = {
                "weight_ih": [gates, width * len(directions) if depth else input_size],
                "weight_hh": [gates, width],
            }
            shapes |= {"bias_ih": [gates], "bias_hh": [gates]} if bias else {}
            shapes |= {"weight_hr": [proj_size, hidden_size]} if proj_size else {}
            for direction in directions:
                self._all_weights.append([f"{name}_l{depth}{direction}" for name in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values(), strict=True):
                    self.register_parameter(name, empty_parameter(shape, device, dtype))
        self.reset_parameters()

    def _check_settings(self) -> None:
        name = type(self).__name__
        if self.mode not in CELLS:
            raise ValueError(f"{name}: got mode={self.mode!r}; it takes {', '.join(CELLS)}")
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"{name}: got dropout={self.dropout}; it must lie between 0 and 1")
        if min(self.input_size, self.hidden_size, self.num_layers) <= 0:
            raise ValueError(f"{name}: `input_size`, `hidden_size` and `num_layers` must be positive")
        if self.proj_size and not (self.mode == "LSTM" and 0 < self.proj_size < self.hidden_size):
            raise ValueError(f"{name}: got proj_size={self.proj_size}; only an LSTM takes one, below its hidden size")
        if self.dropout and self.num_layers == 1:
            warnings.warn(f"{name}: dropout goes between layers, so with one layer it does nothing", stacklevel=4)

    def _directions(self) -> Sequence[str]:
        return ("", "_reverse") if self.bidirectional else ("",)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Do nothing: the weights need not be in one block of memory here."""

    def _state_shapes(self, *batch: int) -> list[list[int]]:
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: CELLS[self.mode].states]
        return [[self.num_layers * len(self._directions()), *batch, width] for width in widths]

    def _stack(self, rows: Tensor, sizes: Sequence[int], state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if not sizes:
            raise RuntimeError(f"{type(self).__name__}: got a sequence with no steps")
        firsts, lasts = zip(*(each.unbind() for each in state), strict=True), []
        for depth in range(self.num_layers):
            rows = F.dropout(rows, self.dropout, self.training) if depth else rows
            runs = [
                self._run(Walk(self.mode, sizes, bool(direction)), rows, next(firsts), f"_l{depth}{direction}")
                for direction in self._directions()
            ]
            rows = ops.cat([run[0] for run in runs], 1) if self.bidirectional else runs[0][0]
            lasts += [run[1:] for run in runs]
        return rows, [ops.stack(each) for each in zip(*lasts, strict=True)]

    def _stack_cast(self, rows: Tensor, sizes: Sequence[int], state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """`_stack`. Under autocast, PyTorch runs an LSTM on sequences of one length as one op, which gives halves."""
        half = AUTOCAST.dtype
        is_plain = self.mode == "LSTM" and not self.proj_size and len(set(sizes)) == 1
        if not (half and is_plain and self.weight_ih_l0.dtype is float32 and rows.dtype in (float32, half)):
            return self._stack(rows, sizes, state)
        with casting_to(None):
            rows, state = self._stack(rows.float(), sizes, [each.float() for each in state])
        return rows.to(half), [each.to(half) for each in state]

    def _on_packed(self, input: PackedSequence, hx: Hidden) -> tuple[PackedSequence, list[Tensor]]:
        def ordered(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
            return state if order is None else [each.index_select(1, order) for each in state]

        self._require_rank(input.data, 2)
        sizes = input.batch_sizes.tolist()
        state = self._first_state(hx, input.data, self._state_shapes(sizes[0]))
        rows, state = self._stack_cast(input.data, sizes, ordered(state, input.sorted_indices))
        return input._replace(data=rows), ordered(state, input.unsorted_indices)

    def _on_padded(self, input: Tensor, hx: Hidden) -> tuple[Tensor, list[Tensor]]:
        self._require_rank(input, 2, 3)
        if input.ndim == 2:
            state = [each.unsqueeze(1) for each in self._first_state(hx, input, self._state_shapes())]
            rows, state = self._stack_cast(input, [1] * len(input), state)
            return rows, [each.squeeze(1) for each in state]
        steps = input.transpose(0, 1) if self.batch_first else input
        length, batch, _ = steps.shape
        state = self._first_state(hx, input, self._state_shapes(batch))
        rows, state = self._stack_cast(steps.flatten(0, 1), [batch] * length, state)
        output = rows.view(length, batch, rows.shape[1])
        return output.transpose(0, 1) if self.batch_first else output, state

    def forward(self, input: Tensor | PackedSequence, hx: Hidden = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and each layer's last state."""
        given, dtype = (input.data if isinstance(input, PackedSequence) else input).dtype, self.weight_ih_l0.dtype
        if given is not dtype and not AUTOCAST.dtype:
            raise ValueError(f"{type(self).__name__}: got {given.name}, but the weights are {dtype.name}; convert one")
        output, state = self._on_packed(input, hx) if isinstance(input, PackedSequence) else self._on_padded(input, hx)
        return output, tuple(state) if self.mode == "LSTM" else state[0]

    def extra_repr(self) -> str:
        rest = non_default_settings(
            self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return f"{self.input_size}, {self.hidden_size}{rest}"


class RNN(RNNBase):
    """Elman's recurrent network. The arguments after `nonlinearity` are those of `RNNBase`, from `bias`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_elman_mode(nonlinearity, ValueError), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. Its state is a pair. The other arguments are those of `RNNBase`, from `num_layers`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. The other arguments are those of `RNNBase`, from `num_layers`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One step of a recurrent layer."""

    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = self._gates * hidden_size
        self.weight_ih = empty_parameter((gates, input_size), device, dtype)
        self.weight_hh = empty_parameter((gates, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, empty_parameter(gates, device, dtype, bias))
        self.reset_parameters()

    def _step(self, mode: str, input: Tensor, hx: Hidden) -> Sequence[Tensor]:
        self._require_rank(input, 1, 2)
        shape = [*input.shape[:-1], self.hidden_size]
        state = self._first_state(hx, input, [shape] * CELLS[mode].states)
        if input.ndim == 1:
            batch_of_one = self._step(mode, input.unsqueeze(0), [each.unsqueeze(0) for each in state])
            return [each.squeeze(0) for each in batch_of_one]
        return self._run(Walk(mode, [len(input)], False), input, state)[1:]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{non_default_settings(self, bias=True)}"


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_elman_mode(self.nonlinearity, RuntimeError), input, hx)[0]

    def extra_repr(self) -> str:
        return super().extra_repr() + non_default_settings(self, nonlinearity="tanh")


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`."""

    _gates = 4

    def forward(self, input: Tensor, hx: Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
        return tuple(self._step("LSTM", input, hx))


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
