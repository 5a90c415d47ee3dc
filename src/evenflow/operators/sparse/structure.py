"""Rules that copy, convert, rearrange and print a sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from evenflow.core.dtypes import DType
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation import printing
from evenflow.operators.sparse.tensor import SparseTensor, assembled, is_sparse, places, rule, summed_into


@rule("to_dense")
def to_dense(input: SparseTensor, dtype: DType | None = None, *, masked_grad: bool = True) -> Tensor:
    count = math.prod(input.shape[: len(input._coordinates)])
    return summed_into(count, places(input), input._entries).view(input.shape).to(dtype or input.dtype)


def _conversion(name: str) -> Callable[..., Any]:
    def convert(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        args = tuple(each._entries if is_sparse(each) else each for each in args)
        if not is_sparse(input):
            return getattr(input, name)(*args, **kwargs)
        entries = getattr(input._entries, name)(*args, **kwargs)
        return input if entries is input._entries else input._with_entries(entries)

    return convert


_CONVERSIONS = "to type_as cpu cuda detach pin_memory half bfloat16 float double bool byte char short int long"
for _name in _CONVERSIONS.split():
    rule(_name)(_conversion(_name))


@rule("clone")
def clone(input: SparseTensor, *, memory_format: object = None) -> SparseTensor:
    return assembled(input._coordinates.clone(), input._entries.clone(), input.shape, input._coalesced)


@rule("detach_")
def _detach_(input: SparseTensor) -> Tensor:
    return input._become(input._with_entries(input._entries.detach()))


@rule("zeros_like")
def _zeros_like(input: SparseTensor, *, memory_format: object = None, **options: Any) -> SparseTensor:
    entries = input._entries.new_zeros((0, *input._entries.shape[1:]), **options)
    return assembled(input._coordinates[:, :0].to(entries.device), entries, input.shape)


def overwrite(op: str, input: SparseTensor, result: SparseTensor) -> SparseTensor:
    """`input`, with the contents of `result`. A leaf stays one."""
    is_variable = input.requires_grad and input.is_leaf
    if is_variable and MODE.enabled:
        raise RuntimeError(f"{op}: a leaf that requires grad cannot be changed in place; do it under no_grad()")
    input._write_counter()[0] += 1
    input._become(result._with_entries(result._entries.to(input.device, input.dtype)))
    return input.requires_grad_() if is_variable else input


@rule("zero_")
def _zero_(input: SparseTensor) -> Tensor:
    return overwrite("zero_", input, _zeros_like(input))


@rule("copy_")
def _copy_(input: Tensor, src: Tensor, non_blocking: bool = False) -> Any:
    return overwrite("copy_", input, clone(src)) if is_sparse(input) and is_sparse(src) else NotImplemented


@rule("permute")
def _permute(input: SparseTensor, *order: Any, dims: Any = None) -> Any:
    dims = dims or (order[0] if len(order) == 1 and not isinstance(order[0], int) else order)
    shape = input._entries.new_empty(()).expand(input.shape).permute(dims).shape  # this checks `dims`
    dims, count = [dim % input.ndim for dim in dims], len(input._coordinates)
    if any(dim >= count for dim in dims[:count]):
        return NotImplemented
    entries = input._entries.permute(0, *(dim - count + 1 for dim in dims[count:]))
    return assembled(input._coordinates[dims[:count]], entries, shape)


@rule("transpose", "swapaxes", "swapdims")
def transpose(input: SparseTensor, dim0: int, dim1: int) -> Any:
    dims = list(range(input.ndim))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return _permute(input, dims)


@rule("mT")
def _matrix_transpose(input: SparseTensor) -> Any:
    return transpose(input, -2, -1)


@rule("t", "T")
def _t(input: SparseTensor) -> Any:
    return transpose(input, 0, -1) if input.ndim in (1, 2) else NotImplemented


@rule("__repr__", "__format__")
def _repr(input: SparseTensor, format_spec: str = "") -> Any:
    if format_spec:
        return NotImplemented

    def part(name: str, tensor: Tensor) -> str:
        opening = f"{name}=tensor("
        size = "" if tensor.numel() else f", size={tuple(tensor.shape)}"
        return f"{opening}{printing.elements(tensor.detach(), len('tensor(' + opening))}{size})"

    notes = printing.suffixes(input._entries.new_empty(1))
    at = sum(each.startswith("device") for each in notes)
    notes[at:at] = [f"size={tuple(input.shape)}", f"nnz={len(input._entries)}"]
    notes += [f"layout={input.layout}", *(each for each in printing.suffixes(input._entries) if "grad" in each)]
    lines = part("indices", input._coordinates), part("values", input._entries), ", ".join(notes)
    return "tensor(" + ",\n       ".join(lines) + ")"
