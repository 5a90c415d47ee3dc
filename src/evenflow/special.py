"""Special functions. They are declared in `evenflow.operators`."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports
from evenflow.engine.dispatch import registry as _registry

globals().update(_registry.PUBLISHED[_registry.SPECIAL])
_adopt_exports(__name__)
