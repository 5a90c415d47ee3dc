"""Linear algebra: norms, products, factorizations and solvers. They are declared in `evenflow.operators`."""

from evenflow.engine.dispatch import publishing as _publishing, registry as _registry
from evenflow.operators.linalg.errors import LinAlgError as LinAlgError

_publishing.serve_ops(__name__, _registry.LINALG)
