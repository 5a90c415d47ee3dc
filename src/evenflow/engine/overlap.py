"""Protects an op that writes to memory which it also reads: the input is copied, or the call is refused."""

from __future__ import annotations

from typing import TypeVar

from evenflow.core.strides import equivalent
from evenflow.engine.tensor import Tensor
from evenflow.runtime import backend_of

T = TypeVar("T")


def require_distinct_elements(op: str, target: Tensor) -> None:
    if not target._meta.is_dense and target._meta.repeats_elements:
        raise RuntimeError(f"{op}: several elements of the written-to tensor share one memory location; clone it first")


def overlaps(first: Tensor, second: Tensor) -> bool:
    """Whether the address ranges of the two tensors have a byte in common."""
    return _byte_distance(first, second) is not None


def apart_from(target: Tensor, source: Tensor) -> Tensor:
    """`source`, copied if a write to `target` could change it."""
    return source.clone() if overlaps(target, source) else source


def pointwise_source(op: str, target: Tensor, source: T) -> T | Tensor:
    """`source`, safe to read point by point while `target` is written. It is refused where PyTorch refuses it."""
    if source is target or not isinstance(source, Tensor) or (distance := _byte_distance(target, source)) is None:
        return source
    ours, theirs = target._meta, source._meta
    alike = ours.shape == theirs.shape and ours.dtype.itemsize == theirs.dtype.itemsize
    if distance == 0 and alike and equivalent(ours.shape, ours.strides, theirs.strides):
        return source
    if (
        ours.is_dense
        and theirs.is_dense
        and target._buffer is source._buffer
        and (distance or ours.numel != theirs.numel or alike)
    ):
        raise RuntimeError(f"{op}: an input and the written-to tensor partly share memory; clone the input first")
    return source.clone()


def _byte_distance(first: Tensor, second: Tensor) -> int | None:
    """How many bytes after `first` the tensor `second` starts, if they overlap."""
    a, b = first._meta, second._meta
    apart = backend_of(a.device).distance(first._buffer, second._buffer) if a.device is b.device else None
    if apart is None or not a.numel or not b.numel:
        return None
    distance = apart + second._offset * b.dtype.itemsize - first._offset * a.dtype.itemsize
    return distance if -b.nbytes < distance < a.nbytes else None
