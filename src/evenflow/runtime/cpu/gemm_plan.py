"""Plans a contraction: which kernel runs it, whether to swap the operands, the block sizes KC and NC, and the tasks.

Only the first two and the blocking of the depth change the rounding, and they depend on the shape alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from evenflow.core import system
from evenflow.core.dtypes import DType
from evenflow.core.shapes import ceil_div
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
from evenflow.runtime.shared.dims import Dim, coalesced, even_step, unit_dim, volume

# The positions of the operands' strides in a `Dim`.
_OUT, _LEFT, _RIGHT, _BIAS = range(4)

# Costs of one element, counted in multiply-adds.
_PACKING_COST = 16
_TRANSPOSING_COST = 28  # packing it, where that turns rows into columns
_IN_PLACE_COST = 6
_STORING_ACROSS_COST = 40  # storing it transposed
_SCATTERING_COST = 100  # storing it on its own
_EDGE_COLUMN_COST = 1.5  # of one multiply-add in a dot product

_KC_WHEN_PACKING = 192  # small, so that NC is large and the left operand is packed fewer times
_SMALL_OUTPUT = 1 << 17  # elements; too few to keep many threads busy without cutting the depth
_SLICE_DEPTH = 2048
_LOCAL_SLICE_DEPTH = 256
_MAX_SLICES = 32
_TASKS_PER_THREAD = 16
_SMALLEST_SHARED = 1 << 18  # multiply-adds; less work is done before a second thread could start on it


class _Product(NamedTuple):
    """A contraction whose axes are merged as far as they go. If it `is_swapped`, the launch takes right before left."""

    dtype: DType
    storage: Storage
    batch: list[Dim]
    rows: list[Dim]
    columns: list[Dim]
    depth: list[Dim]
    m: int
    n: int
    k: int
    is_swapped: bool = False

    @classmethod
    def of(cls, contraction: Contraction, storage: Storage) -> _Product:
        dtype, *indices = contraction
        batch, rows, columns, depth = map(_merged, indices, (_OUT, _OUT, _OUT, _LEFT))
        return cls(dtype, storage, batch, rows, columns, depth, volume(rows), volume(columns), volume(depth))

    def swapped(self) -> _Product:
        """The same sums, with the operands' roles exchanged."""
        dtype, (left, right, bias, finish), batch, rows, columns, depth, m, n, k, _ = self
        batch, rows, columns, depth = (
            [Dim(size, (out, b, a, in_bias)) for size, (out, a, b, in_bias) in dims]
            for dims in (batch, columns, rows, depth)
        )
        storage = Storage(right, left, bias, finish)
        return _Product(dtype, storage, batch, rows, columns, coalesced(depth, _LEFT), n, m, k, True)

    def launch(self, kernel: int, words: Sequence[int], tasks: int, use_pool: bool) -> NativeLaunch:
        left, right, bias, finish = self.storage
        stored = (*finish.outputs, *((right, left) if self.is_swapped else (left, right)), bias)
        return NativeLaunch([dtype.itemsize for dtype in stored if dtype], [(kernel, tasks, use_pool, (), words)])


def _merged(axes: Sequence[Axis], lead: int) -> list[Dim]:
    return coalesced([Dim(axis[0], axis[1:]) for axis in axes], lead) if axes else []


def plan_contraction(contraction: Contraction) -> Launch:
    dtype = contraction.dtype
    return cast(Launch, plan_fused_contraction(contraction, Storage(dtype, dtype, None, converting(dtype, dtype))))


def plan_fused_contraction(contraction: Contraction, storage: Storage) -> Launch | None:
    product = _Product.of(contraction, storage)
    if _suits_gemv(product):
        return _plan_gemv(product if product.n <= product.m else product.swapped())
    if not is_worth_tiling(product.m, product.n, product.k) or _bias_parameters(product) is None:
        return None
    tile = microtile(product.dtype, host())
    swaps = _cost(product, tile, swapped=True) < _cost(product, tile, swapped=False)
    if (count := _slices(product)) < 2:
        return _plan_gemm(product.swapped() if swaps else product, 1)[0]
    slices = Slices.of(contraction)
    product = _Product.of(slices.contraction, storage._replace(finish=converting(product.dtype, product.dtype)))
    multiply, count = _plan_gemm(product.swapped() if swaps else product, count)
    add = plan_reduce(sum_of(storage.finish), *slices.reduction(count, storage.finish.outputs[0]))
    out, *operands = map(Place, range(len(multiply.codes)))
    steps = [Step(multiply, [Place(TEMPORARY), *operands]), Step(add, [out, Place(TEMPORARY)])]
    return chained(steps, len(multiply.codes), count * slices.outputs * product.dtype.itemsize)


def _suits_gemv(product: _Product) -> bool:
    _, _, _, rows, columns, depth, m, n, k, _ = product
    is_thin = min(m, n) <= gemv.MAX_VECTORS < max(m, n) and len(rows) <= 1 and len(columns) <= 1
    return is_thin and 16 <= k <= gemv.MAX_DEPTH and len(depth) == 1 and depth[0].strides[_LEFT:_BIAS] == (1, 1)


def _plan_gemv(product: _Product) -> Launch:
    dtype, storage, batch, (rows,), columns, _, m, n, k, is_swapped = product
    kernel, words, tasks = gemv.gemv_call(dtype, storage, batch, rows, (*columns, unit_dim(4))[0], k, is_swapped)
    return product.launch(kernel, words, tasks, use_pool=volume(batch) * m * k * (n + 3) > _SMALLEST_SHARED)


def _bias_parameters(product: _Product) -> tuple[int, int] | None:
    """The index along which the bias varies and its stride, or None if the kernel cannot follow it."""
    if not product.storage.bias:
        return NO_BIAS, 0
    for index, own, other in (BY_ROW, product.rows, product.columns), (BY_COLUMN, product.columns, product.rows):
        if len(own) == 1 and not any(dim.strides[_BIAS] for dim in other):
            return index, own[0].strides[_BIAS]
    return None


def _slices(product: _Product) -> int:
    """The number of slices that the depth is split into (split-K). Their outputs are summed afterwards."""
    _, _, batch, rows, columns, depth, m, n, k, _ = product
    if k < 2 * _LOCAL_SLICE_DEPTH:
        return 1
    outputs, kept = volume(batch) * m * n, batch + rows + columns
    slices = min(k // _SLICE_DEPTH, 4 * _SMALL_OUTPUT // outputs) if outputs <= _SMALL_OUTPUT else 1
    # A weight's gradient sums over the samples, and all other ops divide the samples among the threads.
    # Splitting the depth there lets each thread read the samples that are already in its cache.
    left, right = (max([abs(dim.strides[operand]) for dim in kept]) for operand in (_LEFT, _RIGHT))
    if any(abs(dim.strides[_LEFT]) >= left and abs(dim.strides[_RIGHT]) >= right for dim in depth):
        slices = max(slices, min(k // _LOCAL_SLICE_DEPTH, (m + n) * k // (m * n)))
    return 1 << (max(1, min(slices, _MAX_SLICES)).bit_length() - 1)


def _cost(product: _Product, tile: Microtile, swapped: bool) -> float:
    """A rough cost in multiply-adds, which decides whether to compute the transposed product instead."""
    _, _, _, rows, columns, depth, m, n, k, _ = product
    left, right = _LEFT, _RIGHT
    if swapped:
        rows, columns, m, n, left, right = columns, rows, n, m, right, left
    deep = [operand for dim in depth for operand in (left, right) if dim.strides[operand] == 1]
    reading = m * (_IN_PLACE_COST if left in deep else _TRANSPOSING_COST)
    packing = n * (_TRANSPOSING_COST if right in deep else _PACKING_COST)
    storing = 0 if columns[-1].strides[_OUT] == 1 else _SCATTERING_COST
    if storing and rows[-1].strides[_OUT] == 1:
        storing = _STORING_ACROSS_COST
    return (ceil_div(m, tile.mr) * tile.mr * _effective_columns(n, tile) + reading + packing) * k + m * n * storing


def _effective_columns(columns: int, tile: Microtile) -> float:
    """The time that `columns` columns take, counted in columns of full microtiles."""
    edge = columns % tile.lanes
    edge = edge if edge <= max_edge_columns(tile, in_pairs=False) else 0
    in_vectors = ceil_div(columns - edge, tile.lanes) * tile.lanes
    # A microtile that is one vector wide has too few independent sums to hide their latency, so it costs more.
    return in_vectors + (in_vectors % tile.nr == tile.lanes) * tile.lanes / 3 + edge * _EDGE_COLUMN_COST


def _run(dims: Sequence[Dim], operand: int, lanes: int) -> int:
    """The length of the operand's contiguous runs along an index, or 0 if too short for vector loads."""
    length = 1
    for size, strides in reversed(dims):
        if strides[operand] != length:
            break
        length *= size
    return length if length >= lanes - 1 and length > 1 else 0


def _plan_gemm(product: _Product, slices: int) -> tuple[NativeLaunch, int]:
    """The launch, and the number of slices that it really makes."""
    dtype, storage, batch, rows, columns, depth, m, n, k, is_swapped = product
    tile = microtile(dtype, host())
    right_along_columns = _run(columns, _RIGHT, tile.lanes)
    if not (_run(depth, _LEFT, tile.lanes) or right_along_columns):
        depth = coalesced(depth, _RIGHT)
    left_run = _run(depth, _LEFT, tile.lanes)
    left_along_depth = bool(left_run or not _run(rows, _LEFT, tile.lanes))
    right_along_depth = bool(not right_along_columns and _run(depth, _RIGHT, tile.lanes))

    kc = _choose_kc(k, left_run, MAX_KC if n <= 128 or left_run else _KC_WHEN_PACKING)
    slice_depth = even_step(k, ceil_div(k, slices), kc)
    products = volume(batch) * ceil_div(k, slice_depth)
    workers = threads.ACTIVE.value if products * m * n * min(k, slice_depth) > _SMALLEST_SHARED else 1
    packed_size = dtype.itemsize // 2 if multiplies_pairs(storage.left, storage.right, host()) else dtype.itemsize
    # Half of the cache holds the packed block, and the rest what streams past it.
    nc_limit = min(MAX_NC, min(system.second_level_cache_bytes(), KEPT_RIGHT_BYTES) // 2 // packed_size // kc)
    block_rows, nc = _choose_block(m, n, ceil_div(workers, products), nc_limit, tile, left_run >= kc)
    blocks = products * ceil_div(m, block_rows) * ceil_div(n, nc)

    packed_stride = even_step(nc, nc, tile.nr) * even_step(kc, kc, tile.lanes)
    keeps = ceil_div(slice_depth, kc) * packed_stride * dtype.itemsize <= KEPT_RIGHT_BYTES
    task_rows = block_rows
    if keeps and workers > 1:
        task_rows = ceil_div(block_rows, max(1, _TASKS_PER_THREAD * workers // blocks))
    if slice_depth > kc:
        task_rows = min(task_rows, PARTIAL_BYTES // dtype.itemsize // partial_pitch(nc, tile) // MC * MC)
    task_rows = even_step(block_rows, task_rows, MC)

    is_row_major = abs(rows[0].strides[_OUT]) > abs(columns[0].strides[_OUT])
    sizes = m, n, k, block_rows, nc, kc, slice_depth, volume(batch) * m * n, task_rows
    words = [*Blocking(*sizes, packed_stride * (keeps and task_rows < block_rows), is_row_major, is_swapped)]
    words += (*(_bias_parameters(product) or ()), *index_words(batch, 4), *_index_words(rows, _OUT, _LEFT))
    words += (*_index_words(columns, _OUT, _RIGHT), *_index_words(depth, _LEFT, _RIGHT))
    shared = storage._replace(bias=None) if storage.bias is dtype else storage
    kernel = compiled(write_gemm, dtype, shared, left_along_depth, right_along_depth)
    return product.launch(kernel, words, blocks * ceil_div(block_rows, task_rows), True), ceil_div(k, slice_depth)


def _index_words(dims: Sequence[Dim], first: int, second: int) -> list[int]:
    return index_words([(size, (strides[first], strides[second])) for size, strides in dims], 2)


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
