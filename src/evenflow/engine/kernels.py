"""`Map`, `Reduction` and `Scatter` run formulas over tensors, unseen by autograd. Primitives are built from them.

Operands are tensors, Python numbers and `Position`s, and they broadcast. A formula gets halves as float32, and numbers
as weak values that take the dtype of what they meet. Its keyword options are fixed at tracing, so each value of one is
another kernel: pass sizes and coefficients as operands.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from evenflow.core import dtypes
from evenflow.core.containers import as_tuple
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType, DTypes
from evenflow.core.meta import Meta, packed_meta, pointwise_meta
from evenflow.core.scalars import CARRIERS, Number, Scalar
from evenflow.core.shapes import Shape, broadcast
from evenflow.core.strides import Strides, broadcast_strides
from evenflow.engine.dispatch import plans
from evenflow.engine.tensor import Tensor, allocate, wrap_buffer
from evenflow.formula.expr import Expr, Fault, constant
from evenflow.formula.program import Fold, Formula, Program
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Access, Backend, Buffer, Launch, Source
from evenflow.runtime.observer import CURRENT, OBSERVERS

if TYPE_CHECKING:
    from evenflow.engine.complex_parts import ComplexFamilies


class Position(NamedTuple):
    """An int64 operand that takes no memory: its value is the offset that its strides lead to."""

    shape: Shape
    strides: Strides

    @classmethod
    def along(cls, shape: Sequence[int], dim: int) -> Position:
        """An operand whose value at each element of `shape` is that element's index along `dim`."""
        chosen = [number == dim % len(shape) for number in range(len(shape))]
        return cls(tuple(size if hit else 1 for size, hit in zip(shape, chosen, strict=True)), tuple(map(int, chosen)))


Operand = Tensor | Scalar | Position
Spec = Meta | type | Position  # all that a plan knows of an operand: a tensor's meta, a number's type, or a position
ResultTypes = DType | DTypes | None
Options = tuple[tuple[str, Any], ...]
P = TypeVar("P")

_MEMORY = Source.MEMORY


def specs_of(operands: Sequence[object]) -> tuple[Spec, ...]:
    return tuple([o._meta if isinstance(o, Tensor) else o if type(o) is Position else type(o) for o in operands])


def kinds_of(specs: Sequence[Spec]) -> tuple[Hashable, ...]:
    """All that a program depends on: no size or stride. Programs are cached by these, so a new shape traces nothing."""
    return tuple([s.dtype if type(s) is Meta else Position if type(s) is Position else s for s in specs])


def access(spec: Spec, shape: Shape) -> Access:
    if isinstance(spec, Meta):
        return tuple.__new__(Access, (spec.dtype, spec.strides_as(shape), _MEMORY))
    if isinstance(spec, Position):
        return Access(dtypes.int64, broadcast_strides(spec.shape, spec.strides, shape), Source.POSITION)
    return Access(CARRIERS[spec], (0,) * len(shape), Source.SCALAR)


def shape_of(op: str, specs: Sequence[Spec]) -> Shape:
    return broadcast(op, *[spec.shape for spec in specs if not isinstance(spec, type)])


def device_of(op: str, specs: Sequence[Spec]) -> Device:
    devices = [spec.device for spec in specs if type(spec) is Meta]
    if devices.count(first := devices[0]) < len(devices):
        other = next(each for each in devices if each != first)
        raise RuntimeError(f"{op}: expected all tensors to be on the same device, but got {first} and {other}")
    return first


def families_for(device: Device, *programs: Program) -> Backend | ComplexFamilies:
    """What plans kernels of these programs: the device's backend, behind an adapter if they have complex values."""
    for program in programs:
        if program.has_complex:
            from evenflow.engine.complex_parts import ComplexFamilies

            return ComplexFamilies(backend_of(device))
    return backend_of(device)


def naming_refusals(op: str, planner: Callable[..., P], *arguments: Any) -> P:
    """Plan, and put the op's name on the error of a formula that does not support a dtype. Formulas do not know it."""
    try:
        return planner(*arguments)
    except NotImplementedError as error:
        raise NotImplementedError(f"{op}: {error}") from None


def raise_fault(op: str, faults: int) -> None:
    if faults & Fault.ZERO_DIVISOR:
        raise RuntimeError("ZeroDivisionError")
    if faults & Fault.NOT_FINITE:
        raise FloatingPointError(f"{op}: a result is not finite")
    raise IndexError(f"{op}: an index is out of range")


def skip(*arguments: object) -> int:
    """A launch that does nothing, for an empty result."""
    return 0


def traced(
    formula: Formula, specs: Sequence[Spec], results: Callable[[Sequence[Expr]], Sequence[Expr]] = tuple
) -> Program:
    """The program of `formula` for operands of these specs. `results` may convert what the formula returns."""

    def body(*inputs: Expr) -> Sequence[Expr]:
        for value, spec in zip(inputs, specs, strict=True):
            value.weak = isinstance(spec, type)
        return results(as_tuple(formula(*(x if x.weak else x.to(dtypes.widened(x.dtype)) for x in inputs)), Expr))

    return Program(body, [access(spec, getattr(spec, "shape", ())).dtype for spec in specs])


def _stored(values: Sequence[Expr], wanted: ResultTypes, specs: Sequence[Spec]) -> list[Expr]:
    """The values in the dtypes asked for. By default, float32 goes back to the half that the first operand came in."""
    if wanted is None:
        first = next((spec.dtype for spec in specs if isinstance(spec, Meta)), dtypes.float32)
        wanted = tuple(first if value.dtype is dtypes.widened(first) else value.dtype for value in values)
    types = (wanted,) * len(values) if isinstance(wanted, DType) else wanted
    return [value.cast(dtype) for value, dtype in zip(values, types, strict=True)]


class _Plan(NamedTuple):
    launch: Launch
    results: Sequence[Meta]


class _Kernel:
    def __init__(self, name: str) -> None:
        self.name = name.strip("_")
        self._plans: dict[Hashable, _Plan] = plans.new_cache()
        self._programs: dict[Hashable, Any] = plans.new_cache()

    def _run(
        self, planner: Callable[..., _Plan], operands: Sequence[Operand], out: Sequence[Tensor], *settings: Hashable
    ) -> Sequence[Tensor]:
        key = (specs_of(operands), specs_of(out) if out else (), *settings)
        if (plan := self._plans.get(key)) is None:
            plan = plans.remember(self._plans, key, naming_refusals(self.name, planner, *key))
        launch, results = plan
        for target in out:
            target._write_counter()[0] += 1
        out = out or list(map(allocate, results))
        if faults := launch(*out, *operands):
            raise_fault(self.name, faults)
        return out

    def _program(self, formula: Formula, specs: Sequence[Spec], wanted: ResultTypes, options: Options) -> Program:
        key = kinds_of(specs), wanted, options
        program: Program = self._programs.get(key) or plans.remember(
            self._programs,
            key,
            traced(functools.partial(formula, **dict(options)), specs, lambda values: _stored(values, wanted, specs)),
        )
        return program


class Map(_Kernel):
    """A kernel that applies a formula to each element. Use it as a decorator."""

    def __init__(self, formula: Formula) -> None:
        super().__init__(formula.__name__)
        self._formula = formula

    def __call__(
        self, *operands: Operand, out: Tensor | None = None, dtype: DType | None = None, **options: Hashable
    ) -> Tensor:
        """The result, laid out like the operands. `out` may be one of them, but may not partly overlap one."""
        return self._run(self._plan, operands, () if out is None else (out,), dtype, *options.items())[0]

    def several(
        self, *operands: Operand, out: Sequence[Tensor] = (), dtype: ResultTypes = None, **options: Hashable
    ) -> Sequence[Tensor]:
        """The results of a formula that returns a tuple."""
        return self._run(self._plan, operands, out, dtype, *options.items())

    def _plan(self, specs: Sequence[Spec], out: Sequence[Meta], dtype: ResultTypes, *options: tuple[str, Any]) -> _Plan:
        shape, device = shape_of(self.name, [*out, *specs]), device_of(self.name, [*out, *specs])
        if any(meta.shape != shape for meta in out):
            raise RuntimeError(f"{self.name}: a result of shape {list(shape)} does not fit {list(out[0].shape)}")
        if len(out) > 1 and any(meta.repeats_elements for meta in out):
            raise RuntimeError(f"{self.name}: it would write to an expanded tensor; clone that first")
        program = self.program(specs, tuple([meta.dtype for meta in out]) or dtype, options)
        if not out:
            layouts = [*(spec for spec in specs if isinstance(spec, Meta)), packed_meta(dtypes.bool_, shape, device)]
            out = [pointwise_meta(self.name, each, layouts, device) for each in program.outputs]
        if 0 in shape:
            return _Plan(skip, out)
        return _Plan(backend_of(device).expecting(map_launch(program, out, specs), [*out, *specs]), out)

    def program(self, specs: Sequence[Spec], dtype: ResultTypes, options: Options = ()) -> Program:
        return self._program(self._formula, specs, dtype, options)


def map_launch(program: Program, out: Sequence[Meta], specs: Sequence[Spec]) -> Launch:
    """The backend's own launch of a map, which trusts its arguments. The results are not empty."""
    first = out[0]
    shape, strides, backend = first.shape, first.strides, families_for(first.device, program)
    if first.is_dense:
        for spec in (*out, *specs):
            if not isinstance(spec, type) and (spec.strides != strides or spec.shape != shape):
                break
        else:  # the usual case, in which all operands have one layout and can be seen as vectors
            return backend.map(program, (first.numel,), _as_vectors(kinds_of(out)), _as_vectors(kinds_of(specs)))
    return backend.map(program, shape, [access(meta, shape) for meta in out], [access(spec, shape) for spec in specs])


@functools.cache
def _as_vectors(kinds: Sequence[Any]) -> Sequence[Access]:
    def vector(kind: Any) -> Access:
        return Access(dtypes.int64, (1,), Source.POSITION) if kind is Position else access(kind, (1,))

    return [Access(kind, (1,)) if isinstance(kind, DType) else vector(kind) for kind in kinds]


class Reduction(_Kernel):
    """A kernel that reduces or scans tensors.

    `element` maps operands to a state, `combine` merges two states, and `finish` maps a state and a count to results.
    A call's options go to `element`. An entry of `identity` may be a function of its dtype.
    """

    def __init__(
        self,
        name: str,
        element: Formula,
        combine: Formula,
        identity: Sequence[Number | Callable[[DType], Number]],
        finish: Formula = lambda *state_and_count: state_and_count[:-1],
    ) -> None:
        super().__init__(name)
        self._element, self._combine, self._identity, self._finish = element, combine, identity, finish

    def reduce(
        self,
        dims: Shape,
        *operands: Operand,
        keepdim: bool = False,
        out: Sequence[Tensor] = (),
        dtype: ResultTypes = None,
        **options: Hashable,
    ) -> Sequence[Tensor]:
        """Reduce over `dims`, which are not negative. Tensors in `out` keep those dimensions, with size 1."""
        return self._run(self._plan, operands, out, dims, keepdim or bool(out), dtype, *options.items())

    def planned(
        self, dims: Shape, *specs: Spec, keepdim: bool, dtype: ResultTypes, **options: Hashable
    ) -> tuple[Launch, Sequence[Meta]]:
        """The launch of `reduce` and the metas of its results, for a hot op that caches them itself."""
        return naming_refusals(self.name, self._plan, specs, (), dims, keepdim, dtype, *options.items())

    def scan(self, dim: int, *operands: Operand, dtype: ResultTypes = None, **options: Hashable) -> Sequence[Tensor]:
        """Reduce each prefix along `dim`."""
        return self._run(self._plan, operands, (), dim, True, dtype, *options.items())

    def _plan(
        self,
        specs: Sequence[Spec],
        out: Sequence[Meta],
        dims: Shape | int,
        keepdim: bool,
        dtype: ResultTypes,
        *options: tuple[str, Any],
    ) -> _Plan:
        shape, device = shape_of(self.name, specs), device_of(self.name, [*out, *specs])
        if narrow := [spec.dtype.name for spec in specs if isinstance(spec, Meta) and spec.dtype in dtypes.FLOAT8]:
            raise NotImplementedError(f"{narrow[0]} is not supported; convert it with float()")
        fold = self.fold(specs, tuple([meta.dtype for meta in out]) or dtype, options)
        reduced = () if isinstance(dims, int) else dims
        kept = tuple(1 if dim in reduced else size for dim, size in enumerate(shape))
        if any(meta.shape != kept for meta in out):
            raise RuntimeError(f"{self.name}: a result of shape {list(kept)} does not fit {list(out[0].shape)}")
        written = out or [packed_meta(each, kept, device) for each in fold.finish.outputs]
        squeezed = tuple(size for dim, size in enumerate(shape) if dim not in reduced)
        results = written if keepdim else [packed_meta(meta.dtype, squeezed, device) for meta in written]
        outputs, inputs = ([access(spec, shape) for spec in group] for group in (written, specs))
        backend = families_for(device, fold.element, fold.finish)
        if 0 in kept:
            return _Plan(skip, results)
        if 0 in shape:
            empty = Program(lambda: self._empty_result(fold), ())
            fill = backend.expecting(backend.map(empty, kept, [access(meta, kept) for meta in written], []), results)
            return _Plan(lambda *arguments: fill(*arguments[: len(written)]), results)
        if isinstance(dims, int) and shape:
            launch = backend.scan(fold, shape, dims, outputs, inputs)
        else:
            launch = backend.reduce(fold, shape, reduced, outputs, inputs)
        return _Plan(backend.expecting(launch, [*results, *specs]), results)

    def fold(self, specs: Sequence[Spec], wanted: ResultTypes, options: Options = ()) -> Fold:
        key = kinds_of(specs), wanted, options
        fold: Fold = self._programs.get(key) or plans.remember(self._programs, key, self._trace(specs, wanted, options))
        return fold

    def _trace(self, specs: Sequence[Spec], wanted: ResultTypes, options: Options) -> Fold:
        element = traced(functools.partial(self._element, **dict(options)), specs)
        states = element.outputs
        identity = [each(dtype) if callable(each) else each for each, dtype in zip(self._identity, states, strict=True)]
        finish = Program(
            lambda *state: _stored(as_tuple(self._finish(*state), Expr), wanted, specs), (*states, dtypes.int64)
        )
        return Fold(element, tuple(identity), Program(self._combine, states * 2), finish)

    def _empty_result(self, fold: Fold) -> list[Expr]:
        state = map(constant, (*fold.identity, 0), fold.finish.inputs)
        return _stored(as_tuple(self._finish(*state), Expr), fold.finish.outputs, ())


class Scatter(_Kernel):
    """A kernel whose formula gives an offset and a value, so that neither needs a tensor of its own."""

    def __init__(self, name: str, formula: Formula, combine: Formula) -> None:
        super().__init__(name)
        self._formula, self._combine = formula, combine

    def __call__(self, target: Tensor, *operands: Operand, **options: Hashable) -> None:
        """At each point, in row-major order, the element at that offset from `target` becomes `combine(old, value)`.

        `target` broadcasts with the operands, and is no half. Points may meet only along the dimensions where it is
        broadcast. Nothing checks the offsets, so build them from `bounded_index(..., reports=False)`.
        """
        self._run(self._plan, operands, (target,), *options.items())

    def _plan(self, specs: Sequence[Spec], out: Sequence[Meta], *options: tuple[str, Any]) -> _Plan:
        (target,), shape = out, shape_of(self.name, [*out, *specs])
        backend, types = backend_of(device_of(self.name, [*out, *specs])), (dtypes.int64, target.dtype)
        if 0 in shape:
            return _Plan(skip, out)
        program = self._program(self._formula, specs, types, options)
        combine, inputs = _combining(self._combine, target.dtype), [access(spec, shape) for spec in specs]
        launch = backend.scatter(program, combine, shape, access(target, shape), inputs)
        return _Plan(backend.expecting(launch, [target, *specs]), out)


@functools.cache
def _combining(combine: Formula, dtype: DType) -> Program:
    return Program(combine, (dtype, dtype))


copy = Map(lambda value: value)

_COPIES: dict[Hashable, tuple[Launch, Callable[[], Buffer]]] = plans.new_cache()
_FILLS: dict[Hashable, Launch] = plans.new_cache()


def copied(source: Tensor, meta: Meta) -> Tensor:
    """`copy` into a new tensor, on a shorter path. Every cast, clone and `contiguous` comes here."""
    if (plan := _COPIES.get(key := (source._meta, meta))) is None:
        launch = naming_refusals("copy", copy._plan, key[:1], key[1:], None).launch
        plan = plans.remember(_COPIES, key, (launch, backend_of(meta.device).allocator(meta.nbytes)))
    result = wrap_buffer(plan[1](), meta, 0)
    if OBSERVERS:
        CURRENT.observer.allocated(result._buffer)
    plan[0](result, source)
    return result


def fill(target: Tensor, value: Scalar) -> Tensor:
    """`copy` of a number, on a shorter path."""
    key: Any = type(value), target._meta
    if (launch := _FILLS.get(key)) is None:
        launch = plans.remember(_FILLS, key, naming_refusals("copy", copy._plan, key[:1], key[1:], None).launch)
    target._write_counter()[0] += 1
    launch(target, value)
    return target
