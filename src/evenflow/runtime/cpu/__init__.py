"""The `cpu` backend: kernels generated as LLVM IR for this processor, on one native thread pool."""

from __future__ import annotations

import sys
import warnings

from evenflow.runtime.interface import Backend

_OLDEST_LLVM = 22  # where no llvmlite is installed for us, another package may have brought an older one


def _obstacle() -> str | None:
    """The reason why this process cannot run generated code, or None if it can."""
    if sys.maxsize < 2**32:
        return "its kernels need a 64-bit Python"
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return "its thread pool needs the GIL (PYTHON_GIL=1 turns it on)"
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        return f"llvmlite does not load ({error})"
    if llvm.llvm_version_info[0] < _OLDEST_LLVM:
        return f"the installed llvmlite has LLVM {llvm.llvm_version_info[0]}, and it needs {_OLDEST_LLVM}"
    try:
        llvm.check_jit_execution()
    except OSError:
        return "the system forbids executable memory"
    return None


def _chosen_backend() -> Backend:
    if obstacle := _obstacle():
        from evenflow.runtime.numpy import BACKEND as fallback

        message = f"evenflow cannot compile: {obstacle}. The `cpu` device computes with NumPy, which is much slower."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return fallback
    from evenflow.runtime.cpu.backend import CpuBackend

    return CpuBackend()


BACKEND = _chosen_backend()
