"""Launches that have been put off, in a form that is equal for two runs of the same code on the same shapes."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from evenflow.core.devices import CPU
from evenflow.core.dtypes import DType
from evenflow.core.meta import packed_meta
from evenflow.engine.tensor import Tensor, wrap_buffer
from evenflow.fusion.graph import Argument, Graph, Node, Ref, Slot, covers, flattened
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Buffer, Launch, Strided, origin_of, written_positions

# An operand in memory is the number of a view and an offset from that view's start. None stands for the next scalar.
_Call = tuple[Launch, tuple[tuple[int, int] | None, ...]]


class Record:
    """A buffer that has no elements yet is held weakly. If it dies before the record runs, it needs no memory."""

    def __init__(self) -> None:
        self.device = CPU
        self.calls: list[_Call] = []
        self.scalars: list[Any] = []
        self.held_bytes = self.written_bytes = 0
        self._unfilled: dict[int, weakref.ref[Buffer]] = {}  # by id, like the next
        self._numbers: dict[int, int] = {}
        self._references: list[weakref.ref[Buffer]] = []  # by number, like the next three
        self._sizes: list[int] = []
        self._held: dict[int, Buffer] = {}
        self._written: set[int] = set()
        # A view is a buffer seen as one dtype. It starts at its first operand, so any slice of a dataset matches.
        self._views: dict[tuple[int, DType], tuple[int, int]] = {}

    def allocated(self, buffer: Buffer) -> None:
        self._unfilled[id(buffer)] = weakref.ref(buffer)

    def filled(self, buffer: Buffer) -> None:
        self._unfilled.pop(id(buffer), None)

    def conflicts(self, buffer: Buffer, is_write: bool) -> bool:
        """Whether the record has to run before something else reads the buffer, or writes to it."""
        number = self._number_of(buffer)
        return number is not None and (is_write or number in self._written)

    def add(self, launch: Launch, arguments: Sequence[Any], written: Iterable[int]) -> None:
        operands: list[tuple[int, int] | None] = []
        scalars = []
        for each in arguments:
            if not isinstance(each, Strided):
                scalars.append(each)
                operands.append(None)
                continue
            if (number := self._number_of(each._buffer)) is None:
                number = self._enter(each._buffer)
            if (view := self._views.get(key := (number, each._meta.dtype))) is None:
                view = self._views[key] = len(self._views), each._offset * (number in self._held)
            operands.append((view[0], each._offset - view[1]))
        for position in written:
            self._written.add(self._numbers[id(arguments[position]._buffer)])
            self.written_bytes += arguments[position]._meta.nbytes
        self.scalars += scalars
        self.calls.append((launch, tuple(operands)))

    def _number_of(self, buffer: Buffer) -> int | None:
        number = self._numbers.get(id(buffer))
        return number if number is not None and self._references[number]() is buffer else None

    def _enter(self, buffer: Buffer) -> int:
        number, reference = len(self._references), self._unfilled.get(id(buffer))
        if reference is None or reference() is not buffer:
            reference, self._held[number] = weakref.ref(buffer), buffer
            self.held_bytes += buffer.nbytes
        self._references.append(reference)
        self._sizes.append(buffer.nbytes)
        self._numbers[id(buffer)] = number
        return number

    def buffers(self) -> list[Buffer | None]:
        """The buffers that are still alive. The methods below take this list, so that all see the same ones."""
        return [reference() for reference in self._references]

    def structure(self, buffers: Sequence[Buffer | None]) -> Hashable:
        """All that `graph` depends on, but for the scalars."""
        deaths = tuple([each is None for each in buffers])
        return self.device, tuple(self.calls), tuple(self._views), tuple(self._sizes), tuple(self._held), deaths

    def only_read(self) -> dict[int, Buffer]:
        """The older buffers that it does not write to, by number."""
        return {number: buffer for number, buffer in self._held.items() if number not in self._written}

    def inputs(self, buffers: Sequence[Buffer | None]) -> list[Tensor]:
        """The tensors for the inputs of `graph`."""
        views = self._views.items()
        return [self._tensor(buffers[n], dtype, start) for (n, dtype), (_, start) in views if buffers[n] is not None]

    def graph(self, buffers: Sequence[Buffer | None], varying: Sequence[int], steady: Collection[int]) -> Graph:
        """The scalars whose numbers are `varying` become inputs, after the tensors. The others become constants.

        The buffers whose numbers are `steady` are taken for weights.
        """
        slots, views, nodes = list(map(Slot, self._sizes)), list(self._views), []
        parameters = {number: Argument() for number in varying}
        scalars = (parameters.get(number, each) for number, each in enumerate(self.scalars))
        for whole, operands in self.calls:
            given = [_Operand(*views[each[0]], each[1]) if each else next(scalars) for each in operands]
            for launch, own in flattened(whole, given):
                kernel, arguments = origin_of(launch)
                refs = [Ref(slots[x.number], x.dtype, x.offset) if type(x) is _Operand else x for x in own]
                for position in written_positions(kernel, arguments) if kernel == "map" else ():
                    number, ref = own[position].number, refs[position]
                    if number not in self._held and covers(arguments[1], arguments[2][position], ref):
                        slots[number] = Slot(ref.slot.nbytes)  # a new version, so that an in-place op can fuse
                        refs[position] = ref._replace(slot=slots[number])
                nodes.append(Node(kernel, arguments, refs, launch))
        for number, (slot, buffer) in enumerate(zip(slots, buffers, strict=True)):
            slot.is_input, slot.is_steady = buffer is not None, number in steady
        inputs = [Ref(slots[number], dtype) for number, dtype in views if slots[number].is_input]
        return Graph(self.device, [*inputs, *parameters.values()], nodes, [])

    def run(self, buffers: Sequence[Buffer | None]) -> None:
        """Run the launches one by one. A buffer that has died gets memory from its first use to its last."""
        memory, scalars, allocator = list(buffers), iter(self.scalars), backend_of(self.device).allocator
        views = [(number, dtype, start) for (number, dtype), (_, start) in self._views.items()]
        last_use = {views[each[0]][0]: call for call in self.calls for each in call[1] if each}

        def tensor(view: int, offset: int) -> Tensor:
            number, dtype, start = views[view]
            if memory[number] is None:
                memory[number] = allocator(self._sizes[number])()
            return self._tensor(memory[number], dtype, start + offset)

        for call in self.calls:
            launch, operands = call
            launch(*[tensor(*each) if each else next(scalars) for each in operands])
            for number in (views[each[0]][0] for each in operands if each):
                if last_use[number] is call:
                    memory[number] = None

    def _tensor(self, buffer: Buffer, dtype: DType, offset: int) -> Tensor:
        return wrap_buffer(buffer, packed_meta(dtype, (), self.device), offset)


class _Operand(NamedTuple):
    number: int  # of the buffer
    dtype: DType
    offset: int
