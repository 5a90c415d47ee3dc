"""TensorBoard logs, written by tensorboardX."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from evenflow.core.containers import with_items
from evenflow.core.dtypes import widened
from evenflow.engine.tensor import Tensor

try:
    import tensorboardX
except ModuleNotFoundError as error:
    error.add_note("TensorBoard logs need tensorboardX: pip install tensorboardX")
    raise


def _as_arrays(value: object) -> Any:
    if isinstance(value, dict):
        return with_items(value, [_as_arrays(each) for each in value.values()])
    return value.to(widened(value.dtype)).numpy(force=True) if isinstance(value, Tensor) else value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method to pass it NumPy arrays: tensorboardX recognises tensors by class name, but takes any array."""

    @functools.wraps(method)
    def call(*args: object, **kwargs: object) -> Any:
        return method(*map(_as_arrays, args), **_as_arrays(kwargs))

    return call


class SummaryWriter(tensorboardX.SummaryWriter):  # type: ignore[misc]
    """Writes scalars, histograms, images and text to event files in `log_dir`."""

    def __init__(self, log_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(log_dir, *args, **kwargs)
        self.log_dir = self.logdir

    def add_graph(self, *args: object, **kwargs: object) -> None:
        """Raise NotImplementedError."""
        raise NotImplementedError("add_graph: it needs a traced model, and evenflow does not trace")


for _name, _method in vars(tensorboardX.SummaryWriter).items():
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(_method))
