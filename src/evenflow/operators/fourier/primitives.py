"""The three transforms that all others are made of. The gradient of each is a transform in the other direction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evenflow.core import strides
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta, meta_of
from evenflow.core.shapes import Shape, replaced
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.host_calls import call_on_host
from evenflow.operators.nn.padding import constant_pad_nd
from evenflow.runtime.interface import Array

_LARGE = 1 << 14  # elements


class Transform(NamedTuple):
    """A transform over `dims`, whose result is divided by the number of points to the power `scaling`."""

    dims: Shape
    is_inverse: bool  # whether the exponent's sign is positive
    scaling: float  # 0, 0.5 or 1

    @property
    def adjoint(self) -> Transform:
        return self._replace(is_inverse=not self.is_inverse)

    def run(self, function: Callable[..., Array], array: Array, shape: Sequence[int]) -> Array:
        """The result of one of NumPy's n-dimensional transforms, scaled like this one. `shape` is the signal's."""
        sizes, is_inverse = [shape[dim] for dim in self.dims], function in (np.fft.ifftn, np.fft.irfftn)
        if self.scaling == 0.5:
            return function(array, sizes, self.dims, "ortho")
        divided, undivided = ("backward", "forward") if is_inverse else ("forward", "backward")
        if self.scaling:
            return function(array, sizes, self.dims, divided)
        if array.size < _LARGE or array.real.itemsize > 4:
            return function(array, sizes, self.dims, undivided)
        # NumPy runs an unscaled float32 transform in float64, four times slower than dividing and multiplying back.
        result = function(array, sizes, self.dims, divided)
        result *= math.prod(sizes)
        return result


def resized(input: Tensor, dim: int, size: int) -> Tensor:
    """`input`, cut short or padded with zeros at the end of a dimension."""
    if size <= input.shape[dim]:
        return input if size == input.shape[dim] else input.narrow(dim, 0, size)
    return constant_pad_nd(input, [0, 0] * (input.ndim - 1 - dim) + [0, size - input.shape[dim]])


def _computed(
    function: Callable[[Array], Array], input: Tensor, dtype: DType, shape: Sequence[int], inner_dims: Sequence[Shape]
) -> Tensor:
    """The result of `function`. As in PyTorch, the groups of `inner_dims` vary fastest, and each keeps its order."""
    source = input._meta
    groups = [*inner_dims, [dim for dim in range(input.ndim) if not any(dim in group for group in inner_dims)]]
    order = [dim for group in groups for dim in sorted(group, key=lambda dim: (source.strides[dim], -dim))]
    meta = meta_of(dtype, tuple(shape), strides.packed(shape, order), source.device)
    return call_on_host("fft", lambda array: [function(array)], [input], [meta])[0]


def _whole_spectrum_gradient(grad: Tensor, transform: Transform) -> Tensor:
    return complex_to_complex(grad, transform.adjoint)


@differentiable(input=_whole_spectrum_gradient)
def complex_to_complex(input: Tensor, transform: Transform) -> Tensor:
    """The whole spectrum. The input may be real."""
    dims, is_inverse, _ = transform
    function = np.fft.ifftn if is_inverse else np.fft.fftn
    return _computed(
        lambda array: transform.run(function, array, array.shape),
        input.to(input.dtype.to_complex()),  # NumPy would convert it more slowly
        input.dtype.to_complex(),
        input.shape,
        [dims],
    )


def _half_spectrum_gradient(grad: Tensor, input_meta: Meta, transform: Transform) -> Tensor:
    last = transform.dims[-1]
    return complex_to_complex(resized(grad, last, input_meta.shape[last]), transform.adjoint).real


@differentiable(input=_half_spectrum_gradient)
def real_to_complex(input: Tensor, transform: Transform) -> Tensor:
    """The spectrum of a real signal, without the half of the last dimension that mirrors the other."""
    dims, is_inverse, _ = transform

    def function(array: Array) -> Array:
        spectrum = transform.run(np.fft.rfftn, array, array.shape)
        return spectrum.conj() if is_inverse else spectrum

    shape = replaced(input.shape, dims[-1], input.shape[dims[-1]] // 2 + 1)
    inner_dims = [dims[:-1], dims[-1:]] if is_inverse else [dims[-1:], dims[:-1]]
    return _computed(function, input, input.dtype.to_complex(), shape, inner_dims)


def _real_signal_gradient(grad: Tensor, transform: Transform, size: int) -> Tensor:
    half, last = real_to_complex(grad, transform.adjoint), transform.dims[-1]
    # An entry whose mirror image was left out has counted twice.
    counts = grad.new_ones(half.shape[last])
    counts[1 : math.ceil(size / 2)] = 2
    return half * counts.view(replaced([1] * half.ndim, last, -1))


@differentiable(input=_real_signal_gradient)
def complex_to_real(input: Tensor, transform: Transform, size: int) -> Tensor:
    """The real signal of which `input` is the half spectrum. It has `size` points along the last dimension."""
    dims, is_inverse, _ = transform
    shape = replaced(input.shape, dims[-1], size)

    def function(array: Array) -> Array:
        return transform.run(np.fft.irfftn, array if is_inverse else array.conj(), shape)

    return _computed(function, input, input.dtype.to_real(), shape, [dims[-1:], dims[:-1]])
