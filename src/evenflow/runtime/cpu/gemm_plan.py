"""How a contraction is oriented, blocked and shared among threads.

Only the blocking of the depth changes the rounding, and it depends on the shape alone.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.gemm import (
    KEPT_PANEL_BYTES,
    MAX_COLUMN_STEP,
    MAX_DEPTH_STEP,
    PANEL_BYTES,
    ROW_GROUP,
    TILE_ROWS,
    Blocking,
    Tile,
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

# Costs, counted in multiply-adds.
_PACKING_COST = 16  # of one element
_IN_PLACE_SHARE = 0.6  # of that, for reading it where it lies
_SCATTERING_COST = 100  # of storing one element on its own
_ODD_COLUMN_COST = 1.5  # of one multiply-add in a dot product
_PIECE_COST = 40_000
_STRAGGLING = 0.1  # of a piece

_PACKED_DEPTH_STEP = 192  # shallow, so that the panels are wide and the left operand is packed fewer times
_SMALL_OUTPUT = 1 << 17  # elements; too few to keep many threads busy without cutting the depth
_SLICE_DEPTH = 2048
_LOCAL_SLICE_DEPTH = 256
_MAX_SLICES = 32
_PIECES_PER_THREAD = 16


def plan_contraction(contraction: Contraction) -> Launch:
    if _cost(other_way := transposed(contraction)) < 0.95 * _cost(contraction):
        launch = plan_contraction(other_way)
        return lambda out, left, right: launch(out, right, left)
    if (slices := _slices(contraction)) < 2:
        return _plan(contraction, 1)[0]
    return plan_in_slices(contraction, functools.partial(_plan, slices=slices), plan_reduce, allocator.allocator)


def _slices(contraction: Contraction) -> int:
    """Into how many parts the depth is cut, each with an output of its own."""
    _, batch, rows, columns, depth = contraction
    copies, m, n, k = (volume(dims_along(index)) for index in (batch, rows, columns, depth))
    outputs, axes = copies * m * n, (*batch, *rows, *columns)
    slices = min(k // _SLICE_DEPTH, 4 * _SMALL_OUTPUT // outputs) if outputs <= _SMALL_OUTPUT else 1
    # A weight's gradient sums over the samples, which all other ops share out. Cut there, each thread reads its own.
    if any(all(abs(deep.left) >= abs(a.left) and abs(deep.right) >= abs(a.right) for a in axes) for deep in depth):
        slices = max(slices, min(k // _LOCAL_SLICE_DEPTH, (m + n) * k // (m * n)))
    return 1 << (max(1, min(slices, _MAX_SLICES)).bit_length() - 1)


def _cost(contraction: Contraction) -> float:
    """Enough of an estimate to choose which operand's index the vectors lie along."""
    dtype, _, rows, columns, depth = contraction
    m, n, k = (volume(dims_along(index)) for index in (rows, columns, depth))
    tiles = even_step(m, m, TILE_ROWS) * _width(n, Tile.of(dtype, host())) * k
    packing = n * k + m * k * (_IN_PLACE_SHARE if any(axis.left == 1 for axis in depth) else 1)
    scattering = 0 if any(axis.out == 1 for axis in columns) else m * n * ceil_div(k, MAX_DEPTH_STEP)
    return tiles + packing * _PACKING_COST + scattering * _SCATTERING_COST


def _width(columns: int, tile: Tile) -> float:
    """How many columns of whole tiles take as long as these."""
    odd = columns % tile.lanes
    odd = odd if odd <= tile.most_odd_columns else 0
    in_vectors = ceil_div(columns - odd, tile.lanes) * tile.lanes
    # A tile that is one vector wide waits on its own sums, and takes longer than its share.
    return in_vectors + (in_vectors % tile.columns == tile.lanes) * tile.lanes / 3 + odd * _ODD_COLUMN_COST


def _plan(contraction: Contraction, slices: int) -> tuple[Launch, int]:
    """The launch, and the number of slices that it really makes."""
    dtype, tile = contraction.dtype, Tile.of(contraction.dtype, host())
    batch = coalesced(dims_along(contraction.batch, "out", "left", "right"), lead=0)
    rows = coalesced(dims_along(contraction.rows, "out", "left"), lead=0)
    columns = coalesced(dims_along(contraction.columns, "out", "right"), lead=0)
    orders = [coalesced(dims_along(contraction.depth, "left", "right"), lead) for lead in (0, 1)]

    def run(dims: Sequence[Dim], operand: int) -> int:
        """How many neighbours in memory the index starts with, if that is enough for vector loads."""
        merged = coalesced(Dim(dim.size, (dim.strides[operand],)) for dim in dims)
        length = merged[-1].size if merged and merged[-1].strides == (1,) else 0
        return length if length >= tile.lanes - 1 else 0

    depth = orders[0] if run(orders[0], 0) or run(columns, 1) else orders[1]
    left_along_depth = bool(run(depth, 0) or not run(rows, 1))
    right_along_depth = bool(run(depth, 1) and not run(columns, 1))

    m, n, k = volume(rows), volume(columns), volume(depth)
    depth_step = _depth_step(k, run(depth, 0), MAX_DEPTH_STEP if n <= 128 or run(depth, 0) else _PACKED_DEPTH_STEP)
    slice_depth = even_step(k, ceil_div(k, slices), depth_step)
    copies = volume(batch) * ceil_div(k, slice_depth)
    column_limit = min(MAX_COLUMN_STEP, PANEL_BYTES // dtype.itemsize // depth_step)
    row_step, column_step = _block(m, n, min(k, slice_depth), copies, column_limit, tile, run(depth, 0) >= depth_step)

    is_row_major = abs(rows[0].strides[0]) > abs(columns[0].strides[0])
    blocks = copies * ceil_div(m, row_step) * ceil_div(n, column_step)
    panel_stride = even_step(column_step, column_step, tile.columns) * even_step(depth_step, depth_step, tile.lanes)
    fits = ceil_div(slice_depth, depth_step) * panel_stride * dtype.itemsize <= KEPT_PANEL_BYTES
    piece_rows = _piece_rows(row_step, blocks) if fits else row_step
    sizes = m, n, k, row_step, column_step, depth_step, slice_depth, volume(batch) * m * n
    words = [*Blocking(*sizes, piece_rows, panel_stride * (piece_rows < row_step), is_row_major)]
    words += [*index_words(batch, 3), *index_words(rows, 2), *index_words(columns, 2), *index_words(depth, 2)]
    kernel = compiled(write_gemm, dtype, left_along_depth, right_along_depth)
    pieces = blocks * ceil_div(row_step, piece_rows)
    return launcher(kernel, [Access(dtype, ())] * 3, words, pieces, is_long=True), ceil_div(k, slice_depth)


def _piece_rows(row_step: int, blocks: int) -> int:
    threads = get_num_threads()
    parts = min(_PIECES_PER_THREAD * threads // blocks, row_step // ROW_GROUP)
    return even_step(row_step, ceil_div(row_step, parts), ROW_GROUP) if threads > 1 and parts > 1 else row_step


def _depth_step(depth: int, run: int, limit: int) -> int:
    """Where it can, a step that divides the left operand's contiguous runs, which then need no packing."""
    if run < depth:
        for step in range(min(run, limit), 127, -1):
            if run % step == 0:
                return step
    return min(limit, even_step(depth, limit, 16))


def _block(m: int, n: int, k: int, copies: int, column_limit: int, tile: Tile, left_in_place: bool) -> tuple[int, int]:
    """The rows and columns of a block. Small blocks share out evenly, and large ones pack less."""
    threads = get_num_threads()

    def cost(rows: int, columns: int) -> float:
        packed = columns + rows * (_IN_PLACE_SHARE if left_in_place else 1)
        return k * (even_step(rows, rows, TILE_ROWS) * _width(columns, tile) + packed * _PACKING_COST) + _PIECE_COST

    def duration(block: tuple[int, int]) -> float:
        by_rows, by_columns = (
            [(step, size // step), (size % step, 1)] for size, step in zip((m, n), block, strict=True)
        )
        kinds = [
            (cost(r, c), copies * down * across)
            for r, down in by_rows
            for c, across in by_columns
            if r * down * c * across
        ]
        pieces, total, largest = (
            sum(count for _, count in kinds),
            sum(each * count for each, count in kinds),
            max(kinds)[0],
        )
        rounds = ceil_div(pieces, threads)
        longest = largest if rounds == 1 else total / pieces * rounds
        # Threads never run at quite the same speed, so some of the last piece is waited for even in an even share.
        return longest + (largest * _STRAGGLING if threads > 1 else 0)

    fewest = ceil_div(n, max(column_limit // tile.columns * tile.columns, tile.columns))
    shares = {*range(1, 9), *(max(1, threads * eighths // 8) for eighths in (1, 2, 4, 8, 16, 32))}
    row_steps = {even_step(m, ceil_div(m, parts), TILE_ROWS) for parts in shares}
    column_steps = {
        even_step(n, ceil_div(n, fewest - 1 + parts), multiple)
        for parts in shares
        for multiple in (tile.lanes, tile.columns)
    }
    return min(((rows, columns) for rows in sorted(row_steps) for columns in sorted(column_steps)), key=duration)
