"""Captures a graph by running a function once, and noting each launch that its thread makes.

The graph is a pure function of the inputs and of the buffers that it holds. So threads can share it, and after a fault
the function can run again to raise the error. A function that is not pure is stopped before it has any effect.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from evenflow.core.callers import users_line
from evenflow.core.devices import CPU, Device
from evenflow.core.dtypes import DType, uint8
from evenflow.core.meta import packed_meta
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import copy
from evenflow.engine.tensor import Tensor, allocate, view_of_buffer, wrap_buffer
from evenflow.fusion.graph import Graph, Node, Ref, Slot, covers, flattened
from evenflow.fusion.steering import Steering, is_printing
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Buffer, Launch, Strided, origin_of, written_positions
from evenflow.runtime.observer import Dependence, Observer, observing
from evenflow.runtime.tracking import notes_on


class UntraceableError(BaseException):
    """The function has no graph. This is no `Exception`, so that the function's own handlers let it through."""


class FaultError(UntraceableError):
    """A kernel reported a fault, so the function took a way that it may not take with other inputs."""


class _Memory(NamedTuple):
    """An operand of a launch, before its buffer is given a slot."""

    buffer: Buffer
    dtype: DType
    offset: int


def capture(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Strided], steering: Steering
) -> tuple[Graph, Dependence]:
    """The graph of a function for inputs with these metas, and the buffers that it holds."""
    # On copies, an input cannot be taken for another one, or for a weight that shares its memory.
    copies = list(map(_own_copy, inputs))
    recorder = _Recorder(copies, steering)
    with plans.fast_paths_disabled(), observing(recorder):
        results = [recorder.result(each) for each in function(*copies)]
    if recorder.refusal:  # the function caught it
        raise recorder.refusal
    for given, own, slot in zip(inputs, copies, recorder.inputs, strict=True):
        if own._meta is not given._meta or recorder.ref(_memory_of(own)) != Ref(slot, own.dtype):
            raise UntraceableError("it changes the shape or the memory of an input")
    refs = [Ref(slot, each.dtype) for slot, each in zip(recorder.inputs, copies, strict=True)]
    return Graph(recorder.device or CPU, refs, recorder.nodes, results), recorder.dependence


def _own_copy(tensor: Strided) -> Tensor:
    own, span = allocate(tensor._meta), tensor._meta.restrided([tensor._meta.last + 1], [1])
    copy(view_of_buffer(tensor._buffer, span, tensor._offset), out=view_of_buffer(own._buffer, span, 0))
    return own


def _memory_of(operand: Any) -> Any:
    return _Memory(operand._buffer, operand._meta.dtype, operand._offset) if isinstance(operand, Strided) else operand


class _Recorder(Observer):
    packs_weights = True

    def __init__(self, inputs: Sequence[Tensor], steering: Steering) -> None:
        self.nodes: list[Node] = []
        self.device = inputs[0].device if inputs else None
        self.refusal: UntraceableError | None = None
        self.dependence, self._steering = Dependence(), steering
        # The references are weak, so that the run takes no more memory than any other. None stands for host bytes.
        self._slots: dict[int, tuple[weakref.ref[Buffer], Slot | None]] = {}
        self.inputs = [Slot(each._buffer.nbytes, is_input=True) for each in inputs]
        self._input_dtypes = {slot: each.dtype for slot, each in zip(self.inputs, inputs, strict=True)}
        self._constants: set[Slot] = set()
        self._varying = set(self.inputs)  # the slots whose elements may be others on another run
        for tensor, slot in zip(inputs, self.inputs, strict=True):
            self._assign(tensor._buffer, slot)

    def allocated(self, buffer: Buffer) -> None:
        self._assign(buffer, Slot(buffer.nbytes))

    def filled(self, buffer: Buffer) -> None:
        self._assign(buffer, None)

    def read(self, tensor: Strided) -> Any:
        if is_printing():
            return None
        if (example := self._steering.read(tensor)) is not None:
            return example
        if self._varies(tensor._buffer):
            self.untraceable("reads the elements of a tensor on the host")
        return self.filled(tensor._buffer)  # the host may write them too

    def untraceable(self, what: str) -> NoReturn:
        self.refusal = UntraceableError("it {}, at {}:{}".format(what, *users_line()))
        raise self.refusal

    def launch(self, launch: Launch, arguments: Sequence[Any]) -> int:
        if is_printing():
            return launch(*arguments)
        tensors = [each for each in arguments if isinstance(each, Strided)]
        device = tensors[0]._meta.device
        if self.device not in (None, device) and not any(self._varies(each._buffer) for each in tensors):
            for each in tensors:  # a constant is on its way to the graph's device
                self.filled(each._buffer)
            return launch(*arguments)
        self._use_device(device)
        if not hasattr(launch, "origin"):
            self.untraceable("computes with complex numbers")
        for step, operands in flattened(launch, list(map(_memory_of, arguments))):
            self._add(step, operands)
        if launch(*arguments):
            self.refusal = FaultError("a kernel reported a fault")
            raise self.refusal
        return 0

    def result(self, tensor: Tensor) -> tuple[Ref, Any]:
        self._use_device(tensor.device)
        if tensor.requires_grad or tensor._is_sparse or not type(tensor).__module__.startswith("evenflow"):
            self.untraceable("returns a tensor that requires grad, is sparse or is of a subclass")
        ref = self.ref(_memory_of(tensor))
        return self.result(tensor.clone()) if ref.slot in self._constants else (ref, tensor._meta)

    def ref(self, memory: _Memory) -> Ref:
        buffer, dtype, offset = memory
        reference, slot = self._slots.get(id(buffer), (lambda: None, None))
        size = buffer.nbytes
        if reference() is not buffer:  # it is older than this run
            is_steady = backend_of(self.device or CPU).tracks_writes and not notes_on(buffer).is_exported
            slot, self.dependence.buffers[id(buffer)] = Slot(size, buffer=buffer, is_steady=is_steady), buffer
            self._varying.add(self._assign(buffer, slot))
        elif slot is None:
            slot = self._assign(buffer, Slot(size, buffer=self._copy_of(buffer), is_steady=True))
            self._constants.add(slot)
        if self._input_dtypes.get(slot, dtype) is not dtype:
            self.untraceable("views an input as another dtype")
        return Ref(slot, dtype, offset)

    def _add(self, launch: Launch, operands: Sequence[Any]) -> None:
        kernel, arguments = origin_of(launch)
        refs = [self.ref(each) if type(each) is _Memory else each for each in operands]
        for position in written_positions(kernel, arguments):
            if not (ref := refs[position]).slot.is_temporary:
                self.untraceable("writes to an input, a constant or a tensor that outlives the call")
            if kernel == "map" and covers(arguments[1], arguments[2][position], ref):
                # What the buffer held is gone. With a slot for each version, an in-place op fuses like any other.
                refs[position] = ref._replace(slot=self._assign(operands[position].buffer, Slot(ref.slot.nbytes)))
        self.nodes.append(node := Node(kernel, arguments, refs, launch))
        if not self._varying.isdisjoint(node.reads):
            self._varying.update(node.writes)

    def _varies(self, buffer: Buffer) -> bool:
        reference, slot = self._slots.get(id(buffer), (lambda: None, None))
        return reference() is not buffer or slot in self._varying

    def _assign(self, buffer: Buffer, slot: Any) -> Any:
        self._slots[id(buffer)] = weakref.ref(buffer), slot
        return slot

    def _use_device(self, device: Device) -> None:
        self.device = self.device or device
        if device != self.device or device.type == "meta":
            self.untraceable("uses two devices, or the meta device")

    def _copy_of(self, buffer: Buffer) -> Buffer:
        """The buffer's present bytes. They may be an array's, which its owner can change."""
        with observing(Observer()):
            return copy(wrap_buffer(buffer, packed_meta(uint8, (buffer.nbytes,), self.device or CPU), 0))._buffer
