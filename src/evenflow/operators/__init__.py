"""The declarations of all ops, in one package for each family. Importing this package registers or announces them."""

import importlib
import pkgutil

from evenflow.engine.dispatch.publishing import announce
from evenflow.operators.lazy_names import LAZY_NAMES

# The modules and packages that are imported when one of their names is first used. `make generate` lists the names.
LAZY = (
    "creation.callables",
    "creation.host_calls",
    "creation.protocols",
    "creation.typed_storage",
    "fourier",
    "linalg.distance_matrices",
    "linalg.factorizations",
    "linalg.grouped",
    "linalg.vandermonde",
    "pointwise.special",
    "nn",
    "random.implicit",
    "random.parametric",
    "random.rejection",
    "reductions.calculus",
    "reductions.hashing",
    "reductions.joint_histogram",
    "sparse",
    "shape.layouts",
)
_LAZY_PREFIXES = tuple(f"{__name__}.{each}." for each in LAZY)
_MODULES = [module.name for module in pkgutil.walk_packages(__path__, f"{__name__}.")]


def is_lazy(module: str) -> bool:
    """Whether the module of this full name waits for its first use."""
    return f"{module}.".startswith(_LAZY_PREFIXES)


def load_all() -> None:
    """Import the lazy modules too, so that the registry holds every op."""
    for module in _MODULES:
        importlib.import_module(module)


announce(LAZY_NAMES)
for _module in _MODULES:
    if not is_lazy(_module):
        importlib.import_module(_module)
