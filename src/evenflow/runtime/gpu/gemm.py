"""The contract family: a tiled matrix product.

A block owns a tile of the output, and each thread a few of its elements, in registers. The operands pass through
shared memory. Their offsets come from small tables, so a convolution reads its windows where they lie.
"""

from __future__ import annotations

import functools

from evenflow.core.dtypes import DType
from evenflow.core.shapes import ceil_div
from evenflow.formula.primitives import multiply_add
from evenflow.formula.program import Program
from evenflow.runtime.gpu.driver import GROUP, Runtime
from evenflow.runtime.gpu.operands import Operands, function, index_words, uploaded_words
from evenflow.runtime.gpu.reduce import plan_reduce
from evenflow.runtime.gpu.rendering import Rendering, c_type
from evenflow.runtime.interface import Access, Contraction, Launch, Strided
from evenflow.runtime.shared.contractions import dims_along, plan_in_slices, transposed
from evenflow.runtime.shared.dims import Dim, coalesced, even_step, volume

_TILE = 64
_ENOUGH_BLOCKS = 256  # to keep a GPU busy; with fewer, the depth is cut into slices
_SHORTEST_SLICE = 4 * GROUP

_KERNEL = """
#define SIDE 16  // the threads of a block stand in a square
#define EACH (TILE / SIDE)
#define STEP 16  // of the depth, in shared memory at once
#define OVER(index) _Pragma("unroll") for (int index = 0; index < EACH; index++)

typedef struct {
    i64 rows, columns, depth, slices, slice_depth, slice_stride, left_along_depth, right_along_depth;
} Cut;

// Neighbouring threads load neighbouring elements. Levels past the end count as 0.
#define STAGE(tile, memory, line_offsets, level_offsets, along_depth) \\
    for (int slot = THREAD; slot < TILE * STEP; slot += GROUP) { \\
        int line = along_depth ? slot / STEP : slot % TILE, level = along_depth ? slot % STEP : slot / TILE; \\
        tile[level][line] = step + level < levels ? memory[line_offsets[line] + level_offsets[step + level]] : 0; \\
    }

KERNEL void run(Words words, PARAMETERS) {
    SHARED Element lefts[STEP][TILE + 1], rights[STEP][TILE + 1];
    SHARED i64 out_rows[TILE], left_rows[TILE], out_columns[TILE], right_columns[TILE];
    SHARED i64 left_levels[GROUP], right_levels[GROUP];

    Cut cut = *(GLOBAL const Cut*)words;
    Words batch = words + sizeof(Cut) / 8, rows = after(batch), columns = after(rows), depth = after(columns);
    i64 down = (cut.rows + TILE - 1) / TILE, across = (cut.columns + TILE - 1) / TILE;
    i64 first_row = BLOCK % down * TILE, first_column = BLOCK / down % across * TILE, copy = BLOCK / down / across;
    i64 slice = copy % cut.slices, last_level = min((slice + 1) * cut.slice_depth, cut.depth);
    Offsets origin = ORIGIN, nothing = {{0}}, corner = moved(origin, batch, copy / cut.slices);
    if (THREAD < TILE) {
        // Rows and columns past the edge repeat the last, and are not stored.
        Offsets row = moved(corner, rows, min(first_row + THREAD, cut.rows - 1));
        Offsets column = moved(nothing, columns, min(first_column + THREAD, cut.columns - 1));
        out_rows[THREAD] = row.of[0] + slice * cut.slice_stride, left_rows[THREAD] = row.of[1];
        out_columns[THREAD] = column.of[0], right_columns[THREAD] = column.of[2] + corner.of[2];
    }

    int y = THREAD / SIDE, x = THREAD % SIDE;
    Element totals[EACH][EACH] = {{0}};
    for (i64 first_level = slice * cut.slice_depth; first_level < last_level; first_level += GROUP) {
        Offsets own = moved(nothing, depth, min(first_level + THREAD, last_level - 1));
        left_levels[THREAD] = own.of[1], right_levels[THREAD] = own.of[2];
        BARRIER();
        // Each stretch of the depth is summed by itself, which keeps the rounding error of a long sum small.
        Element sums[EACH][EACH] = {{0}};
        int levels = min(last_level - first_level, (i64)GROUP);
        for (int step = 0; step < levels; step += STEP) {
            STAGE(lefts, memory1, left_rows, left_levels, cut.left_along_depth)
            STAGE(rights, memory2, right_columns, right_levels, cut.right_along_depth)
            BARRIER();
            for (int level = 0; level < STEP; level++) OVER(i) OVER(j)
                sums[i][j] = add_product(lefts[level][y + i * SIDE], rights[level][x + j * SIDE], sums[i][j]);
            BARRIER();
        }
        OVER(i) OVER(j) totals[i][j] = add_product(sums[i][j], 1, totals[i][j]);
    }
    OVER(i) OVER(j) {
        int row = y + i * SIDE, column = x + j * SIDE;
        if (first_row + row < cut.rows && first_column + column < cut.columns)
            memory0[out_rows[row] + out_columns[column]] = totals[i][j];
    }
}
"""


def plan_contraction(runtime: Runtime, contraction: Contraction) -> Launch:
    _, batch, rows, columns, depth = contraction
    # Neighbouring threads store neighbouring columns.
    if min(abs(axis.out) for axis in rows) < min(abs(axis.out) for axis in columns):
        launch = plan_contraction(runtime, transposed(contraction))
        return lambda out, left, right: launch(out, right, left)
    if product := runtime.library_product(contraction):
        return product
    copies, m, n, k = (volume(dims_along(index)) for index in (batch, rows, columns, depth))
    slices = min(_ENOUGH_BLOCKS // (copies * _tiles(m, n)), k // _SHORTEST_SLICE)
    if slices < 2:
        return _plan(runtime, contraction, 1)[0]
    return plan_in_slices(
        contraction,
        functools.partial(_plan, runtime, slices=slices),
        functools.partial(plan_reduce, runtime),
        lambda nbytes: functools.partial(runtime.allocate, nbytes),
    )


def _plan(runtime: Runtime, contraction: Contraction, slices: int) -> tuple[Launch, int]:
    """The launch, and the number of slices that it really makes."""
    dtype, *indices = contraction
    leads = (0, 0, 0, 1)
    batch, rows, columns, depth = map(coalesced, (dims_along(axes, "out", "left", "right") for axes in indices), leads)
    copies, m, n, k = map(volume, (batch, rows, columns, depth))
    slice_depth = even_step(k, ceil_div(k, slices), GROUP)
    slices = ceil_div(k, slice_depth)

    def is_along_depth(lines: list[Dim], operand: int) -> bool:
        return abs(depth[-1].strides[operand]) < abs(lines[-1].strides[operand])

    cut = m, n, k, slices, slice_depth, copies * m * n, is_along_depth(rows, 1), is_along_depth(columns, 2)
    words = uploaded_words(
        runtime, *cut, *(word for dims in (batch, rows, columns, depth) for word in index_words(dims))
    )
    matrix = Access(dtype, ())
    operands = Operands(runtime, Program(lambda left, right: (left, right), [dtype] * 2), [matrix], [matrix] * 2)
    kernel = operands.kernel(f"#define TILE {_TILE}\n", _arithmetic(dtype), _KERNEL)
    blocks = copies * slices * _tiles(m, n)

    def launch(*arguments: Strided) -> int:
        kernel(blocks, [words, *operands.bound(arguments).values])
        return 0

    return launch, slices


def _tiles(rows: int, columns: int) -> int:
    return ceil_div(rows, _TILE) * ceil_div(columns, _TILE)


def _arithmetic(dtype: DType) -> str:
    rendering = Rendering(lambda input, _: "abc"[input])
    (result,) = rendering.results(Program(multiply_add, [dtype] * 3))
    signature = "Element add_product(Element a, Element b, Element c)"
    return f"typedef {c_type(dtype)} Element;\n" + function(signature, rendering, f"return {result};")
