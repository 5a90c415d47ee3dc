"""The functions behind the layers. They are declared in `evenflow.operators`."""

from evenflow.engine.dispatch import publishing as _publishing, registry as _registry
from evenflow.overrides import (
    handle_torch_function as handle_torch_function,
    has_torch_function as has_torch_function,
    has_torch_function_unary as has_torch_function_unary,
    has_torch_function_variadic as has_torch_function_variadic,
)

_publishing.serve_ops(__name__, _registry.FUNCTIONAL)
