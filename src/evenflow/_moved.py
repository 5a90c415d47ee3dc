"""Keeps the pickles of earlier releases loading.

A pickle names each class and function by its module. Those that commit 64f1f86 wrote name internal modules that have
since moved, so this file makes the old names importable. Later pickles use public names only, and need no entry.
"""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The modules of the flat package `ops`, by the package of `operators` that they are in now. A rename is old:new.
_OPERATORS = {
    "creation": "copying casts creation:factories construction:from_data ranges defaults "
    "python_numbers attributes storage sharing:shared_memory pickling printing "
    "window_functions:tapers",
    "shape": "views reshaping striding splitting joining rearranging diagonals rebinding:in_place_views "
    "view_copies legacy:legacy_types",
    "pointwise": "arithmetic bitwise clamping comparison division elementary float_parts masking powers predicates "
    "rounding special_functions trigonometry",
    "reductions": "reduction:sums extremes scans variance sorting quantiles softmax searching counting calculus",
    "indexing": "gathering scattering indexing:subscripts nonzero",
    "linalg": "matmul products einsum distance_matrices vector_norms:norms",
    "random": "random:factories sampling:in_place",
    "nn": "activations attention multi_head_attention batch_norm normalization convolution pooling "
    "max_pooling patches padding dropout recurrent cross_entropy losses margin_losses "
    "distances grid_sampling interpolation",
}
_MODULES = {
    **{
        f"ops.{name.partition(':')[0]}": f"operators.{family}.{name.rpartition(':')[2]}"
        for family, names in _OPERATORS.items()
        for name in names.split()
    },
    **{
        f"distributed.{name}": "distributed"
        for name in ("collectives", "groups", "membership", "messages", "objects", "reductions", "work")
    },
    "backends.threads": "runtime.shared.threads",
    "backends.vendors": "core.settings",
    "distributed.spawning": "multiprocessing",
    "engine.backward": "autograd",
    "engine.check_mode": "engine.dispatch.checked_mode",
    "engine.grad_mode": "engine.autograd.grad_mode",
    "engine.graph": "engine.autograd.graph",
    "ops.embedding": "nn.functional",
    "ops.exchange": "_functions",
    "ops.real_numbers": "_functions",
    "optim.adaptive": "optim",
    "serialization.allowed": "serialization",
    "serialization.loading": "serialization",
    "serialization.saving": "serialization",
    "utils.data.collation": "utils.data",
    "utils.data.worker": "utils.data._worker",
}
_RENAMED = {"_unpickled": "rebuild_tensor"}


def _new_name(module: str) -> str | None:
    package, _, path = module.partition(".")
    return f"evenflow.{_MODULES[path]}" if package == "evenflow" and path in _MODULES else None


def _member(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), _RENAMED.get(name, name))


def find_imported(module: str, name: str) -> object:
    """What a name from an old pickle stands for, or None. It imports nothing, so the name need not be trusted."""
    found = sys.modules.get(_new_name(module) or module) if module.startswith("evenflow.") else None
    return found and vars(found).get(_RENAMED.get(name, name))


class _Importer:
    """Imports an old module as an empty one that looks its members up in the new."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _new_name(name) else None  # type: ignore[arg-type]  # `importlib.abc` is slow to import

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_member, str(_new_name(module.__name__)))


def install() -> None:
    sys.meta_path.append(_Importer())
