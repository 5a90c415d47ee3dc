"""Plans the kernel of `gemm.py`: whether to swap the operands, the block sizes KC and NC, and the tasks.

Only the blocking of the depth changes the rounding, and it depends on the shape alone.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.gemm import (
    KEPT_RIGHT_BYTES,
    MAX_KC,
    MAX_NC,
    MC,
    MR,
    PACKED_RIGHT_BYTES,
    Blocking,
    Microtile,
    write_gemm,
)
from evenflow.runtime.cpu.gemm_packing import index_words
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.reduce import plan_reduce
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Contraction, Launch
from evenflow.runtime.shared import allocator
from evenflow.runtime.shared.contractions import dims_along, plan_in_slices, transposed
from evenflow.runtime.shared.dims import Dim, coalesced, even_step, volume
from evenflow.runtime.shared.threads import get_num_threads

# Costs, counted in multiply-accumulates.
_PACKING_COST = 16  # of one element
_IN_PLACE_SHARE = 0.6  # the share of that cost for reading it in place
_SCATTERING_COST = 100  # of storing one element on its own
_EDGE_COLUMN_COST = 1.5  # of one multiply-add in a dot product
_TASK_COST = 40_000
_STRAGGLER_SHARE = 0.1  # of a task: how long the other threads wait for the slowest

_KC_WHEN_PACKING = 192  # small, so that NC is large and the left operand is packed fewer times
_SMALL_OUTPUT = 1 << 17  # elements; too few to keep many threads busy without cutting the depth
_SLICE_DEPTH = 2048
_LOCAL_SLICE_DEPTH = 256
_MAX_SLICES = 32
_TASKS_PER_THREAD = 16


def plan_contraction(contraction: Contraction) -> Launch:
    if _cost(other_way := transposed(contraction)) < 0.95 * _cost(contraction):
        launch = plan_contraction(other_way)
        return lambda out, left, right: launch(out, right, left)
    if (slices := _slices(contraction)) < 2:
        return _plan(contraction, 1)[0]
    return plan_in_slices(contraction, functools.partial(_plan, slices=slices), plan_reduce, allocator.allocator)


def _slices(contraction: Contraction) -> int:
    """The number of slices that the depth is split into (split-K). Their outputs are summed afterwards."""
    _, batch, rows, columns, depth = contraction
    products, m, n, k = (volume(dims_along(index)) for index in (batch, rows, columns, depth))
    outputs, axes = products * m * n, (*batch, *rows, *columns)
    slices = min(k // _SLICE_DEPTH, 4 * _SMALL_OUTPUT // outputs) if outputs <= _SMALL_OUTPUT else 1
    # A weight's gradient sums over the samples, and all other ops divide the samples among the threads.
    # Splitting the depth there lets each thread read the samples that are already in its cache.
    if any(all(abs(deep.left) >= abs(a.left) and abs(deep.right) >= abs(a.right) for a in axes) for deep in depth):
        slices = max(slices, min(k // _LOCAL_SLICE_DEPTH, (m + n) * k // (m * n)))
    return 1 << (max(1, min(slices, _MAX_SLICES)).bit_length() - 1)


def _cost(contraction: Contraction) -> float:
    """A rough cost in multiply-adds, which decides whether to compute the transposed product instead."""
    dtype, _, rows, columns, depth = contraction
    m, n, k = (volume(dims_along(index)) for index in (rows, columns, depth))
    tiles = even_step(m, m, MR) * _effective_columns(n, Microtile.of(dtype, host())) * k
    packing = n * k + m * k * (_IN_PLACE_SHARE if any(axis.left == 1 for axis in depth) else 1)
    scattering = 0 if any(axis.out == 1 for axis in columns) else m * n * ceil_div(k, MAX_KC)
    return tiles + packing * _PACKING_COST + scattering * _SCATTERING_COST


def _effective_columns(columns: int, tile: Microtile) -> float:
    """The time that `columns` columns take, counted in columns of full microtiles."""
    edge = columns % tile.lanes
    edge = edge if edge <= tile.max_edge_columns else 0
    in_vectors = ceil_div(columns - edge, tile.lanes) * tile.lanes
    # A microtile that is one vector wide has too few independent sums to hide their latency, so it costs more.
    return in_vectors + (in_vectors % tile.nr == tile.lanes) * tile.lanes / 3 + edge * _EDGE_COLUMN_COST


def _plan(contraction: Contraction, slices: int) -> tuple[Launch, int]:
    """The launch, and the number of slices that it really makes."""
    dtype, tile = contraction.dtype, Microtile.of(contraction.dtype, host())
    batch = coalesced(dims_along(contraction.batch, "out", "left", "right"), lead=0)
    rows = coalesced(dims_along(contraction.rows, "out", "left"), lead=0)
    columns = coalesced(dims_along(contraction.columns, "out", "right"), lead=0)
    orders = [coalesced(dims_along(contraction.depth, "left", "right"), lead) for lead in (0, 1)]

    def run(dims: Sequence[Dim], operand: int) -> int:
        """The length of the operand's contiguous runs along an index, or 0 if too short for vector loads."""
        merged = coalesced(Dim(dim.size, (dim.strides[operand],)) for dim in dims)
        length = merged[-1].size if merged and merged[-1].strides == (1,) else 0
        return length if length >= tile.lanes - 1 else 0

    depth = orders[0] if run(orders[0], 0) or run(columns, 1) else orders[1]
    left_along_depth = bool(run(depth, 0) or not run(rows, 1))
    right_along_depth = bool(run(depth, 1) and not run(columns, 1))

    m, n, k = volume(rows), volume(columns), volume(depth)
    kc = _choose_kc(k, run(depth, 0), MAX_KC if n <= 128 or run(depth, 0) else _KC_WHEN_PACKING)
    slice_depth = even_step(k, ceil_div(k, slices), kc)
    products = volume(batch) * ceil_div(k, slice_depth)
    nc_limit = min(MAX_NC, PACKED_RIGHT_BYTES // dtype.itemsize // kc)
    block_rows, nc = _choose_block(m, n, min(k, slice_depth), products, nc_limit, tile, run(depth, 0) >= kc)

    is_row_major = abs(rows[0].strides[0]) > abs(columns[0].strides[0])
    blocks = products * ceil_div(m, block_rows) * ceil_div(n, nc)
    packed_stride = even_step(nc, nc, tile.nr) * even_step(kc, kc, tile.lanes)
    fits = ceil_div(slice_depth, kc) * packed_stride * dtype.itemsize <= KEPT_RIGHT_BYTES
    task_rows = _task_rows(block_rows, blocks) if fits else block_rows
    sizes = m, n, k, block_rows, nc, kc, slice_depth, volume(batch) * m * n
    words = [*Blocking(*sizes, task_rows, packed_stride * (task_rows < block_rows), is_row_major)]
    words += [*index_words(batch, 3), *index_words(rows, 2), *index_words(columns, 2), *index_words(depth, 2)]
    kernel = compiled(write_gemm, dtype, left_along_depth, right_along_depth)
    tasks = blocks * ceil_div(block_rows, task_rows)
    return launcher(kernel, [Access(dtype, ())] * 3, words, tasks, use_pool=True), ceil_div(k, slice_depth)


def _task_rows(block_rows: int, blocks: int) -> int:
    """The rows of one task. With too few blocks to balance the threads, each block is split by rows."""
    threads = get_num_threads()
    parts = min(_TASKS_PER_THREAD * threads // blocks, block_rows // MC)
    return even_step(block_rows, ceil_div(block_rows, parts), MC) if threads > 1 and parts > 1 else block_rows


def _choose_kc(depth: int, run: int, limit: int) -> int:
    """KC. If possible it divides the length of the left operand's contiguous runs, which then need no packing."""
    if run < depth:
        for step in range(min(run, limit), 127, -1):
            if run % step == 0:
                return step
    return min(limit, even_step(depth, limit, 16))


def _choose_block(
    m: int, n: int, k: int, products: int, nc_limit: int, tile: Microtile, left_in_place: bool
) -> tuple[int, int]:
    """The rows and the columns (NC) of a block. Small blocks balance the threads better, and large ones pack less."""
    threads = get_num_threads()

    def cost(rows: int, columns: int) -> float:
        packed = columns + rows * (_IN_PLACE_SHARE if left_in_place else 1)
        return k * (even_step(rows, rows, MR) * _effective_columns(columns, tile) + packed * _PACKING_COST) + _TASK_COST

    def duration(block: tuple[int, int]) -> float:
        by_rows, by_columns = (
            [(step, size // step), (size % step, 1)] for size, step in zip((m, n), block, strict=True)
        )
        costs = [
            (cost(r, c), products * down * across)
            for r, down in by_rows
            for c, across in by_columns
            if r * down * c * across
        ]
        tasks, total, largest = (
            sum(count for _, count in costs),
            sum(each * count for each, count in costs),
            max(costs)[0],
        )
        rounds = ceil_div(tasks, threads)
        longest = largest if rounds == 1 else total / tasks * rounds
        # Threads never run at quite the same speed, so even with equal shares some wait for the last task.
        return longest + (largest * _STRAGGLER_SHARE if threads > 1 else 0)

    fewest = ceil_div(n, max(nc_limit // tile.nr * tile.nr, tile.nr))
    shares = {*range(1, 9), *(max(1, threads * eighths // 8) for eighths in (1, 2, 4, 8, 16, 32))}
    block_rows_choices = {even_step(m, ceil_div(m, parts), MR) for parts in shares}
    nc_choices = {
        even_step(n, ceil_div(n, fewest - 1 + parts), multiple)
        for parts in shares
        for multiple in (tile.lanes, tile.nr)
    }
    return min(((rows, columns) for rows in sorted(block_rows_choices) for columns in sorted(nc_choices)), key=duration)
