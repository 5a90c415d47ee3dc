"""Turning samples into tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import evenflow
from evenflow.core.containers import with_items
from evenflow.engine.tensor import Tensor


def _like(sequence: Sequence[Any], items: list[Any]) -> Any:
    """A container of the same type as the sample, except that a plain tuple becomes a list, as in PyTorch."""
    return with_items(sequence, items) if isinstance(sequence, list) or hasattr(sequence, "_make") else items


def _is_numeric_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUO"


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, part by part if they are dicts or sequences. Strings stay a list."""
    first = batch[0]
    if isinstance(first, Tensor):
        return evenflow.stack(batch)
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric_array(first):
        return evenflow.stack(list(map(evenflow.as_tensor, batch))) if first.ndim else evenflow.tensor(batch)
    if isinstance(first, int | float):
        return evenflow.tensor(batch, dtype=evenflow.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return with_items(first, [default_collate([sample[key] for sample in batch]) for key in first])
    if not isinstance(first, Sequence):
        raise TypeError(
            f"default_collate: got {type(first).__name__}; it takes tensors, numeric arrays, numbers, strings, and "
            "dicts or sequences of them, so convert the sample or pass a `collate_fn`"
        )
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(f"default_collate: got samples of lengths {sorted(lengths)}; all must have the same")
    return _like(first, [default_collate(parts) for parts in zip(*batch, strict=True)])


def default_convert(data: Any) -> Any:
    """One sample, with a tensor for each NumPy array in it."""
    if _is_numeric_array(data):
        return evenflow.as_tensor(data)
    if isinstance(data, Mapping):
        return with_items(data, [default_convert(value) for value in data.values()])
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like(data, [default_convert(part) for part in data])
    return data
