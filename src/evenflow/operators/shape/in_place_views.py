"""In-place ops that change a tensor's shape, strides, storage or history, and leave the elements as they are."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from evenflow.core import strides
from evenflow.core.meta import packed_meta
from evenflow.core.shapes import unpacked
from evenflow.core.strides import MemoryFormat
from evenflow.engine import kernels
from evenflow.engine.autograd import graph
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import BOTH, METHOD, Form, op, require_tensor
from evenflow.engine.tensor import Tensor, allocate, raw_view, rebind, view_of_buffer
from evenflow.operators.creation.storage import UntypedStorage
from evenflow.operators.shape.reshaping import swapaxes
from evenflow.operators.shape.striding import as_strided, strided_meta
from evenflow.operators.shape.views import squeeze, t, transpose, unsqueeze


def _declare_in_place(view: Callable[..., Tensor], forms: Form = METHOD, aliases: Sequence[str] = ()) -> None:
    name = f"{view.__name__}_"

    @functools.wraps(view)
    def become(input: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if MODE.enabled and input.requires_grad:
            graph.require_writable(name, input)
        result = view(input, *args, **kwargs)
        rebind(input, result)
        input._write_counter()[0] += 1
        if result._edge is not None:
            graph.replace_history(input, result._edge)
        return input

    become.__name__, become.__doc__ = name, f"Apply `{view.__name__}` to the tensor in place."
    op(forms, aliases=aliases)(become)


for _view in (squeeze, unsqueeze, t, swapaxes):
    _declare_in_place(_view)
_declare_in_place(transpose, aliases=["swapdims_"])
_declare_in_place(as_strided, BOTH)


@op(BOTH)
def detach_(input: Tensor) -> Tensor:
    """Make the tensor a leaf that does not require grad."""
    if input._base is not None:
        raise RuntimeError("detach_: a view cannot be detached in place; use detach()")
    input._edge, input._wants_grad, input._tracked = None, False, False
    return input


def _rebind(input: Tensor, source: Tensor) -> Tensor:
    """Give `input` the buffer, meta and offset of `source`. With a new buffer, it stops being a view of its base."""
    if source._buffer is not input._buffer and input._base is not None:
        input._writes, input._base = input._write_counter(), None
    rebind(input, source)
    return input


@op(METHOD)
def set_(
    input: Tensor,
    source: Tensor | UntypedStorage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Make the tensor use the memory of `source`, with the layout of `source` or the given offset, size and strides."""
    if MODE.enabled and input.requires_grad:
        raise RuntimeError("set_: autograd cannot follow it, and the tensor requires grad; do it under no_grad()")
    if source is not None and hasattr(source, "untyped"):  # a typed or an untyped storage
        memory = source.untyped()._bytes
        whole = packed_meta(input.dtype, (len(memory) // input.dtype.itemsize,), memory.device)
        source = view_of_buffer(memory._buffer, whole, 0)
    source = input.new_empty(0) if source is None else source
    require_tensor("set_", "source", source)
    if (source.dtype, source.device) != (input.dtype, input.device):
        raise RuntimeError(f"set_: got a source of {source._meta}; it takes the dtype and device of {input._meta}")
    if size is not None:
        offset = operator.index(storage_offset)
        meta = strided_meta("set_", input._meta, size, stride or strides.contiguous(size), offset)
        source = raw_view(source, meta, source._offset + offset)
    input._write_counter()[0] += 1
    return _rebind(input, source)


@op(METHOD)
def resize_(
    input: Tensor,
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Give the tensor a new shape, without gaps. If its storage is too small, that is copied into a larger one."""
    shape = unpacked(sizes or [size])
    meta = packed_meta(input.dtype, shape, input.device, memory_format or MemoryFormat.contiguous_format)
    if input.requires_grad:
        raise RuntimeError("resize_: a tensor that requires grad cannot be resized")
    if shape == input._meta.shape and memory_format is None:
        return input
    available = max(input._buffer.nbytes // meta.dtype.itemsize - input._offset, 0)
    if meta.numel <= available:
        return _rebind(input, raw_view(input, meta, input._offset))
    larger, kept = allocate(meta), meta.restrided([available], [1])
    kernels.copy(raw_view(input, kept, input._offset), out=raw_view(larger, kept, 0))
    return _rebind(input, larger)


@op(BOTH)
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """`resize_` to the shape of another tensor."""
    if memory_format is MemoryFormat.preserve_format:
        memory_format = the_template._meta.memory_format
    return resize_(input, the_template.shape, memory_format=memory_format)
