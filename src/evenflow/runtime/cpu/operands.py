"""How a kernel reads and writes its operands, a vector at a time."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenflow.core.dtypes import DType, bool_, float32, int64
from evenflow.formula.program import Program, program_cache
from evenflow.runtime.cpu.builder import Pointer, Value, from_lanes, literal, select, stack_array, transposed, vector_of
from evenflow.runtime.cpu.kernel import Kernel
from evenflow.runtime.cpu.loop_nest import advanced
from evenflow.runtime.cpu.lowering import Lowering
from evenflow.runtime.cpu.target import Target
from evenflow.runtime.interface import Access, Source
from evenflow.runtime.shared.dims import Dim

SHORT_FORMULA = 24  # nodes
_WORK_PER_TASK = 1 << 17  # about 10 microseconds: worth another thread
_KIND, _KNOWN_STEPS = operator.attrgetter("dtype", "source"), {0: 0, 1: 1, 2: 2}


class Operand(NamedTuple):
    """What a kernel is specialised on. `step` is the stride between lanes if that is 0, 1 or 2, and None otherwise."""

    dtype: DType
    source: Source
    step: int | None


def along(dim: Dim, accesses: Sequence[Access]) -> tuple[Operand, ...]:
    """The specialisation of each operand, for a kernel whose vectors lie along `dim`."""
    return _specialised(tuple(map(_KIND, accesses)), tuple(map(_KNOWN_STEPS.get, dim[1])))


@program_cache
def _specialised(kinds: Sequence[tuple[DType, Source]], steps: Sequence[int | None]) -> tuple[Operand, ...]:
    return tuple(Operand(*kind, step) for kind, step in zip(kinds, steps, strict=True))


@program_cache
def task_size(*programs: Program) -> int:
    """The number of points in one task, from a rough cost of each point."""
    costs = {"libm": 100, "loop": 50, "near_quotient": 20, "displaced": 10, "constant": 0}
    cost = sum(costs.get(node.opcode, 1) for program in programs for node in program.nodes)
    return max(1024, _WORK_PER_TASK // (cost + 4))


def vector_widths(processor: Target, operands: Sequence[Operand], *programs: Program) -> tuple[int, ...]:
    """The vector width of the main loop, and then those of the tail loops that finish a row."""
    nodes = [node for program in programs for node in program.nodes]
    if any(node.opcode == "libm" for node in nodes) and not any(node.opcode == "loop" for node in nodes):
        return (1,)
    streamed = [operand.dtype for operand in operands if operand.source is Source.MEMORY and operand.step]
    natural = processor.lanes(max([float32, *streamed], key=lambda dtype: dtype.itemsize))
    # Narrow elements need more lanes to fill a register.
    wide = min(4 * natural, max(map(processor.lanes, streamed), default=natural))
    if wide == natural or len(nodes) > SHORT_FORMULA or any(operand.step not in (0, 1) for operand in operands):
        return natural, 1
    return wide, natural, 1


class Operands:
    """The operands of the kernel being written: outputs first, then the inputs of its program."""

    def __init__(self, kernel: Kernel, operands: Sequence[Operand], outputs: int, strides: Sequence[Value]) -> None:
        self._kernel, self._operands, self._outputs = kernel, operands, outputs
        self.strides = [
            run if each.step is None else literal(each.step) for each, run in zip(operands, strides, strict=True)
        ]
        self._pointers = [Pointer.at(kernel.operands[index], each.dtype) for index, each in enumerate(operands)]
        self._known = {
            index: kernel.operands[index] != 0
            if each.dtype is bool_
            else (kernel.operands + index).to(each.dtype).load()
            for index, each in enumerate(operands)
            if each.source is Source.SCALAR
        }

    @contextlib.contextmanager
    def in_row(self, program: Program, offsets: Sequence[Value]) -> Iterator[None]:
        """Read the inputs that are constant along a row once. LLVM cannot know that no store changes them."""
        read = {self._outputs + node.detail for node in program.nodes if node.opcode == "input"}
        with self.given(
            {index: self.load(index, offsets[index], 1) for index in read if self._operands[index].step == 0}
        ):
            yield

    @contextlib.contextmanager
    def given(self, values: dict[int, Value]) -> Iterator[None]:
        """Take these values for some operands, in place of loading them."""
        outside, self._known = self._known, self._known | values
        yield
        self._known = outside

    def square(self, index: int, offset: Value, lanes: int) -> Pointer:
        """`lanes` rows of as many columns, transposed onto the stack, of an operand whose rows are neighbours."""
        start, staged = self._pointers[index] + offset, stack_array(self._operands[index].dtype, lanes * lanes)
        columns = [(start + self.strides[index] * column).load(lanes) for column in range(lanes)]
        for row, vector in enumerate(transposed(columns)):
            (staged + row * lanes).store(vector)
        return staged

    def at_column(self, offsets: Sequence[Value], column: Value) -> list[Value]:
        return advanced(offsets, self.strides, column)

    def evaluate(self, program: Program, offsets: Sequence[Value], lanes: int) -> list[Value]:
        def read(input: int, displacement: Value | None) -> Value:
            return self.load(self._outputs + input, offsets[self._outputs + input], lanes, displacement)

        lowering = Lowering(read, lanes)
        results = lowering.results(program)
        for failed, fault in lowering.failures:
            self._kernel.faults.value |= select(failed.any(), fault, 0)
        return results

    def load(self, index: int, offset: Value, lanes: int, displacement: Value | None = None) -> Value:
        _, source, step = self._operands[index]
        if index in self._known and displacement is None:
            return self._known[index]
        if source is Source.POSITION:
            return offset if step == 0 else self.strides[index] * vector_of(range(lanes), int64) + offset
        if displacement is not None and displacement.lanes == 1:
            offset, displacement = offset + displacement, None
        start = self._pointers[index] + offset
        if displacement is not None:
            return from_lanes([start[self.strides[index] * lane + displacement.lane(lane)] for lane in range(lanes)])
        if step in (0, 1) or lanes == 1:
            return start.load(lanes if step else 1)
        if step == 2:
            # Two loads that overlap by one element, so that neither reads past the last.
            picks = [2 * lane + (2 * lane >= lanes) for lane in range(lanes)]
            return start.load(lanes).shuffle(picks, (start + (lanes - 1)).load(lanes))
        return from_lanes([start[self.strides[index] * lane] for lane in range(lanes)])

    def store(self, values: Sequence[Value], offsets: Sequence[Value], lanes: int, first: int = 0) -> None:
        """Write the values to the operands from `first` on."""
        for index, value in enumerate(values, first):
            start = self._pointers[index] + offsets[index]
            if self._operands[index].step == 1:
                start.store(value.splat(lanes))
            else:
                for lane in range(lanes):
                    start[self.strides[index] * lane] = value.lane(lane)
