"""The contract family: a tiled matrix product.

A block owns a tile of the output, and each thread a few of its elements, in registers. The operands pass through
shared memory. Their offsets come from small tables, so a convolution reads its windows in place.
"""

from __future__ import annotations

from evenflow.core import strides
from evenflow.core.dtypes import HALVES, DType
from evenflow.core.shapes import ceil_div
from evenflow.formula.primitives import multiply_add
from evenflow.formula.program import Program, program_cache
from evenflow.runtime.gpu.driver import GROUP, Driver
from evenflow.runtime.gpu.map import plan_map
from evenflow.runtime.gpu.operands import Operands, function
from evenflow.runtime.gpu.reduce import plan_reduce
from evenflow.runtime.gpu.rendering import Rendering, c_type
from evenflow.runtime.interface import Access, Contraction, Launch, Storage, Strided, temporary
from evenflow.runtime.shared.contractions import Slices, converting, dims_along, sum_of, transposed
from evenflow.runtime.shared.dims import Dim, coalesced, even_step, volume

_TILE = 64
_ENOUGH_BLOCKS = 256  # to keep a GPU busy; with fewer, the depth is split into slices (split-K)
_SHORTEST_SLICE = 4 * GROUP
_BLOCKING = ("m", "n", "k", "slices", "slice_depth", "slice_stride", "left_along_depth", "right_along_depth")

_KERNEL = """
#define SIDE 16  // the threads of a block form a square
#define EACH (TILE / SIDE)
#define STEP 16  // of the depth, in shared memory at once
#define OVER(index) UNROLL for (int index = 0; index < EACH; index++)

// Neighbouring threads load neighbouring elements. Past the end of the depth, they store 0.
#define LOAD_TILE(tile, memory, line_offsets, k_offsets, along_depth) \\
    for (int slot = THREAD; slot < TILE * STEP; slot += GROUP) { \\
        int line = along_depth ? slot / STEP : slot % TILE, k = along_depth ? slot % STEP : slot / TILE; \\
        tile[k][line] = step + k < kc ? memory[line_offsets[line] + k_offsets[step + k]] : 0; \\
    }

KERNEL void run(SIZES, PARAMETERS) {
    SHARED Element lefts[STEP][TILE + 1], rights[STEP][TILE + 1];
    SHARED Index out_rows[TILE], left_rows[TILE], out_columns[TILE], right_columns[TILE];
    SHARED Index left_depth[GROUP], right_depth[GROUP];

    BEGIN;
    Index block = BLOCK, down = (sizes.m + TILE - 1) / TILE, across = (sizes.n + TILE - 1) / TILE;
    Index first_row = block % down * TILE, first_column = block / down % across * TILE, product = block / down / across;
    Index slice = product % sizes.slices, last_k = min((slice + 1) * sizes.slice_depth, sizes.k);
    Offsets corner = MOVED(origin, batch, product / sizes.slices);
    if (THREAD < TILE) {
        // Rows and columns past the edge repeat the last, and are not stored.
        Offsets row = MOVED(corner, rows, min(first_row + THREAD, sizes.m - 1));
        Offsets column = MOVED(origin, columns, min(first_column + THREAD, sizes.n - 1));
        out_rows[THREAD] = row.of[0] + slice * sizes.slice_stride, left_rows[THREAD] = row.of[1];
        out_columns[THREAD] = column.of[0], right_columns[THREAD] = column.of[2] + corner.of[2];
    }

    int y = THREAD / SIDE, x = THREAD % SIDE;
    Element totals[EACH][EACH] = {{0}};
    for (Index first_k = slice * sizes.slice_depth; first_k < last_k; first_k += GROUP) {
        Offsets own = MOVED(origin, depth, min(first_k + THREAD, last_k - 1));
        left_depth[THREAD] = own.of[1], right_depth[THREAD] = own.of[2];
        BARRIER();
        // Each `kc` of the depth is summed separately, which keeps the rounding error of a long sum small.
        Element sums[EACH][EACH] = {{0}};
        int kc = min(last_k - first_k, (Index)GROUP);
        for (int step = 0; step < kc; step += STEP) {
            LOAD_TILE(lefts, memory1, left_rows, left_depth, sizes.left_along_depth)
            LOAD_TILE(rights, memory2, right_columns, right_depth, sizes.right_along_depth)
            BARRIER();
            for (int k = 0; k < STEP; k++) OVER(i) OVER(j)
                sums[i][j] = add_product(lefts[k][y + i * SIDE], rights[k][x + j * SIDE], sums[i][j]);
            BARRIER();
        }
        OVER(i) OVER(j) totals[i][j] = add_product(sums[i][j], 1, totals[i][j]);
    }
    OVER(i) OVER(j) {
        int row = y + i * SIDE, column = x + j * SIDE;
        if (first_row + row < sizes.m && first_column + column < sizes.n)
            memory0[out_rows[row] + out_columns[column]] = totals[i][j];
    }
}
"""


def plan_contraction(driver: Driver, contraction: Contraction) -> Launch:
    _, batch, rows, columns, depth = contraction
    # Neighbouring threads store neighbouring columns.
    if min(abs(axis.out) for axis in rows) < min(abs(axis.out) for axis in columns):
        launch = plan_contraction(driver, transposed(contraction))
        return lambda out, left, right: launch(out, right, left)
    if product := driver.library_product(contraction, contraction.dtype, contraction.dtype):
        return product
    products, m, n, k = (volume(dims_along(index)) for index in (batch, rows, columns, depth))
    count = min(_ENOUGH_BLOCKS // (products * _tiles(m, n)), k // _SHORTEST_SLICE)
    if count < 2:
        return _plan(driver, contraction, 1)[0]
    dtype, slices = contraction.dtype, Slices.of(contraction)
    multiply, count = _plan(driver, slices.contraction, count)
    add = plan_reduce(driver, sum_of(converting(dtype, dtype)), *slices.reduction(count, dtype))

    def in_slices(out: Strided, left: Strided, right: Strided) -> int:
        partial = temporary(driver.allocate(count * slices.outputs * dtype.itemsize))
        return multiply(partial, left, right) | add(out, partial)

    return in_slices


def plan_half_product(driver: Driver, contraction: Contraction, storage: Storage) -> Launch | None:
    """A product of halves by the vendor's library, which has tensor cores for them. It sums in float32."""
    half, other, bias, finish = storage
    if half not in HALVES or other is not half:
        return None
    (result,), wide = finish.outputs, contraction.dtype
    only_rounds = bias is None and repr(finish) == repr(converting(wide, result))
    if only_rounds and (launch := driver.library_product(contraction, half, result)):
        return launch
    sums = Slices.of(contraction)
    if not (multiply := driver.library_product(sums.contraction, half, wide)):
        return None
    shape = tuple(axis.size for axis in sums.axes)
    inputs = [Access(wide, strides.contiguous(shape))]
    inputs += [Access(bias, tuple(axis.bias for axis in sums.axes))] if bias else []
    out_access = Access(result, tuple(axis.out for axis in sums.axes))
    add_bias = plan_map(driver, _adding(wide, bias), shape, inputs[:1], inputs) if bias else None
    epilogue = plan_map(driver, finish, shape, [out_access], inputs[:1])

    def in_steps(out: Strided, left: Strided, right: Strided, *addend: Strided) -> int:
        total = temporary(driver.allocate(sums.outputs * wide.itemsize))
        multiply(total, left, right)
        if add_bias:
            add_bias(total, total, *addend)
        return epilogue(out, total)

    return in_steps


@program_cache
def _adding(wide: DType, bias: DType) -> Program:
    return Program(lambda total, addend: total + addend.to(wide), [wide, bias])


def _plan(driver: Driver, contraction: Contraction, slices: int) -> tuple[Launch, int]:
    """The launch, and the number of slices that it really makes."""
    dtype, *indices = contraction
    leads = (0, 0, 0, 1)
    batch, rows, columns, depth = map(coalesced, (dims_along(axes, "out", "left", "right") for axes in indices), leads)
    products, m, n, k = map(volume, (batch, rows, columns, depth))
    slice_depth = even_step(k, ceil_div(k, slices), GROUP)
    slices = ceil_div(k, slice_depth)

    def is_along_depth(lines: list[Dim], operand: int) -> bool:
        return abs(depth[-1].strides[operand]) < abs(lines[-1].strides[operand])

    blocking = m, n, k, slices, slice_depth, products * m * n, is_along_depth(rows, 1), is_along_depth(columns, 2)
    matrix = Access(dtype, ())
    operands = Operands(driver, Program(lambda left, right: (left, right), [dtype] * 2), [matrix], [matrix] * 2)
    largest = max(slices * products * m * n, slices * slice_depth)
    sizes = operands.sizes(_BLOCKING, largest, batch=batch, rows=rows, columns=columns, depth=depth)
    kernel = operands.kernel(sizes, f"#define TILE {_TILE}\n", _arithmetic(dtype), _KERNEL)
    argument, blocks = sizes.argument(*blocking), products * slices * _tiles(m, n)

    def launch(*arguments: Strided) -> int:
        kernel(blocks, [argument, *operands.bound(arguments).values])
        return 0

    return launch, slices


def _tiles(rows: int, columns: int) -> int:
    return ceil_div(rows, _TILE) * ceil_div(columns, _TILE)


def _arithmetic(dtype: DType) -> str:
    rendering = Rendering(lambda input, _: "abc"[input])
    (result,) = rendering.results(Program(multiply_add, [dtype] * 3))
    signature = "Element add_product(Element a, Element b, Element c)"
    return f"typedef {c_type(dtype)} Element;\n" + function(signature, rendering, f"return {result};")
