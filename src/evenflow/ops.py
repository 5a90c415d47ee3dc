"""PyTorch's namespace for operators that extensions register."""

import typing as _typing

from evenflow.core.namespaces import lacks as _lacks, serve_lazily as _serve_lazily

# Old pickles name modules under this one (see `_moved.py`), and Python imports those only from a package.
__path__: list[str] = []


def load_library(path: str) -> _typing.NoReturn:
    """Raise, because a C++ extension needs PyTorch's own libraries."""
    raise OSError(f"cannot load {path}: {_lacks('torch.ops.load_library')}")


_serve_lazily(__name__)
