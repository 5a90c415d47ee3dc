"""Kernels on complex tensors. A backend runs them on views of the real and imaginary parts, which lie interleaved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.core.meta import Meta, meta_of, shape_cache
from evenflow.core.shapes import Shape
from evenflow.engine.tensor import wrap_buffer
from evenflow.formula.expr import Expr
from evenflow.formula.program import Fold, Program
from evenflow.formula.splitting import split, split_fold
from evenflow.runtime.interface import Access, Backend, Launch, Strided


@shape_cache
def _part_meta(meta: Meta) -> Meta:
    return meta_of(meta.dtype.to_real(), meta.shape, tuple(2 * stride for stride in meta.strides), meta.device)


def _parts(operand: Strided | complex) -> tuple[Any, Any]:
    if not isinstance(operand, Strided):
        return operand.real, operand.imag
    buffer, meta, start = operand._buffer, _part_meta(operand._meta), 2 * operand._offset
    return wrap_buffer(buffer, meta, start), wrap_buffer(buffer, meta, start + 1)


def _split_accesses(accesses: Sequence[Access]) -> list[Access]:
    found = []
    for each in accesses:
        part = Access(each.dtype.to_real(), tuple(2 * stride for stride in each.strides), each.source)
        found += [part, part] if each.dtype.is_complex else [each]
    return found


def _on_parts(launch: Launch, accesses: Sequence[Access]) -> Launch:
    """A launch that takes whole operands, made from one that takes two parts for each complex access."""
    last_first = [position for position, each in enumerate(accesses) if each.dtype.is_complex][::-1]

    def run(*operands: Any) -> int:
        arguments = list(operands)
        for position in last_first:
            arguments[position : position + 1] = _parts(operands[position])
        return launch(*arguments)

    return run


class ComplexFamilies:
    """The kernel families of a backend, for programs that have complex values."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.expecting = backend, backend.expecting

    def map(self, program: Program, shape: Shape, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
        launch = self._backend.map(split(program), shape, _split_accesses(outputs), _split_accesses(inputs))
        return _on_parts(launch, [*outputs, *inputs])

    def reduce(
        self, fold: Fold, shape: Shape, dims: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
    ) -> Launch:
        launch = self._backend.reduce(split_fold(fold), shape, dims, _split_accesses(outputs), _split_accesses(inputs))
        return _on_parts(launch, [*outputs, *inputs])

    def scan(self, fold: Fold, shape: Shape, dim: int, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
        launch = self._backend.scan(split_fold(fold), shape, dim, _split_accesses(outputs), _split_accesses(inputs))
        return _on_parts(launch, [*outputs, *inputs])

    def scatter(
        self, program: Program, combine: Program, shape: Shape, target: Access, inputs: Sequence[Access]
    ) -> Launch:
        """The two parts are scattered one after the other. `combine` is already that of one part."""
        whole = split(program)
        if not target.dtype.is_complex:
            return _on_parts(
                self._backend.scatter(whole, combine, shape, target, _split_accesses(inputs)), [target, *inputs]
            )
        offset, *values = whole.results
        (part, _), sources = _split_accesses([target]), _split_accesses(inputs)

        def plan(value: Expr) -> Launch:
            return self._backend.scatter(
                Program(lambda *_: (offset * 2, value), whole.inputs), combine, shape, part, sources
            )

        first, second = map(plan, values)
        return _on_parts(lambda real, imag, *rest: first(real, *rest) | second(imag, *rest), [target, *inputs])
