"""Choosing among PyTorch's attention kernels. evenflow has one for every input, so a choice changes nothing."""

import contextlib as _contextlib
import enum as _enum
from collections.abc import Sequence as _Sequence

from evenflow.core.namespaces import serve_lazily as _serve_lazily

WARN_FOR_UNFUSED_KERNELS = False


class SDPBackend(_enum.Enum):
    """The kernels that PyTorch has for `scaled_dot_product_attention`."""

    ERROR, MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION, OVERRIDEABLE = range(-1, 5)


class sdpa_kernel(_contextlib.ContextDecorator, _contextlib.nullcontext[None]):
    """A context manager and decorator that allows one kernel, or any of a list."""

    def __init__(self, backends: SDPBackend | _Sequence[SDPBackend], set_priority: bool = False) -> None:
        super().__init__()
        if not all(isinstance(each, SDPBackend) for each in (backends if isinstance(backends, list) else [backends])):
            raise AssertionError(f"sdpa_kernel: got {backends!r}; it takes an SDPBackend or a list of them")


_serve_lazily(__name__)
