"""Finding and parsing Python files and notebooks."""

from __future__ import annotations

import ast
import importlib.util
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

Skip = Callable[[str], None]  # is told what could not be read, and why

_SUFFIXES = (".py", ".pyw", ".ipynb")
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)  # the last two are for very deep nesting

# IPython's syntax. The magics that are named here run the Python code that follows them.
_FOREIGN_CELL = re.compile(r"\s*%%(?!time|capture|prun)")
_TIMED_LINE = re.compile(r"^([ \t]*)%(?:time|timeit|prun) +(?:-[nr] ?\d+ +)*", re.MULTILINE)
_COMMAND_LINE = re.compile(r"^([ \t]*)(?:(?:\w+ *= *)?[%!](?!=)(?:.*\\\n)*.*|\?.*|[\w.]+\?\??)$", re.MULTILINE)


def locate(target: str) -> list[Path]:
    """The path `target`, or else the files or folders of the installed module of that name, or else nothing."""
    if os.path.exists(target):
        return [Path(target)]
    package, *parts = target.replace("-", "_").split(".")
    # Given a dotted name, `find_spec` would import the parents.
    spec = importlib.util.find_spec(package) if all(map(str.isidentifier, [package, *parts])) else None
    if spec is None:
        return []
    if spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec.origin and spec.origin.endswith(".py") and not parts else []
    paths = [Path(folder, *parts) for folder in spec.submodule_search_locations]
    return [each for path in paths for each in (path, path.with_suffix(".py")) if each.exists()]


def source_files(root: Path, skip: Skip) -> Iterator[Path]:
    """`root`, or the source files under it, outside hidden folders and virtual environments."""
    if not root.is_dir():
        yield root
        return
    for folder, folders, names in os.walk(root, onerror=lambda error: skip(f"{error.filename}: {error.strerror}")):
        folders[:] = sorted(name for name in folders if name[0] != "." and not _is_environment(Path(folder, name)))
        paths = (Path(folder, name) for name in sorted(names) if name.endswith(_SUFFIXES) and name[0] != ".")
        yield from filter(os.path.isfile, paths)


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def parse_file(file: Path, skip: Skip) -> dict[int, ast.Module]:
    """The syntax tree of each code cell, by the cell's number. A plain file is cell 0."""
    try:
        content = file.read_bytes()  # both parsers find the encoding themselves
        return _parse_notebook(file, content, skip) if file.suffix == ".ipynb" else {0: _parse(content)}
    except (OSError, *_PARSE_ERRORS) as error:
        skip(f"{file}: {_reason(error)}")
        return {}


def _parse_notebook(file: Path, content: bytes, skip: Skip) -> dict[int, ast.Module]:
    try:
        cells = enumerate(json.loads(content)["cells"], 1)
        sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except (KeyError, TypeError, ValueError):
        raise ValueError("it is not a Jupyter notebook of format 4") from None
    trees = {}
    for number, source in sources.items():
        try:
            if not _FOREIGN_CELL.match(source):
                trees[number] = _parse_cell(source.replace("\r\n", "\n"))
        except _PARSE_ERRORS as error:
            skip(f"{file}:cell {number}: {_reason(error)}")
    return trees


def _parse_cell(source: str) -> ast.Module:
    try:
        return _parse(source)  # first, because a line of plain Python can begin with % too
    except SyntaxError:
        python = _TIMED_LINE.sub(r"\1", source)
        return _parse(_COMMAND_LINE.sub(lambda line: line[1] + "pass" + "\n" * line[0].count("\n"), python))


def _parse(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # of invalid escapes and the like
        return ast.parse(source)


def _reason(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.msg}, in line {error.lineno}" if error.lineno else error.msg
    if isinstance(error, OSError):
        return str(error.strerror)
    return str(error) if isinstance(error, ValueError) else "it is nested too deeply"
