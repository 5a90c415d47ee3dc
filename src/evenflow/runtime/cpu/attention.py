"""Fused attention, as in FlashAttention: the scores of a block of keys never leave the cache.

Each query keeps a running maximum of its scores, a sum of exponentials, and a weighted sum of values. When a block
raises the maximum, the two sums are scaled down to match. There are two kernels:

- For many queries, vectors run along the queries. Both products are then the GEMM's microkernel, with keys or values as
  its left operand, and the softmax needs no sum across lanes.
- For a few, as when a model makes one token, vectors run along the features, and keys and values are read in place.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator

from evenflow.core import dtypes
from evenflow.core.dtypes import DType, bool_, float64, int32
from evenflow.core.shapes import ceil_div
from evenflow.formula.elementary import exp_of_nonpositive
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    across_lanes,
    branches,
    from_lanes,
    larger,
    literal,
    loop,
    multiply_add,
    select,
    smaller,
    stack_array,
    strips,
    target,
    transposed,
    vector_of,
    when,
)
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.gemm_packing import Index, index_words
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.lowering import converted, expanded
from evenflow.runtime.cpu.microkernel import microtile
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Attention, Launch, Source
from evenflow.runtime.shared.dims import even_step

_MAX_FEATURES = 512
_TASK_QUERIES = 192  # at most; each task copies all the keys and values that it sees
_KEY_BLOCK = 96  # whole microtiles and whole vectors on every processor
_LONG_KEY_BLOCK = 512  # for a single query
_EXPONENTIALS_AT_ONCE = 4  # vectors
_SMALLEST_SHARED = 1 << 15  # elements of keys; fewer are read before a second thread could start on them
_SCALE = Access(float64, (), Source.SCALAR)


def plan_attention(attention: Attention) -> Launch | None:
    batch, queries, keys, features, value_features, is_causal, out, query, key, value, mask = attention
    tile = microtile(dtypes.widened(out.dtype), host())
    if not tile.lanes <= min(features, value_features) <= max(features, value_features) <= _MAX_FEATURES:
        return None
    if not out.strides[-1] == query.strides[-1] == key.strides[-1] == value.strides[-1] == 1:
        return None
    strides = list(zip(out.strides, query.strides, key.strides, value.strides, (mask or out).strides, strict=True))
    is_few = 4 * queries <= tile.nr and not (features | value_features) % tile.lanes
    task_queries = 1 if is_few else even_step(queries, _TASK_QUERIES, tile.nr)
    words = [queries, keys, features, value_features, is_causal, task_queries, *strides[-2], strides[-1][-1]]
    words += index_words([dim for dim in zip(batch, strides, strict=False) if dim[0] > 1], tuple)
    kernel = compiled(write_attention, out.dtype, mask and mask.dtype, is_few)
    tasks = math.prod(batch) * ceil_div(queries, task_queries)
    use_pool = not is_few or tasks * keys * features > _SMALLEST_SHARED
    return launcher(kernel, [out, query, key, value, _SCALE, *filter(None, [mask])], words, tasks, use_pool)


def write_attention(dtype: DType, mask: DType | None, is_few: bool) -> None:
    define_kernel(lambda kernel: (_FewQueries if is_few else _ManyQueries)(kernel, dtype, mask).write())


class _Attention:
    """What the two kernels share: their parameters, and the arithmetic of the running softmax."""

    def __init__(self, kernel: Kernel, dtype: DType, mask: DType | None) -> None:
        self.kernel, self.stored, self.dtype, self.mask_dtype = kernel, dtype, dtypes.widened(dtype), mask
        self.tile = microtile(self.dtype, target())
        self.queries, self.keys, self.features, self.value_features, self.is_causal, self.task_queries = kernel.take(6)
        self.out_pitch, self.query_pitch, self.key_pitch, self.value_pitch, self.mask_pitch = kernel.take(5)
        (self.mask_step,) = kernel.take(1)
        self.batch = Index(kernel, 5)
        self.scale = (kernel.operands + 4).to(float64).load().to(self.dtype)

    def tasks(self) -> Iterator[tuple[Value, Value, Value]]:
        """Point the operands at each task's matrices. Yields its first query, and how many queries and keys it has."""
        per_matrix = (self.queries + self.task_queries - 1) // self.task_queries
        for task in self.kernel.tasks():
            *offsets, in_mask = self.batch.offsets(task // per_matrix)
            self.out, self.query, self.key, self.value = (
                self.kernel.operand(index, self.stored) + offset for index, offset in enumerate(offsets)
            )
            if self.mask_dtype:
                self.mask = self.kernel.operand(5, self.mask_dtype) + in_mask
            first = task % per_matrix * self.task_queries
            count = smaller(self.queries - first, self.task_queries)
            yield first, count, self.keys_seen(first + count)

    def keys_seen(self, queries: Value) -> Value:
        """How many keys the first `queries` queries see."""
        return select(self.is_causal != 0, smaller(queries, self.keys), self.keys)

    def widened(self, source: Pointer, lanes: int) -> Value:
        return converted(source.load(lanes), self.dtype)

    def as_bias(self, mask: Value) -> Value:
        return select(mask, literal(0, self.dtype), -math.inf) if mask.dtype is bool_ else converted(mask, self.dtype)

    def filled(self, number: float, lanes: int) -> Value:
        return literal(number, self.dtype).splat(lanes)


def _shift(maximum: Value) -> Value:
    """What is subtracted from the scores. While a query has seen no key, its weights must come out as 0."""
    return select(maximum == -math.inf, 0, maximum)


def _reciprocal(total: Value) -> Value:
    return select(total == 0, 0, literal(1, total.dtype).binary("fdiv", total))


def _vectors_over(length: Value, lanes: int) -> Iterator[Value]:
    """The starts of vectors that cover a length of at least `lanes`. The last may overlap the one before."""
    for start in loop(0, length, lanes):
        yield smaller(start, length - lanes)


class _ManyQueries(_Attention):
    """Queries are taken in panels of NR. Everything that belongs to a panel is stored as [row, NR]."""

    def write(self) -> None:
        tile, nr = self.tile, self.tile.nr

        def take(count: Value | int) -> Pointer:
            return self.kernel.take_scratch(self.dtype, count)

        # Whole microtiles run past the last value feature, and the padding keeps rows in different cache sets.
        self.pitch = larger(self.features, self.value_features) + tile.lanes + tile.mr & -tile.lanes
        self.packed_keys, self.packed_values = take(self.pitch * _KEY_BLOCK), take(self.pitch * _KEY_BLOCK)
        self.scores, self.biases = take(_KEY_BLOCK * nr), take(_KEY_BLOCK * nr)
        packed_queries, mixed = take(self.task_queries * self.pitch), take(self.task_queries * self.pitch)
        maxima, totals = take(self.task_queries), take(self.task_queries)
        for first, count, keys in self.tasks():
            for panel in loop(0, count, nr):
                self._pack_queries(packed_queries + panel * self.pitch, first + panel)
                (maxima + panel).store(self.filled(-math.inf, nr))
                (totals + panel).store(self.filled(0, nr))
                for feature in loop(0, self.pitch):
                    (mixed + (panel * self.pitch + feature * nr)).store(self.filled(0, nr))
            for start in loop(0, keys, _KEY_BLOCK):
                self._pack_block(start, smaller(keys - start, _KEY_BLOCK))
                for panel in loop(0, count, nr):
                    seen = smaller(self.keys_seen(first + smaller(panel + nr, count)) - start, _KEY_BLOCK)
                    with when(seen > 0):
                        self._score(packed_queries + panel * self.pitch, seen)
                        self._hide(first + panel, start, seen)
                        correction = self._exponentiate(seen, maxima + panel, totals + panel)
                        self._mix(mixed + panel * self.pitch, seen, correction)
            for panel in loop(0, count, nr):
                self._store(mixed + panel * self.pitch, totals + panel, first + panel)

    def _rows(self, matrix: Pointer, pitch: Value, first: Value) -> list[Pointer]:
        """The rows of a vector of queries. Those past the end repeat the last one."""
        return [matrix + smaller(first + lane, self.queries - 1) * pitch for lane in range(self.tile.lanes)]

    def _pack_queries(self, packed: Pointer, first: Value) -> None:
        lanes, nr = self.tile.lanes, self.tile.nr
        for column in loop(0, nr, lanes):
            rows = self._rows(self.query, self.query_pitch, first + column)
            for feature in _vectors_over(self.features, lanes):
                for index, vector in enumerate(transposed([self.widened(row + feature, lanes) for row in rows])):
                    (packed + ((feature + index) * nr + column)).store(vector)

    def _pack_block(self, start: Value, count: Value) -> None:
        lanes = self.tile.lanes
        for index in loop(0, count):
            key, value = self.key + (start + index) * self.key_pitch, self.value + (start + index) * self.value_pitch
            (self.packed_values + (index * self.pitch + self.value_features)).store(self.filled(0, self.tile.mr))
            for packed, row, length, pitch in (
                (self.packed_keys, key, self.features, self.key_pitch),
                (self.packed_values, value, self.value_features, self.value_pitch),
            ):
                for feature in _vectors_over(length, lanes):
                    (row + (feature + pitch * 8)).prefetch()
                    (packed + (index * self.pitch + feature)).store(self.widened(row + feature, lanes))

    def _score(self, queries: Pointer, seen: Value) -> None:
        tile = self.tile
        for key in loop(0, seen, tile.mr):
            lines, sums = (
                [self.packed_keys + smaller(key + n, seen - 1) * self.pitch for n in range(tile.mr)],
                tile.zeros(),
            )
            tile.accumulate(sums, lambda row, k: lines[row][k], queries, self.features, 4)  # noqa: B023
            for vector, totals in enumerate(sums):
                for row, total in enumerate(totals):
                    (self.scores + ((key + row) * tile.nr + vector * tile.lanes)).store(total.value * self.scale)

    def _hide(self, first: Value, start: Value, seen: Value) -> None:
        """Apply the mask and the causal condition to the scores of a panel of queries and a block of keys."""
        nr = self.tile.nr
        if self.mask_dtype:
            corner = self.mask + (first * self.mask_pitch + start * self.mask_step)
            for is_shared in branches(self._has_equal_rows(corner, smaller(self.queries - first, nr), seen)):
                if not is_shared:
                    self._pack_mask(first, start, seen)
                for key in loop(0, seen):
                    bias = self.as_bias(corner[key]) if is_shared else (self.biases + key * nr).load(nr)
                    (self.scores + key * nr).store((self.scores + key * nr).load(nr) + bias)
        with when(self.is_causal != 0):
            for key in loop(larger(first + 1 - start, 0), seen):
                place, is_seen = self.scores + key * nr, vector_of(range(nr), int32) >= (start + key - first).to(int32)
                place.store(select(is_seen, place.load(nr), -math.inf))

    def _has_equal_rows(self, corner: Pointer, rows: Value, seen: Value) -> Value:
        """Whether all these queries have one contiguous row of the mask, as when it only hides padding."""
        lanes = self.tile.lanes
        differs = Variable(((self.mask_step != 1) | (seen < lanes)).splat(lanes))
        for row in loop(1, select(differs.value.any(), 0, rows)):
            for key in _vectors_over(seen, lanes):
                pair = [(corner + start + key).load(lanes) for start in (0, row * self.mask_pitch)]
                differs.value |= operator.ne(*(pair if corner.dtype is bool_ else map(self.as_bias, pair)))
        return ~differs.value.any()

    def _pack_mask(self, first: Value, start: Value, seen: Value) -> None:
        lanes, nr = self.tile.lanes, self.tile.nr
        for column in loop(0, nr, lanes):
            rows = self._rows(self.mask + start * self.mask_step, self.mask_pitch, first + column)
            for in_squares in branches((self.mask_step == 1) & (seen >= lanes)):
                for key in _vectors_over(seen, lanes) if in_squares else loop(0, seen):
                    if in_squares:
                        vectors = transposed([self.as_bias((row + key).load(lanes)) for row in rows])
                    else:
                        vectors = [self.as_bias(from_lanes([row[key * self.mask_step] for row in rows]))]
                    for index, vector in enumerate(vectors):
                        (self.biases + ((key + index) * nr + column)).store(vector)

    def _exponentiate(self, seen: Value, maxima: Pointer, totals: Pointer) -> Value:
        """Turn the scores into weights that are not yet normalised. Returns the factor for the earlier sums."""
        nr = self.tile.nr
        before = maxima.load(nr)
        maximum, total = Variable(before), Variable(self.filled(0, nr))
        for key in loop(0, seen):
            maximum.value = larger((self.scores + key * nr).load(nr), maximum.value)
        maxima.store(maximum.value)
        shift = _shift(maximum.value)
        # An exponential is a long chain of steps, so several vectors of them run side by side.
        for key, count in strips(0, seen, (max(_EXPONENTIALS_AT_ONCE // self.tile.vectors, 1), 1)):
            place, shifts = self.scores + key * nr, shift.shuffle([*range(nr)] * count)
            place.store(weights := expanded(exp_of_nonpositive, place.load(count * nr) - shifts))
            parts = [weights.shuffle(range(index * nr, (index + 1) * nr)) for index in range(count)]
            total.value += functools.reduce(operator.add, parts)
        correction = expanded(exp_of_nonpositive, before - shift)
        totals.store(multiply_add(totals.load(nr), correction, total.value))
        return correction

    def _mix(self, mixed: Pointer, seen: Value, correction: Value) -> None:
        tile = self.tile
        for feature in loop(0, self.value_features, tile.mr):
            values, sums = self.packed_values + feature, tile.zeros()
            tile.accumulate(sums, lambda row, k: (values + k * self.pitch)[row], self.scores, seen, 4)  # noqa: B023
            for vector, totals in enumerate(sums):
                factor = correction.shuffle(range(vector * tile.lanes, (vector + 1) * tile.lanes))
                for row, total in enumerate(totals):
                    place = mixed + ((feature + row) * tile.nr + vector * tile.lanes)
                    place.store(multiply_add(place.load(tile.lanes), factor, total.value))

    def _store(self, mixed: Pointer, totals: Pointer, first: Value) -> None:
        lanes, nr = self.tile.lanes, self.tile.nr
        for column in loop(0, smaller(self.queries - first, nr), lanes):
            rows, factor = (
                self._rows(self.out, self.out_pitch, first + column),
                _reciprocal((totals + column).load(lanes)),
            )
            for feature in _vectors_over(self.value_features, lanes):
                square = [(mixed + ((feature + index) * nr + column)).load(lanes) * factor for index in range(lanes)]
                # Backwards, so that the last query's own lane is written after those that stand in for missing ones.
                for row, vector in reversed(list(zip(rows, transposed(square), strict=True))):
                    (row + feature).store(converted(vector, self.stored))


class _FewQueries(_Attention):
    """Each task is one query. The numbers of features are whole vectors."""

    def write(self) -> None:
        lanes = self.tile.lanes
        query, mixed = stack_array(self.dtype, _MAX_FEATURES), stack_array(self.dtype, _MAX_FEATURES)
        self.scores = stack_array(self.dtype, _LONG_KEY_BLOCK)
        for number, _, keys in self.tasks():
            for feature in loop(0, self.features, lanes):
                (query + feature).store(self.widened(self.query + (number * self.query_pitch + feature), lanes))
            for feature in loop(0, self.value_features, lanes):
                (mixed + feature).store(self.filled(0, lanes))
            maximum, total = Variable(self.filled(-math.inf, 1)), Variable(self.filled(0, 1))
            for start in loop(0, keys, _LONG_KEY_BLOCK):
                seen, before = smaller(keys - start, _LONG_KEY_BLOCK), maximum.value
                maximum.value = larger(self._score(query, number, start, seen), before)
                shift, weights = _shift(maximum.value), Variable(self.filled(0, lanes))
                for key in loop(0, seen, lanes):
                    place = self.scores + key
                    place.store(weight := expanded(exp_of_nonpositive, place.load(lanes) - shift))
                    weights.value += weight
                correction = expanded(exp_of_nonpositive, before - shift)
                total.value = multiply_add(total.value, correction, across_lanes(operator.add, weights.value))
                self._mix(mixed, start, seen, correction)
            factor = _reciprocal(total.value)
            for feature in loop(0, self.value_features, lanes):
                result = converted((mixed + feature).load(lanes) * factor, self.stored)
                (self.out + (number * self.out_pitch + feature)).store(result)

    def _score(self, query: Pointer, number: Value, start: Value, seen: Value) -> Value:
        """Write the scores of a block of keys, in whole vectors, and return the largest."""
        lanes = self.tile.lanes
        maximum = Variable(self.filled(-math.inf, lanes))
        for key in loop(0, seen, lanes):
            indices = [start + smaller(key + lane, seen - 1) for lane in range(lanes)]
            rows, sums = (
                [self.key + n * self.key_pitch for n in indices],
                [Variable(self.filled(0, lanes)) for _ in indices],
            )
            for feature in loop(0, self.features, lanes):
                factor = (query + feature).load(lanes)
                for row, total in zip(rows, sums, strict=True):
                    total.value = multiply_add(self.widened(row + feature, lanes), factor, total.value)
            parts = transposed([total.value for total in sums])
            while len(parts) > 1:
                parts = list(map(operator.add, parts[::2], parts[1::2]))
            scores = parts[0] * self.scale
            if self.mask_dtype:
                mask = self.mask + number * self.mask_pitch
                scores += self.as_bias(from_lanes([mask[n * self.mask_step] for n in indices]))
            scores = select(vector_of(range(lanes), int32) < (seen - key).to(int32), scores, -math.inf)
            (self.scores + key).store(scores)
            maximum.value = larger(scores, maximum.value)
        return across_lanes(larger, maximum.value)

    def _mix(self, mixed: Pointer, start: Value, seen: Value, correction: Value) -> None:
        lanes = self.tile.lanes
        for feature, width in strips(0, self.value_features, (8 * lanes, 4 * lanes, lanes)):
            total = Variable(self.filled(0, width))
            for key in loop(0, seen):
                value = self.widened(self.value + ((start + key) * self.value_pitch + feature), width)
                total.value = multiply_add(value, self.scores[key], total.value)
            (mixed + feature).store(multiply_add((mixed + feature).load(width), correction, total.value))
