"""Turning samples into tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

import evenflow
from evenflow.engine.tensor import Tensor

# What collates each type of sample, as `function(batch, *, collate_fn_map)`.
Collators = dict[Any, Callable[..., Any]]


def _like(sample: Any, items: list[Any]) -> Any:
    """A container of the sample's type that holds `items`, or a list or dict if there can be none."""
    plain = dict(zip(sample, items, strict=True)) if isinstance(sample, Mapping) else items
    if isinstance(sample, tuple):  # as in PyTorch, a plain tuple becomes a list
        return type(sample)(*items) if hasattr(sample, "_fields") else items
    try:
        if not isinstance(sample, MutableMapping | MutableSequence):
            return type(sample)(plain)
        rebuilt: Any = copy.copy(sample)  # a copy keeps the attributes of a subclass
        for key, item in plain.items() if isinstance(plain, dict) else enumerate(plain):
            rebuilt[key] = item
    except TypeError:
        return plain
    return rebuilt


def _is_numeric_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUO"


def collate_tensor_fn(batch: Sequence[Tensor], *, collate_fn_map: Collators | None = None) -> Tensor:
    """The tensors, stacked."""
    return evenflow.stack(batch)


def _collate_arrays(batch: Sequence[Any], *, collate_fn_map: Collators) -> Any:
    if not _is_numeric_array(batch[0]):
        raise TypeError(f"default_collate: got an array of {batch[0].dtype}; it takes numeric arrays")
    return collate(list(map(evenflow.as_tensor, batch)), collate_fn_map=collate_fn_map)


# Libraries add their own types to this.
default_collate_fn_map: Collators = {
    Tensor: collate_tensor_fn,
    np.ndarray: _collate_arrays,
    (np.bool_, np.number): lambda batch, **_: evenflow.tensor(batch),
    float: lambda batch, **_: evenflow.tensor(batch, dtype=evenflow.float64),
    int: lambda batch, **_: evenflow.tensor(batch),
    str: lambda batch, **_: batch,
    bytes: lambda batch, **_: batch,
}


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, part by part if they are dicts or sequences. Strings stay a list."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def collate(batch: Sequence[Any], *, collate_fn_map: Collators | None = None) -> Any:
    """The samples joined by the function for their type, or else for a base of it, or else part by part."""
    first, known = batch[0], collate_fn_map or {}
    kind = type(first) if type(first) in known else next((each for each in known if isinstance(first, each)), None)
    if kind is not None:
        return known[kind](batch, collate_fn_map=known)
    if isinstance(first, Mapping):
        return _like(first, [collate([sample[key] for sample in batch], collate_fn_map=known) for key in first])
    if not isinstance(first, Sequence):
        raise TypeError(
            f"default_collate: got {type(first).__name__}; it takes tensors, numeric arrays, numbers, strings, and "
            "dicts or sequences of them, so convert the sample or pass a `collate_fn`"
        )
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(f"default_collate: got samples of lengths {sorted(lengths)}; all must have the same")
    return _like(first, [collate(parts, collate_fn_map=known) for parts in zip(*batch, strict=True)])


def default_convert(data: Any) -> Any:
    """One sample, with a tensor for each NumPy array in it."""
    if _is_numeric_array(data):
        return evenflow.as_tensor(data)
    if isinstance(data, Mapping):
        return _like(data, [default_convert(value) for value in data.values()])
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like(data, [default_convert(part) for part in data])
    return data
