"""Switches for PyTorch's CUDA kernels."""

import contextlib as _contextlib
import types as _types

matmul = _types.SimpleNamespace(allow_tf32=False)


def sdp_kernel(*choices: bool, **named_choices: bool) -> _contextlib.nullcontext[None]:
    """Choose among attention kernels. evenflow has one, so the block changes nothing."""
    return _contextlib.nullcontext()


def is_available() -> bool:
    """False: evenflow does not use PyTorch's CUDA kernels."""
    return False


def is_built() -> bool:
    """False: evenflow does not use PyTorch's CUDA kernels."""
    return False
