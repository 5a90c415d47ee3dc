"""Wrappers that spread training over several devices or processes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evenflow.core.namespaces import serve_lazily
from evenflow.nn.modules.module import Module

if TYPE_CHECKING:
    from evenflow.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel


class DataParallel(Module):
    """Runs `module` as it is, as PyTorch does without a GPU. Checkpoints have the same `module.` keys."""

    def __init__(self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def data_parallel(*args: object, **kwargs: object) -> Any:
    """Raise, because it needs an accelerator."""
    raise RuntimeError("data_parallel: there is no accelerator; call the module itself")


serve_lazily(__name__, distributed=["DistributedDataParallel"])
