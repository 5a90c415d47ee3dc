"""TorchScript's private marks."""

from evenflow.jit import script as _script

_overload_method = _script_if_tracing = _script
