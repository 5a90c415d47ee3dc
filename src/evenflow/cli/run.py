"""Run a Python program with `import torch` redirected to evenflow."""

from __future__ import annotations

import argparse
import builtins
import importlib.util
import os
import runpy
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NoReturn

from evenflow.compat import redirect
from evenflow.core import system
from evenflow.core.namespaces import lacks
from evenflow.distributed import _job
from evenflow.engine.tensor import Tensor
from evenflow.runtime import NAMES


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS ...]"
    parser.add_argument("--checked", action="store_true", help="run in checked mode")
    parser.add_argument("--compile", action="store_true", help="run each call of a module as `torch.compile` would")
    parser.add_argument("--device", choices=NAMES, help="the default device of new tensors")
    parser.add_argument("--nproc", type=int, metavar="N", help="run N ranks on this machine, as `torchrun` does")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("-m", dest="flag", action="store_const", const="-m", help="run a module, as `python -m` does")
    form.add_argument("-c", dest="flag", action="store_const", const="-c", help="run code, as `python -c` does")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="the script, or a command such as pytest, and then its own arguments"
    )
    parser.set_defaults(refuse=parser.error)


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.program:
        arguments.refuse("name a script or a command, or a module after -m, or give code after -c")
    start = _prepare(arguments)
    if arguments.nproc is not None:
        _launch_ranks(arguments)
    redirect(checked=arguments.checked, device=arguments.device, compile=arguments.compile)
    try:
        start()
    except Exception as error:
        if missing := _missing_name(error):
            error.add_note(lacks(missing))
        error.__traceback__ = _from_program(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        _job.fail(1)  # end the MPI job here, as the program may have replaced the hook that does so
        return 1
    except SystemExit as leaving:
        _job.exit_with(leaving)
    return 0


def _prepare(arguments: argparse.Namespace) -> Callable[[], object]:
    """Set `sys.argv` and `sys.path` as Python would for the program, and return the function that runs it."""
    target, *rest = arguments.program

    def pose_as(name: str, folder: str) -> None:
        sys.argv = [name, *rest]
        if not sys.flags.safe_path:
            sys.path[0] = folder

    if arguments.flag == "-c":
        pose_as("-c", "")
        return lambda: _run_as_main(target, "<string>")
    if arguments.flag == "-m":
        pose_as(target, os.getcwd())
        if not importlib.util.find_spec(target.partition(".")[0]):
            arguments.refuse(f"there is no module named {target!r}")
        return lambda: runpy.run_module(target, run_name="__main__", alter_sys=True)
    if os.path.isfile(target):
        pose_as(target, os.path.dirname(os.path.realpath(target)))
        path = Path(target).absolute()
        return lambda: _run_as_main(path.read_bytes(), str(path), __file__=str(path))
    from importlib.metadata import entry_points

    scripts = sysconfig.get_path("scripts")
    pose_as(os.path.join(scripts, target), scripts)
    commands = entry_points(group="console_scripts", name=target)
    if not commands:
        arguments.refuse(f"there is no file named {target!r}, and no installed package has such a command")
    return lambda: sys.exit(commands[target].load()())


def _launch_ranks(arguments: argparse.Namespace) -> NoReturn:
    """Replace this process with `mpiexec`, so that signals reach it directly and its exit status is ours."""
    options = ["--checked"] * arguments.checked + [arguments.flag] * bool(arguments.flag)
    options[:0] = ["--compile"] * arguments.compile
    options += ["--device", arguments.device] if arguments.device else []
    try:
        command, environment = _job.launch_command(
            "--nproc", arguments.nproc, ["-m", "evenflow", "run", *options, *arguments.program]
        )
    except (RuntimeError, ValueError) as error:
        arguments.refuse(str(error))
    system.become(command, environment)


def _run_as_main(source: str | bytes, filename: str, **names: str) -> None:
    """Run a script. Unlike `runpy`, this leaves `sys.argv[0]` as typed, and `__main__` in place for exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(names, __builtins__=builtins)
    exec(compile(source, filename, "exec", dont_inherit=True), vars(main))


def _missing_name(error: Exception) -> str | None:
    """The PyTorch name that evenflow lacks, if that is what the error reports.

    It is recovered from Python's own error, because a `__getattr__` that reported it would slow every op.
    """
    if isinstance(error, AttributeError) and (isinstance(error.obj, Tensor) or error.obj is Tensor):
        return f"torch.Tensor.{error.name}"
    if isinstance(error, AttributeError) and str(error).startswith("module 'evenflow"):
        return f"{error.obj.__name__}.{error.name}" if isinstance(error.obj, ModuleType) else None
    if isinstance(error, ImportError) and str(error).startswith("cannot import name '"):
        name = str(error).split("'")[1]
        return f"{error.name}.{name}" if str(error.name).partition(".")[0] in ("evenflow", "torch") else None
    return None


def _from_program(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
        traceback = traceback.tb_next
    return traceback
