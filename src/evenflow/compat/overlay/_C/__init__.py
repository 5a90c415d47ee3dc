"""PyTorch's C++ extension."""

import enum

import evenflow
from evenflow.compat.placeholders import add_placeholders as _add_placeholders
from evenflow.engine.dispatch.interception import STATE
from evenflow.engine.dispatch.overrides import overrides_disabled

_add_placeholders(__name__, "Graph Value _ExcludeDispatchKeyGuard")


_TensorMeta = type(evenflow.Tensor)
DisableTorchFunctionSubclass = overrides_disabled


class DispatchKey(enum.Flag):
    """The keys that torchvision names while it is imported."""

    AutocastCPU, AutocastCUDA, AutocastXPU = 1, 2, 4


DispatchKeySet = DispatchKey  # a flag is a set of flags too


def _log_api_usage_once(event: str) -> None:
    """evenflow keeps no record of how it is used."""


def _get_tracing_state() -> None:
    """Always None. Libraries take anything else to mean that sizes are tensors, which they never are here."""


def _get_accelerator(check: bool = False) -> evenflow.device:
    return evenflow.accelerator.current_accelerator() or evenflow.device("cpu")


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"  # its name until an extension adds a device


def _len_torch_dispatch_stack() -> int:
    return 0  # there are no dispatch modes to enter


def _are_functorch_transforms_active() -> bool:
    return bool(STATE.modes and evenflow._C._functorch.get_interpreter_stack())  # type: ignore[attr-defined]
