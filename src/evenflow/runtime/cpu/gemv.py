"""A matrix times up to four vectors, as when a language model makes one token at a time.

The time goes to reading the matrix. So nothing is packed: each row is read once, as it is stored, into dot products.
"""

from __future__ import annotations

import operator

from evenflow.core.dtypes import DType
from evenflow.runtime.cpu.builder import Variable, across_lanes, literal, loop, multiply_add, smaller, strips, target
from evenflow.runtime.cpu.gemm_packing import Index
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.lowering import applied, converted
from evenflow.runtime.interface import Storage
from evenflow.runtime.shared.dims import even_step

MAX_VECTORS = 4
MAX_DEPTH = 1 << 15  # a longer sum needs the tree of the reduce family to stay accurate
_TASK_ELEMENTS = 1 << 15
_ROW_MULTIPLE = 16  # so that two tasks do not write to one cache line


def task_rows(rows: int, depth: int) -> int:
    return even_step(rows, _TASK_ELEMENTS // depth, _ROW_MULTIPLE)


def write_gemv(dtype: DType, storage: Storage, vectors: int) -> None:
    lanes = min(target().lanes(dtype), 16)
    # A few rows at once share the loads of the vectors, and their sums do not wait for each other.
    together = min(4, target().registers * 3 // 4 // vectors)

    def body(kernel: Kernel) -> None:
        rows, step, depth, is_swapped = kernel.take(4)
        by_row, by_column, batch = kernel.take(4), kernel.take(4), Index(kernel, 4)
        tasks = (rows + step - 1) // step
        for task in kernel.tasks():
            offsets, first = batch.offsets(task // tasks), task % tasks * step
            out = kernel.operand(0, storage.finish.outputs[0]) + offsets[0]
            left = kernel.operand(is_swapped + 1, storage.left) + offsets[1]
            right = kernel.operand(literal(2) - is_swapped, storage.right) + offsets[2]
            last = smaller(first + step, rows)
            for start in loop(first, last, together):
                numbers = [smaller(start + index, last - 1) for index in range(together)]
                lines = [left + number * by_row[1] for number in numbers]
                sums = {
                    width: [[Variable(literal(0, dtype).splat(width)) for _ in lines] for _ in range(vectors)]
                    for width in (lanes, 1)
                }
                for k, width in strips(0, depth, (lanes, 1)):
                    elements = [converted((line + k).load(width), dtype) for line in lines]
                    for line in lines * (width > 1):
                        (line + (k + by_row[1] * together)).prefetch()
                    for column, totals in enumerate(sums[width]):
                        factor = converted((right + (by_column[2] * column + k)).load(width), dtype)
                        for element, total in zip(elements, totals, strict=True):
                            total.value = multiply_add(element, factor, total.value)
                for column in range(vectors):
                    for number, wide, rest in zip(numbers, sums[lanes][column], sums[1][column], strict=True):
                        result = across_lanes(operator.add, wide.value) + rest.value
                        if storage.bias:
                            place = offsets[3] + number * by_row[3] + by_column[3] * column
                            result += converted(kernel.operand(3, storage.bias)[place], dtype)
                        out[number * by_row[0] + by_column[0] * column] = applied(storage.finish, result)[0]

    define_kernel(body)
