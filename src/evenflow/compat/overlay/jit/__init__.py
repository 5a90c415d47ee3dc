"""TorchScript's classes, and its private marks."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders
from evenflow.jit import script as _script

_add_placeholders(__name__, "ScriptFunction ScriptModule")


_overload_method = _script_if_tracing = _script
