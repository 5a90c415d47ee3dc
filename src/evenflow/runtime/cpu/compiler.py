"""From a kernel's Python function to machine code in this process. All use of LLVM's compiler is here."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from evenflow import formula
from evenflow.core import system
from evenflow.formula.program import program_cache
from evenflow.runtime.cpu.builder import EXTERNAL_PREFIX, Module
from evenflow.runtime.cpu.target import Target, host
from evenflow.runtime.shared import disk_cache

_LOCK = threading.RLock()
_ADDRESSES: dict[str, int] = {}

# A child forked in the middle of a compilation would inherit LLVM's locks, held by nobody.
system.at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


@program_cache
def compiled(write: Callable[..., None], *specification: object) -> int:
    """The address of the entry that `write(*specification)` defines. The `repr` of the arguments keys the caches."""
    key = f"{write.__module__}.{write.__name__}{specification!r}"
    if key not in _ADDRESSES:
        with _LOCK:
            if key not in _ADDRESSES:
                symbol = f"evenflow_{hashlib.sha256(_toolchain_digest() + key.encode()).hexdigest()[:40]}"
                compile = functools.partial(machine_code, host(), symbol, write, *specification)
                code = disk_cache.read(symbol) or disk_cache.compile_and_store(symbol, compile)
                _ADDRESSES[key] = _load(code, symbol)
    return _ADDRESSES[key]


def machine_code(target: Target, symbol: str, write: Callable[..., None], *specification: object) -> bytes:
    """The object file that `write(*specification)` compiles to, for any target."""
    with _LOCK:
        source = Module(target, symbol)
        write(*specification)
        machine = _machine(target)
        with llvm.create_context() as context, llvm.parse_assembly(str(source), context) as module:
            module.data_layout = str(machine.target_data)
            module.verify()
            _optimise(module, machine, source.has_invariants)
            with _without_scheduler() if source.keeps_order else contextlib.nullcontext():
                return bytes(machine.emit_object(module))


@contextlib.contextmanager
def _without_scheduler() -> Iterator[None]:
    """LLVM has only a switch for the whole process, so it is put back for its other users."""
    llvm.set_option("evenflow", "-enable-misched=false")
    try:
        yield
    finally:
        llvm.set_option("evenflow", "-enable-misched=true")


def _optimise(module: Any, machine: Any, has_invariants: bool) -> None:
    """Kernels arrive vectorised and unrolled, so LLVM only tidies up.

    A few passes do that five times sooner than a whole pipeline, but llvmlite offers no single pass that hoists.
    """
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    with llvm.create_pass_builder(machine, options) as builder:
        if has_invariants:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, builder)
        # llvmlite's own `close` frees nothing for this class, which would leak 48 KB a kernel.
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    backend = llvm.Target.from_triple(target.triple)
    # With this code model, llvmlite asks for ELF objects on Windows, the only format that MCJIT loads there.
    return backend.create_target_machine(target.cpu, target.features, opt=2, codemodel="jitdefault", jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
    # Pool threads run this code until the process ends, so the engine must outlive the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _load(code: bytes, symbol: str) -> int:
    # MCJIT links a missing symbol to nothing, and the call then crashes. Looking each one up raises instead.
    for name in set(re.findall(re.escape(EXTERNAL_PREFIX).encode() + rb"(\w+)\0", code)):
        llvm.add_symbol(EXTERNAL_PREFIX + name.decode(), system.function_address(name.decode()))
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


@functools.cache
def _toolchain_digest() -> bytes:
    """A hash of all that decides a kernel's code besides its specification, so a cached kernel needs no IR."""
    digest = hashlib.sha256(repr((llvmlite.__version__, llvm.llvm_version_info, host())).encode())
    for package in (__file__, formula.__file__):
        for source in sorted(Path(package).parent.glob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()
