"""Matrix products by cuBLAS, which reads the operands where they lie, in a precision that we choose.

`cupy.matmul` would copy operands whose strides it cannot use, and would take its precision from CUPY_TF32.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflow.core import settings
from evenflow.core.dtypes import DType, bfloat16, float16, float32, float64
from evenflow.runtime.interface import Contraction, Launch, Strided
from evenflow.runtime.shared.contractions import dims_along
from evenflow.runtime.shared.dims import Dim, coalesced

_LIMIT = 2**31  # its sizes are C ints
_DATA_TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 14}  # the values of `cudaDataType`
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # without this math mode, partial sums may be rounded to halves
_AMPERE = 80  # the first architecture with TF32 and bfloat16
_OUT, _LEFT, _RIGHT = range(3)


class _Matrix(NamedTuple):
    """An operand as cuBLAS sees it, which is in column-major order."""

    position: int  # among the launch's arguments
    is_transposed: bool
    pitch: int  # the leading dimension
    batch_stride: int


class _Product(NamedTuple):
    """`c[m, n] = a[m, k] @ b[k, n]`, for each of a batch."""

    sizes: tuple[int, int, int]
    batch: int
    a: _Matrix
    b: _Matrix
    c: _Matrix


class Cublas:
    def __init__(self, library: Any, device: Any) -> None:
        self._library, self._device, self._lock = library, device, threading.Lock()
        self._is_recent = int(device.compute_capability) >= _AMPERE
        with device:
            self._handle = library.create()
        library.setMathMode(self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def plan(self, contraction: Contraction, operands: DType, result: DType) -> Launch | None:
        is_supported = operands in _DATA_TYPES and (operands is not bfloat16 or self._is_recent)
        if not is_supported or result not in (operands, contraction.dtype) or not (product := _product(contraction)):
            return None
        library, (sizes, batch, a, b, c) = self._library, product
        transposes = [library.CUBLAS_OP_T if each.is_transposed else library.CUBLAS_OP_N for each in (a, b)]
        one, zero = (np.array(value, contraction.dtype.name) for value in (1, 0))
        exact = library.CUBLAS_COMPUTE_64F if operands is float64 else library.CUBLAS_COMPUTE_32F
        fast = library.CUBLAS_COMPUTE_32F_FAST_TF32 if operands is float32 and self._is_recent else exact

        def launch(*tensors: Strided) -> int:
            def described(matrix: _Matrix, dtype: DType) -> tuple[int, ...]:
                tensor = tensors[matrix.position]
                address = tensor._buffer.memory.ptr + tensor._offset * dtype.itemsize
                return address, _DATA_TYPES[dtype], matrix.pitch, matrix.batch_stride

            factors = one.ctypes.data, *described(a, operands), *described(b, operands)
            target = zero.ctypes.data, *described(c, result)
            method = fast if settings.allows_tf32() else exact, library.CUBLAS_GEMM_DEFAULT
            with self._lock, self._device:
                library.gemmStridedBatchedEx(self._handle, *transposes, *sizes, *factors, *target, batch, *method)
            return 0

        return launch


def _product(contraction: Contraction) -> _Product | None:
    """The contraction as one batch of plain matrices, or None if it is not one, as with a convolution's windows."""
    batch, rows, columns, depth = (coalesced(dims_along(axes, "out", "left", "right"), 0) for axes in contraction[1:])
    # Further rows or columns are a batch that shares the other operand, as the images of a 1 by 1 convolution do.
    batch = coalesced([*batch, *rows[:-1], *columns[:-1]], 0) or [Dim(1, (0, 0, 0))]
    if len(batch) > 1 or len(depth) != 1 or not (rows and columns):
        return None
    (each,), (k,), m, n, first, second = batch, depth, rows[-1], columns[-1], _LEFT, _RIGHT
    if n.strides[_OUT] == 1:  # a row-major result is the transposed product in column-major order
        m, n, first, second = n, m, second, first
    a, b, c = _matrix(first, each, m, k), _matrix(second, each, k, n), _matrix(_OUT, each, m, n)
    if not (a and b and c) or c.is_transposed or max(each.size, m.size, n.size, k.size) >= _LIMIT:
        return None
    return _Product((m.size, n.size, k.size), each.size, a, b, c)


def _matrix(position: int, batch: Dim, *dims: Dim) -> _Matrix | None:
    orders: Sequence[Sequence[Dim]] = dims, dims[::-1]
    for is_transposed, (inner, outer) in enumerate(orders):
        pitch, batch_stride = outer.strides[position], batch.strides[position]
        if inner.strides[position] == 1 and inner.size <= pitch < _LIMIT and batch_stride >= 0:
            return _Matrix(position, bool(is_transposed), pitch, batch_stride)
    return None
