"""Wrappers that spread training over several devices or processes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evenflow.core.devices import GPU_TYPES
from evenflow.core.namespaces import serve_lazily
from evenflow.nn.modules.module import Module
from evenflow.nn.parallel._inputs import moved

if TYPE_CHECKING:
    from evenflow.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel


class DataParallel(Module):
    """Runs `module` on its one device, moving the inputs there if it is a GPU. Checkpoints have `module.` keys."""

    def __init__(self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        parameter = next(self.parameters(), None)
        if parameter is not None and parameter.device.type in GPU_TYPES:
            args, kwargs = moved((args, kwargs), parameter.device)
        return self.module(*args, **kwargs)


def data_parallel(*args: object, **kwargs: object) -> Any:
    """Raise, because a process computes on one device."""
    raise RuntimeError("data_parallel: a batch is not split among devices; call the module, or use several processes")


serve_lazily(__name__, distributed=["DistributedDataParallel"])
