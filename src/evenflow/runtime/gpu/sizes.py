"""The sizes and strides that a kernel is given, and the C that turns a point's number into offsets.

They are one struct among the kernel's arguments, so a new shape needs no copy to the device. A kernel is specialised on
the number of dimensions, and computes in 32 bits where all offsets fit: a GPU emulates 64-bit integers.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evenflow.core.shapes import ceil_div
from evenflow.runtime.gpu.driver import GROUP, Driver
from evenflow.runtime.shared.dims import Dim, unit_dim, volume

NARROW_LIMIT = 1 << 30  # half the range of an int32, so that a loop can step past its end
_MOST_BLOCKS = 1 << 16  # of a kernel whose threads each take several points
_MOST_BYTES = 512  # OpenCL promises only 1,024 for all of a kernel's arguments
_EXACT_RANKS = 4  # higher ones are rare, and share kernels

_TYPES = """
typedef struct { Index of[OPERANDS]; } Offsets;
typedef struct { Index size, multiplier, shift, strides[OPERANDS]; } Dim;
#define UNROLL _Pragma("unroll")
#define EACH_POINT(number, count) \\
    for (Index number = (Index)BLOCK * GROUP + THREAD; number < (count); number += (Index)BLOCKS * GROUP)

// `at`, moved to the point with this number along an index, whose dimensions come fastest first.
#define MOVED(at, index, number) moved(at, sizes.index, sizeof(sizes.index) / sizeof(Dim), number)
DEVICE Offsets moved(Offsets at, const Dim* dims, int rank, Index number) {
    UNROLL for (int dim = 0; dim < rank; dim++) {
        Index rest = dim + 1 < rank ? QUOTIENT(number, dims[dim]) : 0, digit = number - rest * dims[dim].size;
        UNROLL for (int n = 0; n < OPERANDS; n++) at.of[n] += digit * dims[dim].strides[n];
        number = rest;
    }
    return at;
}
"""
_NARROW = """
typedef i32 Index;
#define QUOTIENT(number, dim) (Index)(((u32)((u64)(u32)number * (u32)dim.multiplier >> 32) + number) >> dim.shift)
"""
_WIDE = """
typedef i64 Index;
#define QUOTIENT(number, dim) (number / dim.size)
"""
_BY_VALUE = "#define SIZES Sizes sizes\n#define READ_SIZES\n"
_IN_MEMORY = "#define SIZES GLOBAL const Sizes* stored\n#define READ_SIZES Sizes sizes = *stored\n"


class Sizes:
    """A struct of some named integers, and of an array of `Dim` for each of the `indices`.

    `largest` bounds the other numbers that the kernel computes. The kernel declares `SIZES`, and starts with
    `READ_SIZES`.
    """

    def __init__(
        self, driver: Driver, operands: int, fields: Sequence[str], largest: int, **indices: Sequence[Dim]
    ) -> None:
        self._driver = driver
        every = [dim for dims in indices.values() for dim in dims]
        reaches = (sum((size - 1) * abs(strides[n]) for size, strides in every) for n in range(operands))
        self._is_narrow = max(largest, *map(volume, indices.values()), *reaches) < NARROW_LIMIT
        padded = {name: _padded(dims, operands) for name, dims in indices.items()}
        self._words = [w for dims in padded.values() for d in dims for w in (d.size, *_reciprocal(d.size), *d.strides)]
        self._fits = (len(fields) + len(self._words)) * (4 if self._is_narrow else 8) <= _MOST_BYTES
        members = f"Index {', '.join(fields)}; Dim {', '.join(f'{name}[{len(d)}]' for name, d in padded.items())};"
        self.source = (
            f"#define OPERANDS {operands}\n{_NARROW if self._is_narrow else _WIDE}{_TYPES}"
            f"typedef struct {{ {members} }} Sizes;\n{_BY_VALUE if self._fits else _IN_MEMORY}"
        )

    def argument(self, *fields: int) -> object:
        """The kernel's argument, with these values of the named integers."""
        words = np.array([*fields, *self._words], np.int64).astype(np.int32 if self._is_narrow else np.int64)
        return words.view(f"V{words.nbytes}") if self._fits else self._driver.uploaded(words).memory


def blocks_for(points: int) -> int:
    """The number of thread blocks for a kernel that uses the grid-stride loop `EACH_POINT`."""
    return min(ceil_div(points, GROUP), _MOST_BLOCKS)


def _padded(dims: Sequence[Dim], operands: int) -> list[Dim]:
    """The dimensions fastest first, with as many more of size 1 as their kernel expects."""
    rank = max(len(dims), 1) if len(dims) <= _EXACT_RANKS else ceil_div(len(dims), _EXACT_RANKS) * _EXACT_RANKS
    return [*reversed(dims), *[unit_dim(operands)] * (rank - len(dims))]


def _reciprocal(divisor: int) -> tuple[int, int]:
    """The multiplier and shift of Granlund and Montgomery, which divide any number below 2**31 without a division."""
    shift = (divisor - 1).bit_length()
    return (((1 << shift) - divisor) << 32) // divisor + 1, shift
