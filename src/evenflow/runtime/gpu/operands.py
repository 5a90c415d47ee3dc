"""How a kernel finds its operands: the C that is written for a formula, and the arguments that go with it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evenflow.core.dtypes import bool_, float64
from evenflow.core.shapes import Shape
from evenflow.formula.expr import constant
from evenflow.formula.program import Fold, Program
from evenflow.runtime.gpu.driver import Driver, Kernel, Memory
from evenflow.runtime.gpu.rendering import Reader, Rendering, RenderingWithoutFloat64, c_type
from evenflow.runtime.gpu.scalars import scalars_of
from evenflow.runtime.gpu.sizes import Sizes
from evenflow.runtime.interface import Access, Source
from evenflow.runtime.shared.dims import Dim, dims_of


def function(signature: str, rendering: Rendering, *last_lines: str) -> str:
    return "\n    ".join([f"DEVICE {signature} {{", *rendering.lines, *last_lines]) + "\n}\n"


class Operands:
    """The outputs and inputs of a kernel. The C for them defines:

    - PARAMETERS and ARGUMENTS, which declare and pass them; the pointers among them are `memory0`, `memory1`, ...
    - BEGIN, a kernel's first line, after which there are `sizes` and the `origin`, the offsets of the first point
    - `State load(PARAMETERS, Offsets)`: the results of `program` at a point, as the fields `part0`, `part1`, ...
    """

    def __init__(self, driver: Driver, program: Program, outputs: Sequence[Access], inputs: Sequence[Access]) -> None:
        self._driver, self._program, self._outputs, self._inputs = driver, program, outputs, inputs
        numbered = list(enumerate([*outputs, *inputs]))
        self.strided = [access for _, access in numbered if access.source is not Source.SCALAR]
        self.places = [number for number, access in numbered if access.source is not Source.SCALAR]
        self._tensors = [number for number, access in numbered if access.source is Source.MEMORY]
        self._rendering = Rendering if driver.gpu.has_float64 else RenderingWithoutFloat64
        if not driver.gpu.has_float64 and any(access.dtype is float64 for access in self.strided):
            raise NotImplementedError(
                f"{driver.label} ({driver.gpu.name}) has no float64, and the op takes or makes a tensor of it; "
                "use float32, or run the op on `cpu`"
            )
        positions = [number for number, access in enumerate(inputs) if access.source is Source.SCALAR]
        self._scalars = scalars_of(program, tuple(positions))

    def dims(self, shape: Shape, chosen: Iterable[int]) -> list[Dim]:
        return dims_of(shape, self.strided, chosen)

    def sizes(self, fields: Sequence[str], largest: int, **indices: Sequence[Dim]) -> Sizes:
        return Sizes(self._driver, len(self.strided), fields, largest, **indices)

    def kernel(self, sizes: Sizes, *sources: str) -> Kernel:
        header = [self._rendering.PRELUDE, sizes.source, self._macros(), self._load()]
        return self._driver.kernel("".join([*header, *sources]))

    def _macros(self) -> str:
        declared: dict[str, str] = {}
        moves = ""
        for place, access in enumerate(self.strided):
            if access.source is Source.MEMORY:
                declared |= {f"memory{place}": f"GLOBAL {c_type(access.dtype)}*", f"start{place}": "i64"}
                moves += f"memory{place} += start{place}; "
        declared |= {f"scalar{number}": c_type(node.dtype) for number, node in enumerate(self._scalars.hoisted)}
        declared |= {"faults": "GLOBAL i32*"} if self._scalars.kernel_can_fail else {}
        return (
            f"#define BEGIN READ_SIZES; {moves}Offsets origin = {{{{0}}}}\n"
            f"#define PARAMETERS {', '.join(f'{c_name} {name}' for name, c_name in declared.items())}\n"
            f"#define ARGUMENTS {', '.join(declared)}\n"
        )

    def rendered(self, element: Reader) -> tuple[Rendering, list[str]]:
        """The program's statements and results. `element(place, displacement)` is the C that reads an operand."""

        def read(input: int, displacement: str) -> str:
            access, place = self._inputs[input], self.places.index(len(self._outputs) + input)
            if access.source is Source.POSITION:
                return f"at.of[{place}]"
            return element(place, displacement) + " != 0" * (access.dtype is bool_)

        rendering = self._rendering(read, {node: f"scalar{n}" for n, node in enumerate(self._scalars.hoisted)})
        return rendering, rendering.results(self._program)

    def _load(self) -> str:
        rendering, results = self.rendered(lambda place, further: f"memory{place}[at.of[{place}] + {further}]")
        fields = " ".join(f"{c_type(dtype)} part{number};" for number, dtype in enumerate(self._program.outputs))
        load = function("State load(PARAMETERS, Offsets at)", rendering, _returned(results))
        return f"typedef struct {{ {fields} }} State;\n{load}"

    def storing(self, finish: Program | None = None) -> str:
        """The C of `void store(PARAMETERS, Offsets, State, i64 count)`, which writes each output."""
        state = [*self._parts("state"), "count"]
        rendering = self._rendering(lambda input, _: state[input])
        values = rendering.results(finish) if finish else state[:-1]
        stores = [f"memory{place}[at.of[{place}]] = {value};" for place, value in enumerate(values)]
        return function("void store(PARAMETERS, Offsets at, State state, i64 count)", rendering, *stores)

    def folding(self, fold: Fold) -> str:
        """The C of `State identity()`, `State combine(State earlier, State later)` and `store`."""
        both = [*self._parts("earlier"), *self._parts("later")]
        rendering = self._rendering(lambda input, _: both[input])
        combined = _returned(rendering.results(fold.combine))
        identity = map(rendering.value, map(constant, fold.identity, fold.element.outputs))
        return (
            f"DEVICE State identity() {{ {_returned(identity)} }}\n"
            + function("State combine(State earlier, State later)", rendering, combined)
            + self.storing(fold.finish)
        )

    def _parts(self, state: str) -> list[str]:
        return [f"{state}.part{number}" for number in range(len(self._program.outputs))]

    def bound(self, arguments: Sequence[Any], flag: Memory = None) -> BoundArguments:
        """A launch's arguments, as the kernel's PARAMETERS. Given a `flag`, the kernel leaves its faults there."""
        values: list[object] = []
        for number in self._tensors:
            values += arguments[number]._buffer.memory, np.int64(arguments[number]._offset)
        scalars, faults = self._scalars.values(arguments[len(self._outputs) :])
        values += scalars
        own = None
        if self._scalars.kernel_can_fail:
            own = self._driver.new_flag() if flag is None else None
            values.append(flag if own is None else own)
        return BoundArguments(self._driver, values, faults, own)


class BoundArguments:
    """The arguments of one call, and the faults that it reports."""

    def __init__(self, driver: Driver, values: list[object], faults: int, flag: Memory) -> None:
        self._driver, self.values, self._faults, self._flag = driver, values, faults, flag

    def faults(self) -> int:
        """The bits of any `Fault`. It waits for the device only if the call has a flag of its own."""
        return self._faults | (0 if self._flag is None else self._driver.read_flag(self._flag))


def _returned(parts: Iterable[str]) -> str:
    return f"State result = {{{', '.join(parts)}}}; return result;"
