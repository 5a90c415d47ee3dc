"""A linear layer with int8 weights, as two kernels. `Int8Linear` defines the result and the layout of the weights.

The first quantizes the input. For each block of a row it writes a record: the codes, their scale and their sum.
The records lie as [task, block, row], so a microtile reads its own through one pointer.
The second sums each block in int32, exactly, and adds the scaled sums in float32. It packs nothing.
"""

from __future__ import annotations

import operator

from evenflow.core.dtypes import float32, int8, int16, int32
from evenflow.core.shapes import ceil_div
from evenflow.formula import quantization
from evenflow.formula.program import Program
from evenflow.runtime.cpu import int8_dot
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    across_lanes,
    keep_order,
    larger,
    literal,
    loop,
    multiply_add,
    select,
    smaller,
    stack_array,
    strips,
    target,
    when,
)
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import TEMPORARY, NativeLaunch, chained
from evenflow.runtime.cpu.lowering import applied, expanded
from evenflow.runtime.cpu.packed_gemm import MAX_TASK_ROWS, tasks_for
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import INT8_BLOCK, INT8_GROUP, INT8_PANEL, Int8Linear, Launch, Place, Step

# A record, in words of four bytes.
_GROUPS = INT8_BLOCK // INT8_GROUP
_SCALE, _SUM, _RECORD = _GROUPS, _GROUPS + 1, _GROUPS + 2

_QUANTIZED_PER_TASK = 1 << 14  # elements
_CACHED_CODES = 1 << 17  # of one task, so that they stay in the second-level cache for the next panel
_SMALLEST_SHARED = 1 << 16  # multiply-adds; less work is done before a second thread could start on it


def plan_int8_linear(linear: Int8Linear) -> Launch:
    rows, features, outputs, finish = linear
    blocks, panels = ceil_div(features, INT8_BLOCK), ceil_div(outputs, INT8_PANEL)
    task_rows, is_row_major = tasks_for(rows, int8_dot.dot_for(host()).mr, panels, _CACHED_CODES // features)
    at_once, groups = ceil_div(_QUANTIZED_PER_TASK, features), ceil_div(rows, task_rows)
    tasks, use_pool = ceil_div(rows, at_once), rows * features * outputs > _SMALLEST_SHARED
    quantize = compiled(write_quantize), tasks, tasks > 1, (), [rows, features, at_once, task_rows]
    words = [rows, blocks, outputs, task_rows, is_row_major]
    multiply = compiled(write_multiply, finish), groups * panels, use_pool, (), words
    out, input, *others = map(Place, range(5))
    steps = [
        Step(NativeLaunch([4, 4], [quantize]), [Place(TEMPORARY), input]),
        Step(NativeLaunch([finish.outputs[0].itemsize, 4, 1, 4, 4], [multiply]), [out, Place(TEMPORARY), *others]),
    ]
    return chained(steps, 5, groups * task_rows * blocks * _RECORD * 4)


def write_quantize() -> None:
    def body(kernel: Kernel) -> None:
        rows, features, at_once, task_rows = kernel.take(4)
        blocks, padded = (features + (INT8_BLOCK - 1)) // INT8_BLOCK, stack_array(float32, INT8_BLOCK)
        for task in kernel.tasks():
            for row in loop(task * at_once, smaller((task + 1) * at_once, rows)):
                first = row // task_rows * task_rows * blocks + row % task_rows
                for block in loop(0, blocks):
                    source = kernel.operand(1, float32) + (row * features + block * INT8_BLOCK)
                    count = features - block * INT8_BLOCK
                    with when(count < INT8_BLOCK):
                        padded.store(literal(0, float32).splat(INT8_BLOCK))
                        for index in loop(0, count):
                            padded[index] = source[index]
                    whole = Pointer.at(select(count < INT8_BLOCK, padded.address(), source.address()), float32)
                    _quantize_block(whole, kernel.operand(0, int32) + (first + block * task_rows) * _RECORD)

    define_kernel(body)


def _quantize_block(values: Pointer, record: Pointer) -> None:
    # The bits of magnitudes are ordered as the magnitudes are, with NaN above all.
    largest = across_lanes(larger, values.to(int32).load(INT8_BLOCK) & 0x7FFFFFFF)
    scale = expanded(quantization.scale_for, largest.cast("bitcast", float32))
    record.to(int8).store(codes := expanded(quantization.code_of, values.load(INT8_BLOCK), scale))
    record.to(float32)[_SCALE], record[_SUM] = scale, across_lanes(operator.add, codes.to(int16)).to(int32)


def write_multiply(finish: Program) -> None:
    dot = int8_dot.dot_for(target())
    keep_order()

    def body(kernel: Kernel) -> None:
        rows, blocks, outputs, task_rows, is_row_major = kernel.take(5)
        panels, groups = (outputs + (INT8_PANEL - 1)) // INT8_PANEL, (rows + task_rows - 1) // task_rows
        sums, panel_words = stack_array(float32, MAX_TASK_ROWS * INT8_PANEL), blocks * (_GROUPS * INT8_PANEL)
        for task in kernel.tasks():
            first = select(is_row_major != 0, task // panels, task % groups) * task_rows
            panel, count = select(is_row_major != 0, task % panels, task // groups), smaller(rows - first, task_rows)
            weights = kernel.operand(2, int32) + panel * panel_words
            # The microtiles share out the prefetching of the next panel.
            passes = (count + (dot.mr - 1)) // dot.mr * (INT8_PANEL // (dot.vectors * dot.lanes))
            ahead = Variable((weights + panel_words).address()), (passes + (INT8_PANEL * 4 - 1)) // passes
            for row, mr in strips(0, count, sorted({dot.mr, 4, 2, 1}, reverse=True)):
                # A single row leaves registers for the whole panel, which is then read in memory order.
                width = INT8_PANEL if mr == 1 else dot.vectors * dot.lanes
                records = kernel.operand(1, int32) + (first * blocks + row) * _RECORD
                for column in loop(0, INT8_PANEL, width):
                    place = sums + (row * INT8_PANEL + column)
                    _microkernel(dot, mr, width, records, task_rows * _RECORD, weights + column, blocks, place, *ahead)
            column = panel * INT8_PANEL
            out = kernel.operand(0, finish.outputs[0]) + (first * outputs + column)
            for index, lanes in strips(0, smaller(outputs - column, INT8_PANEL), (INT8_PANEL, 4, 1)):
                scales, biases = ((kernel.operand(number, float32) + column + index).load(lanes) for number in (3, 4))
                for row in loop(0, count):
                    total = multiply_add((sums + (row * INT8_PANEL + index)).load(lanes), scales, biases)
                    (out + (row * outputs + index)).store(applied(finish, total)[0].splat(lanes))

    define_kernel(body)


def _microkernel(
    dot: int8_dot.Dot,
    rows: int,
    width: int,
    first_record: Pointer,
    block_step: Value,
    weights: Pointer,
    blocks: Value,
    sums: Pointer,
    ahead: Variable,
    advance: Value,
) -> None:
    """Write the sums of some rows for `width` channels of a panel. It prefetches at `ahead`, and moves that on."""
    lanes, columns = dot.lanes, range(0, width, dot.lanes)
    places = [[sums + (row * INT8_PANEL + column) for column in columns] for row in range(rows)]
    for place in (place for row in places for place in row):
        place.store(literal(0, float32).splat(lanes))
    for block in loop(0, blocks):
        records = [first_record + block * block_step + row * _RECORD for row in range(rows)]
        totals = [[Variable((record[_SUM] * -dot.excess).splat(lanes)) for _ in columns] for record in records]
        for group in loop(0, _GROUPS):
            start = weights + (block * _GROUPS + group) * INT8_PANEL
            for column in range(0, width, 16):
                (Pointer.at(ahead.value, int32) + column).prefetch()
            ahead.value += advance * (width // (dot.vectors * lanes))
            vectors = [dot.prepared((start + column).load(lanes)) for column in columns]
            for record, row in zip(records, totals, strict=True):
                codes = record[group].splat(lanes)
                for total, vector in zip(row, vectors, strict=True):
                    total.value = dot.add(total.value, codes, *vector)
        for record, row, own in zip(records, totals, places, strict=True):
            for total, place in zip(row, own, strict=True):
                place.store(multiply_add(total.value.to(float32), record.to(float32)[_SCALE], place.load(lanes)))
