"""The ops of the top-level namespace. They are declared in `evenflow.operators`."""

from evenflow.engine.dispatch import registry as _registry

globals().update(_registry.PUBLISHED[_registry.FUNCTION])
