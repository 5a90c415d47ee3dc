"""Plans a contraction: which kernel runs it, whether to swap the operands, the block sizes KC and NC, and the tasks.

Only the first two and the blocking of the depth change the rounding, and they depend on the shape alone.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple, cast

from evenflow.core import system
from evenflow.core.dtypes import DType
from evenflow.core.shapes import ceil_div
from evenflow.formula.program import program_cache
from evenflow.runtime.cpu import gemv
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.gemm import KEPT_RIGHT_BYTES, MAX_KC, Blocking, max_edge_columns, multiplies_pairs, write_gemm
from evenflow.runtime.cpu.gemm_output import BY_COLUMN, BY_ROW, MAX_NC, MC, NO_BIAS, PARTIAL_BYTES, partial_pitch
from evenflow.runtime.cpu.gemm_packing import index_words
from evenflow.runtime.cpu.launcher import TEMPORARY, NativeLaunch, chained
from evenflow.runtime.cpu.microkernel import Microtile, microtile
from evenflow.runtime.cpu.reduce import plan_reduce
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Axis, Contraction, Launch, Place, Step, Storage
from evenflow.runtime.shared import threads
from evenflow.runtime.shared.contractions import Slices, converting, is_worth_tiling, sum_of
from evenflow.runtime.shared.dims import Dim, coalesced, even_step, volume

# The positions of the operands' strides in a `Dim`.
_OUT, _LEFT, _RIGHT, _BIAS = range(4)

# Costs of one element, counted in multiply-adds.
_PACKING_COST = 16
_TRANSPOSING_COST = 28  # packing it, where that turns rows into columns
_IN_PLACE_COST = 6
_STORING_ACROSS_COST = 40  # storing it transposed
_SCATTERING_COST = 100  # storing it on its own
_EDGE_COLUMN_COST = 1.5  # of one multiply-add in a dot product

_KC_WHEN_PACKING = 256  # small, so that NC is large and the left operand is packed fewer times
_SMALL_OUTPUT = 1 << 17  # elements; too few to keep many threads busy without cutting the depth
_SLICE_DEPTH = 2048
_LOCAL_SLICE_DEPTH = 256
_MAX_SLICES = 32
_TASKS_PER_THREAD = 16
_SMALLEST_SHARED = 1 << 18  # multiply-adds; less work is done before a second thread could start on it


class _Product(NamedTuple):
    """A contraction whose axes are merged as far as they go."""

    dtype: DType
    storage: Storage
    batch: list[Dim]
    rows: list[Dim]
    columns: list[Dim]
    depth: list[Dim]
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, contraction: Contraction, storage: Storage) -> _Product:
        dtype, batch, rows, columns, depth = contraction
        indices = _merged(rows, _OUT), _merged(columns, _OUT), _merged(depth, _LEFT)
        return tuple.__new__(cls, (dtype, storage, _merged(batch, _OUT), *indices, *map(volume, indices)))

    def roles(self, is_swapped: bool) -> tuple[list[Dim], list[Dim], int, int, int, int]:
        """The kernel's rows and columns, their sizes, and the operands that it takes as left and as right."""
        _, _, _, rows, columns, _, m, n, _ = self
        return (columns, rows, n, m, _RIGHT, _LEFT) if is_swapped else (rows, columns, m, n, _LEFT, _RIGHT)

    def launch(self, kernel: int, words: Sequence[int], tasks: int, use_pool: bool) -> NativeLaunch:
        left, right, bias, finish = self.storage
        codes = [finish.outputs[0].itemsize, left.itemsize, right.itemsize, *([bias.itemsize] if bias else ())]
        return NativeLaunch(codes, [(kernel, tasks, use_pool, (), words)])


def _merged(axes: Sequence[Axis], lead: int) -> list[Dim]:
    return coalesced([tuple.__new__(Dim, (axis[0], axis[1:])) for axis in axes], lead) if axes else []


def plan_contraction(contraction: Contraction) -> Launch:
    dtype = contraction.dtype
    return cast(Launch, plan_fused_contraction(contraction, Storage(dtype, dtype, None, converting(dtype, dtype))))


def plan_fused_contraction(contraction: Contraction, storage: Storage) -> Launch | None:
    dtype, _, _, rows, columns, depth, m, n, k = product = _Product.of(contraction, storage)
    is_thin = (m <= gemv.MAX_VECTORS) != (n <= gemv.MAX_VECTORS) and len(rows) <= 1 and len(columns) <= 1
    if is_thin and 16 <= k <= gemv.MAX_DEPTH and len(depth) == 1 and depth[0].strides[_LEFT:_BIAS] == (1, 1):
        return _plan_gemv(product, is_swapped=m < n)
    if not is_worth_tiling(m, n, k) or (
        storage.bias and not (_holds_bias(rows, columns) or _holds_bias(columns, rows))
    ):
        return None
    tile = microtile(dtype, host())
    is_swapped = _cost(product, tile, True) < _cost(product, tile, False)
    if (count := _slices(product)) < 2:
        return _plan_gemm(product, tile, is_swapped, 1)[0]
    slices = Slices.of(contraction)
    product = _Product.of(slices.contraction, storage._replace(finish=converting(dtype, dtype)))
    multiply, count = _plan_gemm(product, tile, is_swapped, count)
    add = plan_reduce(sum_of(storage.finish), *slices.reduction(count, storage.finish.outputs[0]))
    out, *operands = map(Place, range(len(multiply.codes)))
    steps = [Step(multiply, [Place(TEMPORARY), *operands]), Step(add, [out, Place(TEMPORARY)])]
    return chained(steps, len(multiply.codes), count * slices.outputs * dtype.itemsize)


def _plan_gemv(product: _Product, is_swapped: bool) -> Launch:
    (rows,), columns, m, n, left, right = product.roles(is_swapped)
    dtype, storage, batch, _, _, _, _, _, k = product
    pick, task_rows = operator.itemgetter(_OUT, left, right, _BIAS), gemv.task_rows(m, k)
    words = [m, task_rows, k, is_swapped, *pick(rows.strides), *pick(columns[0].strides if columns else (0,) * 4)]
    words += index_words(batch, pick)
    kernel = compiled(gemv.write_gemv, dtype, _as_taken(storage, is_swapped), n)
    products = volume(batch)
    return product.launch(
        kernel, words, products * ceil_div(m, task_rows), products * m * k * (n + 3) > _SMALLEST_SHARED
    )


def _as_taken(storage: Storage, is_swapped: bool) -> Storage:
    return Storage(storage.right, storage.left, *storage[2:]) if is_swapped else storage


def _holds_bias(own: Sequence[Dim], other: Sequence[Dim]) -> bool:
    """Whether the bias varies along this index alone, and with one stride. The kernel can follow no other."""
    return len(own) == 1 and not any(dim.strides[_BIAS] for dim in other)


def _slices(product: _Product) -> int:
    """The number of slices that the depth is split into (split-K). Their outputs are summed afterwards."""
    _, _, batch, rows, columns, depth, m, n, k = product
    if k < 2 * _LOCAL_SLICE_DEPTH:
        return 1
    outputs, kept = volume(batch) * m * n, batch + rows + columns
    slices = min(k // _SLICE_DEPTH, 4 * _SMALL_OUTPUT // outputs) if outputs <= _SMALL_OUTPUT else 1
    # A weight's gradient sums over the samples, and all other ops divide the samples among the threads.
    # Splitting the depth there lets each thread read the samples that are already in its cache.
    for _, (_, left, right, _) in depth:
        if all(abs(left) >= abs(strides[_LEFT]) and abs(right) >= abs(strides[_RIGHT]) for _, strides in kept):
            slices = max(slices, min(k // _LOCAL_SLICE_DEPTH, (m + n) * k // (m * n)))
    return 1 << (max(1, min(slices, _MAX_SLICES)).bit_length() - 1)


def _cost(product: _Product, tile: Microtile, is_swapped: bool) -> float:
    """A rough cost in multiply-adds, which decides whether to compute the transposed product instead."""
    rows, columns, m, n, left, right = product.roles(is_swapped)
    _, lanes, mr, _, nr = tile
    reading, packing = _TRANSPOSING_COST, _PACKING_COST
    for _, strides in product.depth:
        if strides[left] == 1:
            reading = _IN_PLACE_COST
        if strides[right] == 1:
            packing = _TRANSPOSING_COST
    storing = 0 if columns[-1][1][_OUT] == 1 else _STORING_ACROSS_COST if rows[-1][1][_OUT] == 1 else _SCATTERING_COST
    edge = n % lanes if n % lanes <= max_edge_columns(tile, in_pairs=False) else 0
    padded = n - edge + (edge - n) % lanes
    # A microtile that is one vector wide has too few independent sums to hide their latency, so it costs more.
    width = padded + (padded % nr == lanes) * lanes / 3 + edge * _EDGE_COLUMN_COST
    return ((m + -m % mr) * width + m * reading + n * packing) * product.k + m * n * storing


def _run(dims: Sequence[Dim], operand: int, lanes: int) -> int:
    """The length of the operand's contiguous runs along an index, or 0 if too short for vector loads."""
    length = 1
    for size, strides in reversed(dims):
        if strides[operand] != length:
            break
        length *= size
    return length if length >= lanes - 1 and length > 1 else 0


def _plan_gemm(product: _Product, tile: Microtile, is_swapped: bool, slices: int) -> tuple[NativeLaunch, int]:
    """The launch, and the number of slices that it really makes."""
    dtype, storage, batch, _, _, depth, _, _, k = product
    rows, columns, m, n, left, right = product.roles(is_swapped)
    lanes = tile.lanes
    right_along_columns = _run(columns, right, lanes)
    if len(depth) > 1:  # its order can suit only one operand
        depth = coalesced(depth, left)
        depth = depth if right_along_columns or _run(depth, left, lanes) else coalesced(depth, right)
    left_run = _run(depth, left, lanes)
    left_along_depth = bool(left_run or not _run(rows, left, lanes))
    right_along_depth = bool(not right_along_columns and _run(depth, right, lanes))
    kernel, cached_elements = _kernel(dtype, storage, is_swapped, left_along_depth, right_along_depth)

    kc = _choose_kc(k, left_run, MAX_KC if n <= 128 or left_run else _KC_WHEN_PACKING)
    slice_depth = k if slices == 1 else even_step(k, ceil_div(k, slices), kc)
    slices, matrices = ceil_div(k, slice_depth), volume(batch)
    workers = threads.ACTIVE.value if matrices * m * n * k > _SMALLEST_SHARED else 1
    nc_limit = min(MAX_NC, cached_elements // kc)
    block_rows, nc = _choose_block(m, n, ceil_div(workers, matrices * slices), nc_limit, tile, left_run >= kc)
    blocks = matrices * slices * ceil_div(m, block_rows) * ceil_div(n, nc)

    packed_stride = nc * (kc + -kc % lanes)
    keeps = ceil_div(slice_depth, kc) * packed_stride * dtype.itemsize <= KEPT_RIGHT_BYTES
    task_rows = (
        ceil_div(block_rows, _TASKS_PER_THREAD * workers // blocks or 1) if keeps and workers > 1 else block_rows
    )
    if slice_depth > kc:
        task_rows = min(task_rows, PARTIAL_BYTES // dtype.itemsize // partial_pitch(nc, tile) // MC * MC)
    task_rows = even_step(block_rows, task_rows, MC)

    is_row_major = abs(rows[0].strides[_OUT]) > abs(columns[0].strides[_OUT])
    sizes = m, n, k, block_rows, nc, kc, slice_depth, matrices * m * n, task_rows
    words = [*Blocking(*sizes, packed_stride * (keeps and task_rows < block_rows), is_row_major, is_swapped)]
    if storage.bias and _holds_bias(rows, columns):
        words += BY_ROW, rows[0].strides[_BIAS]
    else:
        words += (BY_COLUMN, columns[0].strides[_BIAS]) if storage.bias else (NO_BIAS, 0)
    pick = operator.itemgetter
    words += (*index_words(batch, pick(_OUT, left, right, _BIAS)), *index_words(rows, pick(_OUT, left)))
    words += (*index_words(columns, pick(_OUT, right)), *index_words(depth, pick(left, right)))
    return product.launch(kernel, words, blocks * ceil_div(block_rows, task_rows), use_pool=True), slices


@program_cache
def _kernel(dtype: DType, storage: Storage, is_swapped: bool, *along_depth: bool) -> tuple[int, int]:
    """The kernel, and how many packed elements may fill the cache. A quarter is left for what streams past them."""
    size = dtype.itemsize // 2 if multiplies_pairs(storage.left, storage.right, host()) else dtype.itemsize
    storage = _as_taken(storage._replace(bias=None) if storage.bias is dtype else storage, is_swapped)
    cache_bytes = min(system.second_level_cache_bytes(), KEPT_RIGHT_BYTES // 2)
    return compiled(write_gemm, dtype, storage, *along_depth), cache_bytes * 3 // 4 // size


def _choose_kc(depth: int, run: int, limit: int) -> int:
    """KC. If possible it divides the length of the left operand's contiguous runs, which then need no packing."""
    if run < depth:
        for step in range(min(run, limit), 127, -1):
            if run % step == 0:
                return step
    return min(limit, even_step(depth, limit, 16))


def _choose_block(m: int, n: int, parts: int, nc_limit: int, tile: Microtile, left_in_place: bool) -> tuple[int, int]:
    """The rows and the columns (NC) of a block, for a product that `parts` threads share.

    Threads that share columns each pack them, and those that share rows each read them. The cheaper is shared.
    """
    across, down = ceil_div(n, max(nc_limit // tile.nr, 1) * tile.nr), 1
    if across < parts:
        reading = m * (_IN_PLACE_COST if left_in_place else _TRANSPOSING_COST)
        if reading < n * _PACKING_COST or m < parts * tile.mr:
            across = min(parts, ceil_div(n, tile.nr))
        down = ceil_div(parts, across)
    elif m < 2 * MC:  # too few rows for several tasks in a block, so the threads need equally many blocks
        across = ceil_div(across, parts) * parts
    return even_step(m, ceil_div(m, down), tile.mr), even_step(n, ceil_div(n, across), tile.nr)
