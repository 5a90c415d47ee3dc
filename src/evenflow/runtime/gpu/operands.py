"""How a kernel finds its operands: the C that is written for a formula, and the arguments that go with it.

Sizes and strides are words in device memory, so a kernel serves every shape and layout. Whatever a formula computes
from scalars alone is computed on the host. That keeps float64 out of float32 kernels, and lets `x // 7` run without
waiting for the device to report a zero divisor.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evenflow.core.dtypes import bool_, float64
from evenflow.core.shapes import Shape, ceil_div
from evenflow.formula.expr import Expr, constant
from evenflow.formula.program import Fold, Program
from evenflow.runtime.gpu.driver import GROUP, Driver, Kernel, Memory
from evenflow.runtime.gpu.rendering import Rendering, RenderingWithoutFloat64, c_type, held_as
from evenflow.runtime.interface import Access, Source
from evenflow.runtime.numpy.evaluator import ArrayEvaluator
from evenflow.runtime.shared.dims import Dim, dims_of
from evenflow.runtime.shared.host import numpy_dtype

_MOST_BLOCKS = 1 << 16  # of a kernel whose threads each take several points
_NO_FAULTS = np.zeros(1, np.int32)

_INDEXING = """
typedef GLOBAL const i64* Words;
typedef struct { i64 of[OPERANDS]; } Offsets;

#define EACH_POINT(number, count) \\
    for (i64 number = (i64)BLOCK * GROUP + THREAD; number < (count); number += (i64)BLOCKS * GROUP)

// An index is its number of dimensions, and then the size and the strides of each, fastest first.
DEVICE Words after(Words index) { return index + 1 + index[0] * (1 + OPERANDS); }

DEVICE Offsets moved(Offsets at, Words index, i64 number) {
    Words dim = index + 1;
    for (i64 remaining = index[0]; remaining > 0; remaining--, dim += 1 + OPERANDS) {
        i64 rest = remaining > 1 ? number / dim[0] : 0, digit = number - rest * dim[0];
        for (int operand = 0; operand < OPERANDS; operand++) at.of[operand] += digit * dim[1 + operand];
        number = rest;
    }
    return at;
}
"""


def index_words(dims: Sequence[Dim]) -> list[int]:
    return [len(dims), *(word for dim in reversed(dims) for word in (dim.size, *dim.strides))]


def uploaded_words(driver: Driver, *words: int) -> Memory:
    return driver.uploaded(np.array(words, np.int64)).memory


def blocks_for(points: int) -> int:
    """The number of thread blocks for a kernel that uses the grid-stride loop `EACH_POINT`."""
    return min(ceil_div(points, GROUP), _MOST_BLOCKS)


def function(signature: str, rendering: Rendering, *last_lines: str) -> str:
    return "\n    ".join([f"DEVICE {signature} {{", *rendering.lines, *last_lines]) + "\n}\n"


class Operands:
    """The outputs and inputs of a kernel. The C for them defines:

    - OPERANDS, how many have strides; `Offsets`, with an offset for each; ORIGIN, the offsets of the first point
    - PARAMETERS and ARGUMENTS, which declare and pass them; the pointers among them are `memory0`, `memory1`, ...
    - `State load(PARAMETERS, Offsets)`: the results of `program` at a point, as the fields `part0`, `part1`, ...
    """

    def __init__(self, driver: Driver, program: Program, outputs: Sequence[Access], inputs: Sequence[Access]) -> None:
        self._driver, self._program, self._outputs, self._inputs = driver, program, outputs, inputs
        numbered = list(enumerate([*outputs, *inputs]))
        self.strided = [access for _, access in numbered if access.source is not Source.SCALAR]
        self._places = [number for number, access in numbered if access.source is not Source.SCALAR]
        self._tensors = [number for number, access in numbered if access.source is Source.MEMORY]
        self._rendering = Rendering if driver.gpu.has_float64 else RenderingWithoutFloat64
        if not driver.gpu.has_float64 and any(access.dtype is float64 for access in self.strided):
            raise NotImplementedError(
                f"{driver.label} ({driver.gpu.name}) has no float64, and the op takes or makes a tensor of it; "
                "use float32, or run the op on `cpu`"
            )
        uniform = _uniform_nodes(program, inputs)
        self._hoisted = _frontier(program, uniform)
        self._can_fail = any(node.opcode == "guard" for node in program.nodes if node not in uniform)

    def dims(self, shape: Shape, chosen: Iterable[int]) -> list[Dim]:
        return dims_of(shape, self.strided, chosen)

    def kernel(self, *sources: str) -> Kernel:
        header = [self._rendering.PRELUDE, self._macros(), _INDEXING, self._load()]
        return self._driver.kernel("".join([*header, *sources]))

    def _macros(self) -> str:
        declared: dict[str, str] = {}
        origin = []
        for place, access in enumerate(self.strided):
            origin.append(f"start{place}" if access.source is Source.MEMORY else "0")
            if access.source is Source.MEMORY:
                declared |= {f"memory{place}": f"GLOBAL {c_type(access.dtype)}*", f"start{place}": "i64"}
        declared |= {f"scalar{number}": c_type(node.dtype) for number, node in enumerate(self._hoisted)}
        declared |= {"faults": "GLOBAL i32*"} if self._can_fail else {}
        return (
            f"#define OPERANDS {len(self.strided)}\n"
            f"#define ORIGIN {{{{{', '.join(origin)}}}}}\n"
            f"#define PARAMETERS {', '.join(f'{c_name} {name}' for name, c_name in declared.items())}\n"
            f"#define ARGUMENTS {', '.join(declared)}\n"
        )

    def _load(self) -> str:
        def read(input: int, displacement: str) -> str:
            access, place = self._inputs[input], self._places.index(len(self._outputs) + input)
            if access.source is Source.POSITION:
                return f"at.of[{place}]"
            return f"memory{place}[at.of[{place}] + {displacement}]{' != 0' * (access.dtype is bool_)}"

        rendering = self._rendering(read, {node: f"scalar{number}" for number, node in enumerate(self._hoisted)})
        fields = " ".join(f"{c_type(dtype)} part{number};" for number, dtype in enumerate(self._program.outputs))
        results = _returned(rendering.results(self._program))
        return f"typedef struct {{ {fields} }} State;\n" + function(
            "State load(PARAMETERS, Offsets at)", rendering, results
        )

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

    def bound(self, arguments: Sequence[Any]) -> BoundArguments:
        """A launch's arguments, as the kernel's PARAMETERS."""
        values: list[object] = []
        for number in self._tensors:
            values += arguments[number]._buffer.memory, np.int64(arguments[number]._offset)
        faults = 0
        if self._hoisted:
            scalars, faults = self._scalars(arguments[len(self._outputs) :])
            values += scalars
        return BoundArguments(self._driver, values, faults, self._can_fail)

    @np.errstate(all="ignore")
    def _scalars(self, arguments: Sequence[Any]) -> tuple[Sequence[object], int]:
        given = zip(self._inputs, arguments, strict=True)
        host = ArrayEvaluator(
            [np.asarray(a if i.source is Source.SCALAR else 0, numpy_dtype(i.dtype)) for i, a in given]
        )
        values = [host.value(node).view(numpy_dtype(held_as(node.dtype)))[()] for node in self._hoisted]
        return values, host.faults


class BoundArguments:
    """The arguments of one call, and the faults that it reports."""

    def __init__(self, driver: Driver, values: list[object], faults: int, can_fail: bool) -> None:
        self._driver, self._faults = driver, faults
        self._flag = driver.uploaded(_NO_FAULTS) if can_fail else None
        self.values = [*values, self._flag.memory] if self._flag else values

    def faults(self) -> int:
        """The bits of any `Fault`. It waits for the device only if the kernel can fail."""
        return self._faults | (int(self._driver.downloaded(self._flag, 0, 4).view(np.int32)[0]) if self._flag else 0)


def _returned(parts: Iterable[str]) -> str:
    return f"State result = {{{', '.join(parts)}}}; return result;"


def _uniform_nodes(program: Program, inputs: Sequence[Access]) -> set[Expr]:
    """The nodes that have one value at all points."""
    uniform: set[Expr] = set()
    for node in program.nodes:
        if node.opcode == "input":
            is_uniform = inputs[node.detail].source is Source.SCALAR
        else:
            is_uniform = node.opcode not in ("displaced", "carried") and uniform.issuperset(node.operands)
        if is_uniform:
            uniform.add(node)
    return uniform


def _frontier(program: Program, uniform: set[Expr]) -> list[Expr]:
    """The uniform values that the rest of the program uses, except literals. The host computes them."""
    used = {*program.results, *(each for node in program.nodes if node not in uniform for each in node.operands)}
    return [node for node in program.nodes if node in uniform and node in used and node.opcode != "constant"]
