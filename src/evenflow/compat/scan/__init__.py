"""Finds the `torch` names that some code uses and evenflow lacks. The code is parsed, and never imported or run."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import evenflow
from evenflow.compat.placeholders import is_placeholder
from evenflow.compat.scan.names import torch_names
from evenflow.compat.scan.sources import Skip, parse_file


class Use(NamedTuple):
    """A place where a name is used. `cell` counts a notebook's cells from 1, and is 0 in any other file."""

    name: str
    file: Path
    cell: int
    line: int


def missing_uses(files: Iterable[Path], skip: Skip) -> list[Use]:
    """Each use of a name that evenflow lacks, sorted by name. Call it under the redirect, which adds some names."""
    uses = {Use(name, file, cell, line) for file in files for name, cell, line in torch_names(parse_file(file, skip))}
    return sorted(use for use in uses if _is_missing(use.name))


@functools.cache
def _is_missing(name: str) -> bool:
    value: object = evenflow
    path = "torch"
    for part in name.split(".")[1:]:
        path += f".{part}"
        try:
            if isinstance(value, ModuleType) and not hasattr(value, part):
                value = importlib.import_module(path)
            else:
                value = getattr(value, part)
        except (AttributeError, NotImplementedError):
            return True
        except ImportError as error:
            return str(error.name).partition(".")[0] == "torch"  # any other is an extra that is not installed
        if is_placeholder(value):
            return True
        if value is None:  # such as `version.cuda`, which a program tests before it goes further
            break
    return False
