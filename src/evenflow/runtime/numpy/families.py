"""The kernel families, written to be obviously right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenflow.core.shapes import Shape
from evenflow.core.strides import Strides
from evenflow.formula.program import Fold, Program
from evenflow.runtime.interface import Access, Array, Axis, Contraction, Launch, Source, Strided
from evenflow.runtime.numpy.evaluator import ArrayEvaluator
from evenflow.runtime.shared.host import HostBackend, array_view, numpy_dtype

# Overflow, NaN and division by zero are answers here, not accidents.
_quietly = np.errstate(all="ignore")


class NumpyBackend(HostBackend):
    def map(self, program: Program, shape: Shape, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
        @_quietly
        def launch(*arguments: Any) -> int:
            values, faults = _evaluate(program, shape, inputs, arguments[len(outputs) :])
            # A result can be an input itself, which an earlier store may overwrite.
            _store([value.copy() for value in values] if len(values) > 1 else values, shape, outputs, arguments)
            return faults

        return launch

    def reduce(
        self, fold: Fold, shape: Shape, dims: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
    ) -> Launch:
        kept = tuple(1 if dim in dims else size for dim, size in enumerate(shape))
        count = math.prod(shape[dim] for dim in dims)

        @_quietly
        def launch(*arguments: Any) -> int:
            values, faults = _evaluate(fold.element, shape, inputs, arguments[len(outputs) :])
            state = [np.moveaxis(value, dims, range(len(dims))).reshape(count, *kept) for value in values]
            while (length := len(state[0])) > 1:
                half = length // 2
                merged = _apply(fold.combine, *(s[:half] for s in state), *(s[half : 2 * half] for s in state))
                state = [np.concatenate([m, s[2 * half :]]) for m, s in zip(merged, state, strict=True)]
            _store(_finish(fold, [s[0, ...] for s in state], count), kept, outputs, arguments)
            return faults

        return launch

    def scan(self, fold: Fold, shape: Shape, dim: int, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
        @_quietly
        def launch(*arguments: Any) -> int:
            values, faults = _evaluate(fold.element, shape, inputs, arguments[len(outputs) :])
            state = [np.moveaxis(value, dim, 0) for value in values]
            # Each round doubles the length of the prefix that an element has taken in.
            for power in range((shape[dim] - 1).bit_length()):
                reach = 1 << power
                merged = _apply(fold.combine, *(s[:-reach] for s in state), *(s[reach:] for s in state))
                state = [np.concatenate([s[:reach], m]) for m, s in zip(merged, state, strict=True)]
            _store(_finish(fold, [np.moveaxis(s, 0, dim) for s in state], shape[dim]), shape, outputs, arguments)
            return faults

        return launch

    def scatter(
        self, program: Program, combine: Program, shape: Shape, target: Access, inputs: Sequence[Access]
    ) -> Launch:
        steps = [(node.opcode, node.detail) for node in combine.nodes]

        @_quietly
        def launch(out: Strided, *arguments: Any) -> int:
            (offsets, values), faults = _evaluate(program, shape, inputs, arguments)
            places = (offsets + _positions(shape, target.strides) + out._offset).ravel()
            memory, values = _elements(out), values.ravel()
            # `_rounds` works for any `combine` but takes a round for each repeat of a place, so two have fast paths.
            if steps == [("input", 1)]:
                memory[places] = values
            elif steps == [("input", 0), ("input", 1), ("add", None)]:
                np.add.at(memory, places, values)
            else:
                for chosen in _rounds(places):
                    (memory[places[chosen]],) = _apply(combine, memory[places[chosen]], values[chosen])
            return faults

        return launch

    def contract(self, contraction: Contraction) -> Launch:
        _, batch, rows, columns, depth = contraction

        def view(tensor: Strided, operand: str, *indices: tuple[Axis, ...]) -> Array:
            axes = [axis for index in indices for axis in index]
            return array_view(tensor, [axis.size for axis in axes], [getattr(axis, operand) for axis in axes])

        def matrices(tensor: Strided, operand: str, *indices: tuple[Axis, ...]) -> Array:
            return view(tensor, operand, *indices).reshape([math.prod(a.size for a in index) for index in indices])

        @_quietly
        def launch(out: Strided, left: Strided, right: Strided) -> int:
            product = matrices(left, "left", batch, rows, depth) @ matrices(right, "right", batch, depth, columns)
            result = view(out, "out", batch, rows, columns)
            result[...] = product.reshape(result.shape)
            return 0

        return launch


def _evaluate(
    program: Program, shape: Shape, inputs: Sequence[Access], arguments: Sequence[Any]
) -> tuple[list[Array], int]:
    def read(access: Access, argument: Any) -> Array:
        if access.source is Source.SCALAR:
            return np.asarray(argument, numpy_dtype(access.dtype))
        if access.source is Source.POSITION:
            return _positions(shape, access.strides)
        distinct = [size if stride else 1 for size, stride in zip(shape, access.strides, strict=True)]
        return array_view(argument, distinct, access.strides)

    def displace(index: int, offsets: Array) -> Array:
        source = arguments[index]
        return np.asarray(_elements(source)[source._offset + _positions(shape, inputs[index].strides) + offsets])

    evaluator = ArrayEvaluator([read(*pair) for pair in zip(inputs, arguments, strict=True)], displace)
    return [np.broadcast_to(value, shape) for value in evaluator.results(program)], evaluator.faults


def _apply(program: Program, *inputs: Array) -> list[Array]:
    return ArrayEvaluator(inputs).results(program)


def _finish(fold: Fold, state: Sequence[Array], count: int) -> list[Array]:
    identity = [np.asarray(value, part.dtype) for value, part in zip(fold.identity, state, strict=True)]
    return _apply(fold.finish, *_apply(fold.combine, *identity, *state), np.asarray(count, np.int64))


def _store(values: Sequence[Array], shape: Shape, outputs: Sequence[Access], tensors: Sequence[Strided]) -> None:
    for value, access, tensor in zip(values, outputs, tensors, strict=False):
        array_view(tensor, shape, access.strides)[...] = value


def _positions(shape: Shape, strides: Strides) -> Array:
    indices = np.indices([size if stride else 1 for size, stride in zip(shape, strides, strict=True)], sparse=True)
    return np.asarray(sum(index * stride for index, stride in zip(indices, strides, strict=True)), np.int64)


def _elements(tensor: Strided) -> Array:
    dtype = numpy_dtype(tensor._meta.dtype)
    return np.ndarray(tensor._buffer.nbytes // dtype.itemsize, dtype, tensor._buffer)


def _rounds(places: Array) -> list[Array]:
    """The indices of the first visit to each place, then of the second, and so on."""
    by_place = np.argsort(places, kind="stable")
    visit = np.arange(len(places)) - np.searchsorted(places[by_place], places[by_place])
    return np.split(by_place[np.argsort(visit, kind="stable")], np.cumsum(np.bincount(visit))[:-1])
