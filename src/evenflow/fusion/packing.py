"""Rewrites linear layers and convolutions for the kernel that takes a packed weight. Maps do the packing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow.core import strides
from evenflow.core.dtypes import float32
from evenflow.core.shapes import Shape, ceil_div
from evenflow.core.strides import Strides
from evenflow.formula.expr import constant
from evenflow.formula.program import Program, program_cache
from evenflow.fusion.graph import Graph, Node, Ref, Slot, substituted
from evenflow.runtime import backend_of
from evenflow.runtime.interface import PACKED_REACH, Access, Contraction, PackedContraction
from evenflow.runtime.shared.contractions import converting, transposed
from evenflow.runtime.shared.dims import Dim, coalesced, volume

FEWEST_COLUMNS = 8
_FEWEST_ROWS = 5  # with fewer, all the time goes to reading the weight, which needs no packing for that
_SHALLOW = 256  # a left operand of at most this depth stays in the cache, whatever its strides

_COPY, _ZERO = converting(float32, float32), Program(lambda: constant(0.0, float32), [])


def by_weight(node: Node) -> tuple[Contraction, Sequence[Ref]] | None:
    """If the node multiplies by a float32 weight, its contraction and its operands, with the weight on the right."""
    if node.kernel != "fused_contract":
        return None
    (contraction, storage), (out, left, right, *bias) = node.arguments, node.operands
    if left.slot.is_steady:
        contraction, left, right = transposed(contraction), right, left
    is_plain = storage.left is storage.right is float32 and storage.bias in (None, float32) and not contraction.batch
    suits = right.slot.is_steady and not left.slot.is_steady and contraction.columns and contraction.depth
    return (contraction, [out, left, right, *bias]) if is_plain and suits else None


def is_depthwise_by_weight(node: Node) -> bool:
    if node.kernel != "depthwise" or node.arguments[0].computes != "output":
        return False
    image, weight, *_ = node.operands
    return image.dtype is float32 and weight.slot.is_steady and not image.slot.is_steady


def with_packed_weights(graph: Graph) -> Graph:
    width, nodes = backend_of(graph.device).panel_width(), []
    for node in graph.nodes:
        rewrite = _depthwise if is_depthwise_by_weight(node) else _product
        nodes += rewrite(node, width) or [node]
    return graph._replace(nodes=nodes)


def _product(node: Node, width: int) -> list[Node]:
    if not (found := by_weight(node)):
        return []
    (_, _, rows, axes, depth_axes), (out, left, weight, *bias) = found
    (columns, (by_out, by_column, by_bias)), *others = coalesced(
        [Dim(a.size, (a.out, a.right, a.bias)) for a in axes], 0
    )
    depth = [Dim(axis.size, (axis.left, axis.right)) for axis in depth_axes]
    by_left = coalesced([Dim(size, steps[:1]) for size, steps in depth], 0)[-1]
    is_local = volume(depth) <= _SHALLOW or (by_left.strides == (1,) and by_left.size >= FEWEST_COLUMNS)
    is_thin = math.prod(axis.size for axis in rows) < _FEWEST_ROWS and by_column != 1
    if others or by_out != 1 or by_bias not in (0, 1) or columns < FEWEST_COLUMNS or is_thin or not is_local:
        return []
    packing, weight, layout = _packed(weight, depth, columns, by_column, width)
    rows = tuple(sorted(rows, key=lambda axis: -abs(axis.out)))
    finish = node.arguments[1].finish
    product = PackedContraction(
        _after_bias(finish) if bias else finish,
        (*(axis.size for axis in rows), columns),
        Access(out.dtype, (*(axis.out for axis in rows), 1)),
        Access(float32, (*(axis.left for axis in rows), 0)),
        (Access(float32, (*(axis.bias for axis in rows), by_bias)),) * len(bias),
        *layout,
    )
    return [*packing, Node("packed_contract", (product,), [out, left, weight, *bias])]


def _depthwise(node: Node, width: int) -> list[Node]:
    (_, shape, slides, of_image, of_weight, of_output, of_bias), (image, weight, out, *bias) = (
        *node.arguments,
        node.operands,
    )
    if of_output.strides[1] != 1 or (of_bias and of_bias.strides != (1,)):
        return []
    (batch, channels, height, image_width), (down, across) = shape, slides
    sizes = [slide.before + size + slide.after(size) for slide, size in zip(slides, shape[2:], strict=True)]
    steps = strides.contiguous((batch, *sizes, ceil_div(channels, PACKED_REACH) * PACKED_REACH))
    padded = Slot(batch * steps[0] * float32.itemsize)

    def part(top: int, bottom: int, first: int, last: int) -> tuple[Shape, tuple[Ref, Strides]]:
        start = Ref(padded, float32, top * steps[1] + first * steps[2])
        return (batch, bottom - top, last - first, channels), (start, steps)

    top, first = down.before, across.before
    bottom, last = top + height, first + image_width
    borders = [
        (0, top, 0, sizes[1]),
        (bottom, sizes[0], 0, sizes[1]),
        (top, bottom, 0, first),
        (top, bottom, last, sizes[1]),
    ]
    padding = [node for each in borders for node in _fill(*part(*each))]
    padding += _fill(*part(top, bottom, first, last), (image, _channels_last(of_image.strides)))

    moves = zip(slides, steps[1:3], of_weight.strides[1:], strict=True)
    depth = [Dim(slide.taps, (slide.dilation * step, own)) for slide, step, own in moves]
    packing, weight, layout = _packed(weight, depth, channels, of_weight.strides[0], width)
    product = PackedContraction(
        _after_bias(_COPY) if bias else _COPY,
        (batch, down.positions, across.positions, channels),
        Access(float32, _channels_last(of_output.strides)),
        Access(float32, (steps[0], down.stride * steps[1], across.stride * steps[2], 1)),
        (Access(float32, (0, 0, 0, 1)),) * len(bias),
        *layout,
    )
    return [*padding, *packing, Node("packed_contract", (product,), [out, Ref(padded, float32), weight, *bias])]


def _channels_last(steps: Strides) -> Strides:
    return steps[0], *steps[2:], steps[1]


def _packed(
    weight: Ref, depth: Sequence[Dim], columns: int, by_column: int, width: int
) -> tuple[list[Node], Ref, tuple[tuple[tuple[int, int], ...], int, int]]:
    """The nodes that pack a weight, the packed weight, and the last three fields of a `PackedContraction`.

    The depth has the strides of the left operand and of the weight.
    """
    in_order = coalesced([Dim(size, steps[1:]) for size, steps in depth], 0)
    if by_column == 1 and len(in_order) == 1 and (pitch := in_order[0].strides[0]) > 0:
        reach = weight.offset + (volume(depth) - 1) * pitch + ceil_div(columns, PACKED_REACH) * PACKED_REACH
        # The kernel can read it where it is, if what it loads past the last column is known to be in the buffer.
        if not columns % PACKED_REACH or (not weight.slot.is_input and reach * float32.itemsize <= weight.slot.nbytes):
            return [], weight, (tuple((size, steps[0]) for size, steps in coalesced(depth, 1)), pitch, width)
    depth = sorted(depth, key=lambda dim: -abs(dim.strides[0]))
    sizes, by_left, by_right = zip(*((size, *steps) for size, steps in depth), strict=True)
    (whole, rest), steps = divmod(columns, width), strides.contiguous((1, *sizes, width))
    packed = Ref(Slot(ceil_div(columns, width) * steps[0] * float32.itemsize), float32)
    source, tail = (width * by_column, *by_right, by_column), whole * steps[0]
    nodes = [
        *_fill((whole, *sizes, width), (packed, steps), (weight, source)),
        *_fill(
            (1, *sizes, rest),
            (packed._replace(offset=tail), steps),
            (weight._replace(offset=weight.offset + whole * source[0]), source),
        ),
        *_fill((int(rest > 0), *sizes, width - rest), (packed._replace(offset=tail + rest), steps)),
    ]
    return nodes, packed, (tuple(zip(sizes, by_left, strict=True)), width, steps[0])


def _fill(shape: Shape, *operands: tuple[Ref, Strides]) -> list[Node]:
    """A map that copies the second operand to the first, or writes zeros if there is no second."""
    out, *source = (Access(float32, steps) for _, steps in operands)
    arguments = _COPY if source else _ZERO, shape, (out,), tuple(source)
    return [Node("map", arguments, [ref for ref, _ in operands])] if all(shape) else []


@program_cache
def _after_bias(finish: Program) -> Program:
    return Program(lambda total, bias: substituted(finish, [total + bias]), [float32, float32])
