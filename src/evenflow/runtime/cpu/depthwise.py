"""Depthwise convolution and its two gradients.

Vectors run along the channels, so no lane is wasted on a small image, and any stride, dilation and window share one
kernel. A task copies a rectangle of the image into a tile of [row, column, channel] with its padding, whatever the
image's own layout is, and then works on a few output pixels at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import DType, int64
from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    branches,
    from_lanes,
    hoist_invariants,
    literal,
    loop,
    multiply_add,
    smaller,
    stack_array,
    strips,
    target,
    transposed,
    when,
)
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import TEMPORARY, chained, launcher
from evenflow.runtime.cpu.lowering import converted
from evenflow.runtime.cpu.reduce import plan_reduce
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Depthwise, Launch, Place, Slide, Step
from evenflow.runtime.shared.contractions import converting, sum_of
from evenflow.runtime.shared.dims import even_step

_TILE_PIXELS = 2048  # the aim, which keeps a tile in the cache
_MAX_TILE_PIXELS = 16384  # what fits in scratch memory, with its tables
_TASK_PIXELS = 8192  # a task takes several groups of channels of a small image, which share its tables


class _Range(NamedTuple):
    """One dimension of a task's rectangle. `origin` is where its tile begins, counted in the image."""

    first_output: int
    outputs: int
    first_pixel: int
    pixels: int
    origin: int
    extent: int


def _ranges(slide: Slide, size: int, extent: int, owns_pixels: bool) -> list[_Range]:
    """Ranges of about `extent` that divide the outputs, or else the image's pixels, each with all that it touches."""
    found = []
    count = size if owns_pixels else slide.positions
    step = even_step(count, extent - slide.span + 1 if owns_pixels else (extent - slide.span) // slide.stride + 1)
    for start in range(0, count, step):
        first, last = start, (stop := min(start + step, count))
        if owns_pixels:
            first = max(0, ceil_div(start + slide.before - slide.span + 1, slide.stride))
            last = max(first, min(slide.positions, (stop - 1 + slide.before) // slide.stride + 1))
        low, high = first * slide.stride - slide.before, (last - 1) * slide.stride - slide.before + slide.span
        if owns_pixels:
            low, high = min(low, start), max(high, stop)
        else:
            start, stop = max(low, 0), min(high, size)
        found.append(_Range(first, last - first, start, max(0, stop - start), low, high - low))
    return found


def plan_depthwise(convolution: Depthwise) -> Launch | None:
    computes, (batch, channels, height, width), (down, across), image, weight, output, bias = convolution
    wide = dtypes.widened(image.dtype)
    lanes, owns_pixels = host().lanes(wide), computes == "image"
    if channels < lanes or not wide.is_floating_point:
        return None
    columns = _ranges(across, width, max(_TILE_PIXELS // min(height, 4 * down.span), 2 * across.span), owns_pixels)
    pitch = max(each.extent for each in columns)
    rows = _ranges(down, height, max(_TILE_PIXELS // pitch, 2 * down.span), owns_pixels)
    pixels = pitch * max(each.extent for each in rows)
    if max(pixels, down.taps * across.taps) > _MAX_TILE_PIXELS:
        return None
    groups, rectangles = ceil_div(channels, lanes), batch * len(rows) * len(columns)
    task_groups = even_step(groups, min(_TASK_PIXELS // pixels, ceil_div(groups * rectangles, 8)))

    # Each rectangle adds up a weight gradient of its own, as [tap, channel], and a reduction sums those.
    taps = (down.taps, across.taps)
    partials = Access(wide, (math.prod(taps) * channels, 1, across.taps * channels, channels))
    own_weight = partials if computes == "weight" else Access(weight.dtype, (0, *weight.strides))
    words = [channels, task_groups, pitch, len(rows), len(columns), *down[:3], *across[:3], down.before, across.before]
    for access, columns_in_row in (image, width), (output, across.positions):
        is_ordered = access.strides[3] == 1 and access.strides[2] >= columns_in_row
        words += (*access.strides, is_ordered)
    words += (*own_weight.strides, bias is not None, bias.strides[0] if bias else 0)
    words += [word for each in rows + columns for word in each]
    operands = [image, own_weight, output, *filter(None, [bias])]
    kernel = compiled(write_depthwise, image.dtype, computes)
    launch = launcher(kernel, operands, words, rectangles * ceil_div(groups, task_groups), use_pool=True)
    if computes != "weight":
        return launch
    total, shape = Access(weight.dtype, (0, *weight.strides)), (rectangles, channels, *taps)
    add = plan_reduce(sum_of(converting(wide, weight.dtype)), shape, (0,), [total], [partials])
    steps = [Step(launch, [Place(0), Place(TEMPORARY), Place(2)]), Step(add, [Place(1), Place(TEMPORARY)])]
    return chained(steps, 3, math.prod(shape) * wide.itemsize)


def write_depthwise(dtype: DType, computes: str) -> None:
    hoist_invariants()
    define_kernel(lambda kernel: _Depthwise(kernel, dtype, computes).write())


class _Pixels:
    """The pixels of a rectangle of the image or the output, with the offset of each in its tensor and in the tile."""

    def __init__(self, kernel: Kernel, operand: int, dtype: DType, lanes: int) -> None:
        self._tensor, self._wide, self._lanes = kernel.operand(operand, dtype), dtypes.widened(dtype), lanes
        self._by_sample, self._by_channel, self._down, self._across, self._is_ordered = kernel.take(5)
        self._offsets, self._in_tile = (kernel.take_scratch(int64, _MAX_TILE_PIXELS) for _ in range(2))

    def tabulate(self, sample: Value, firsts: Sequence[Value], counts: Sequence[Value], tile: Sequence[Value]) -> None:
        """`tile` is the offset of the first pixel in the tile, and the steps down and across."""
        for row in loop(0, counts[0]):
            start = sample * self._by_sample + (firsts[0] + row) * self._down + firsts[1] * self._across
            for column in loop(0, counts[1]):
                self._offsets[row * counts[1] + column] = start + column * self._across
                self._in_tile[row * counts[1] + column] = tile[0] + row * tile[1] + column * tile[2]
        self._count = counts[0] * counts[1]

    def runs(self, tile: Pointer) -> Iterator[tuple[Value, list[Pointer]]]:
        """Yields the number of the first of a few pixels, and where each of them lies in the tile."""
        for first, count in strips(0, self._count, (self._lanes, 1)):
            yield first, [tile + self._in_tile[first + index] for index in range(count)]

    def load(self, channel: Value, first: Value, count: int) -> list[Value]:
        """A vector of channels for each pixel."""
        start, lanes = self._tensor + channel * self._by_channel, self._lanes
        vectors = [Variable(literal(0, self._wide).splat(lanes)) for _ in range(count)]
        for way in self._ways(first, count):
            if way == "channels":
                loaded = [(start + self._offsets[first + index]).load(lanes) for index in range(count)]
            elif way == "pixels":
                rows = [start + (self._offsets[first] + self._by_channel * lane) for lane in range(lanes)]
                loaded = [row.load(lanes) for row in rows]
            else:
                gathered = stack_array(start.dtype, count * lanes)
                for index in loop(0, count):
                    pixel = start + self._offsets[first + index]
                    (gathered + index * lanes).store(from_lanes([pixel[self._by_channel * n] for n in range(lanes)]))
                loaded = [(gathered + index * lanes).load(lanes) for index in range(count)]
            loaded = [converted(each, self._wide) for each in loaded]
            for vector, value in zip(vectors, transposed(loaded) if way == "pixels" else loaded, strict=True):
                vector.value = value
        return [vector.value for vector in vectors]

    def store(self, channel: Value, first: Value, vectors: Sequence[Value]) -> None:
        start, lanes = self._tensor + channel * self._by_channel, self._lanes
        for way in self._ways(first, len(vectors)):
            values = [converted(each, start.dtype) for each in (transposed(vectors) if way == "pixels" else vectors)]
            if way == "channels":
                places = [start + self._offsets[first + index] for index in range(len(values))]
            elif way == "pixels":
                places = [start + (self._offsets[first] + self._by_channel * lane) for lane in range(lanes)]
            else:
                spilled = stack_array(start.dtype, len(values) * lanes)
                places = [spilled + index * lanes for index in range(len(values))]
            for place, value in zip(places, values, strict=True):
                place.store(value)
            if way == "elements":
                for index in loop(0, len(values)):
                    for lane in range(lanes):
                        start[self._offsets[first + index] + self._by_channel * lane] = spilled[index * lanes + lane]

    def _ways(self, first: Value, count: int) -> Iterator[str]:
        """The branches for what is contiguous in the tensor: the channels, these pixels, or only single elements."""
        for has_channels_last in branches(self._by_channel == 1):
            if has_channels_last or count == 1:
                yield "channels" if has_channels_last else "elements"
                continue
            spread = self._offsets[first + (count - 1)] - self._offsets[first]
            for is_contiguous in branches((self._is_ordered != 0) & (spread == count - 1)):
                yield "pixels" if is_contiguous else "elements"


class _Depthwise:
    def __init__(self, kernel: Kernel, dtype: DType, computes: str) -> None:
        self.kernel, self.stored, self.dtype, self.computes = kernel, dtype, dtypes.widened(dtype), computes
        self.lanes = lanes = target().lanes(self.dtype)
        self.zero = literal(0, self.dtype).splat(lanes)
        self.channels, self.task_groups, self.pitch, self.row_ranges, self.column_ranges = kernel.take(5)
        self.down, self.across, self.before = kernel.take(3), kernel.take(3), kernel.take(2)  # taps, stride, dilation
        self.taps = self.down[0] * self.across[0]
        self.image, self.output = _Pixels(kernel, 0, dtype, lanes), _Pixels(kernel, 2, dtype, lanes)
        self.weight_strides, (self.has_bias, self.bias_stride) = kernel.take(4), kernel.take(2)
        self.ranges = kernel.take_block(0)
        self.tile = kernel.take_scratch(self.dtype, _MAX_TILE_PIXELS * lanes)
        self.tap_offsets, self.weights = kernel.take_scratch(int64, self.taps), kernel.take_scratch(self.dtype, 0)

    def write(self) -> None:
        lanes = self.lanes
        groups = (self.channels + (lanes - 1)) // lanes
        parts = (groups + self.task_groups - 1) // self.task_groups
        per_sample = self.row_ranges * self.column_ranges
        for tap, row, column in self._taps():
            self.tap_offsets[tap] = (row * self.down[2] * self.pitch + column * self.across[2]) * lanes
        for task in self.kernel.tasks():
            # A thread's tasks are neighbours in a contiguous image, as they are for the ops around this one.
            sample, part, within = task // (parts * per_sample), task // per_sample % parts, task % per_sample
            tile_pixels = self._tabulate(sample, within)
            first_group = part * self.task_groups
            for group in loop(first_group, smaller(first_group + self.task_groups, groups)):
                # The last vector of channels may overlap the one before, and then writes the same values again.
                channel = smaller(group * lanes, self.channels - lanes)
                # Padding stays 0 while the tile is only read.
                with when((group == first_group) | literal(self.computes == "image", dtypes.bool_)):
                    for pixel in loop(0, tile_pixels):
                        (self.tile + pixel * lanes).store(self.zero)
                if self.computes == "output":
                    self._correlate(channel)
                elif self.computes == "image":
                    self._spread_back(channel)
                else:
                    self._weight_gradient(channel, sample * per_sample + within)

    def _taps(self) -> Iterator[tuple[Value, Value, Value]]:
        for row in loop(0, self.down[0]):
            for column in loop(0, self.across[0]):
                yield row * self.across[0] + column, row, column

    def _tabulate(self, sample: Value, rectangle: Value) -> Value:
        """List the pixels of a rectangle, and return how many its tile has."""
        numbers = rectangle // self.column_ranges, self.row_ranges + rectangle % self.column_ranges
        first_output, outputs, first_pixel, pixels, origin, extent = (
            [self.ranges[number * len(_Range._fields) + field] for number in numbers]
            for field in range(len(_Range._fields))
        )
        down, across = self.pitch * self.lanes, literal(self.lanes)

        def in_tile(row: Value, column: Value) -> Value:
            return (row - origin[0]) * down + (column - origin[1]) * across

        self.image.tabulate(sample, first_pixel, pixels, (in_tile(*first_pixel), down, across))
        corner = in_tile(
            first_output[0] * self.down[1] - self.before[0], first_output[1] * self.across[1] - self.before[1]
        )
        self.output.tabulate(sample, first_output, outputs, (corner, down * self.down[1], across * self.across[1]))
        return extent[0] * self.pitch

    def _per_channel(self, first: Pointer, stride: Value) -> Value:
        return converted(from_lanes([first[stride * lane] for lane in range(self.lanes)]), self.dtype)

    def _load_weights(self, channel: Value) -> None:
        _, by_channel, down, across = self.weight_strides
        for tap, row, column in self._taps():
            first = self.kernel.operand(1, self.stored) + (channel * by_channel + row * down + column * across)
            (self.weights + tap * self.lanes).store(self._per_channel(first, by_channel))

    def _load_image(self, channel: Value) -> None:
        for first, places in self.image.runs(self.tile):
            for place, vector in zip(places, self.image.load(channel, first, len(places)), strict=True):
                place.store(vector)

    def _correlate(self, channel: Value) -> None:
        self._load_weights(channel)
        self._load_image(channel)
        bias = Variable(self.zero)
        with when(self.has_bias != 0):
            first_bias = self.kernel.operand(3, self.stored) + channel * self.bias_stride
            bias.value = self._per_channel(first_bias, self.bias_stride)
        for first, windows in self.output.runs(self.tile):
            sums = [Variable(self.zero) for _ in windows]
            for tap in loop(0, self.taps):
                weight, offset = (self.weights + tap * self.lanes).load(self.lanes), self.tap_offsets[tap]
                for window, total in zip(windows, sums, strict=True):
                    total.value = multiply_add((window + offset).load(self.lanes), weight, total.value)
            self.output.store(channel, first, [total.value + bias.value for total in sums])

    def _spread_back(self, channel: Value) -> None:
        self._load_weights(channel)
        for first, windows in self.output.runs(self.tile):
            grads = self.output.load(channel, first, len(windows))
            for tap in loop(0, self.taps):
                weight, offset = (self.weights + tap * self.lanes).load(self.lanes), self.tap_offsets[tap]
                for window, grad in zip(windows, grads, strict=True):
                    (window + offset).store(multiply_add(grad, weight, (window + offset).load(self.lanes)))
        for first, places in self.image.runs(self.tile):
            self.image.store(channel, first, [place.load(self.lanes) for place in places])

    def _weight_gradient(self, channel: Value, rectangle: Value) -> None:
        self._load_image(channel)
        for tap in loop(0, self.taps):
            (self.weights + tap * self.lanes).store(self.zero)
        for first, windows in self.output.runs(self.tile):
            grads = self.output.load(channel, first, len(windows))
            for tap in loop(0, self.taps):
                total, place = self.zero, self.weights + tap * self.lanes
                for window, grad in zip(windows, grads, strict=True):
                    total = multiply_add((window + self.tap_offsets[tap]).load(self.lanes), grad, total)
                place.store(place.load(self.lanes) + total)
        partial = self.kernel.operand(1, self.dtype) + (rectangle * self.weight_strides[0] + channel)
        for tap in loop(0, self.taps):
            (partial + tap * self.channels).store((self.weights + tap * self.lanes).load(self.lanes))
