"""Tensor subclasses that wrap other tensors, and modes that see each kernel."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "TorchDispatchMode")


def is_traceable_wrapper_subclass(t: object) -> bool:
    """Whether the object can be taken apart into the tensors that it wraps."""
    return hasattr(t, "__tensor_flatten__") and hasattr(t, "__tensor_unflatten__")
