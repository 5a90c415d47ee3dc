"""Adapters: TOML files that say how a Python library writes each op."""

from __future__ import annotations

import importlib.metadata
import json
import tomllib
from pathlib import Path
from typing import Any

from evenflow.parity.protocol import ParityError

_HERE = Path(__file__).parent
_ENTRY_POINTS = "evenflow.parity"


def command(target: str, python: str) -> list[str]:
    """The command that serves `NAME`, `FILE.toml`, or either with `:DEVICE`."""
    source, _, device = (target, "", "") if target.lower().endswith(".toml") else target.partition(":")
    path = _path(source)
    adapter = _read(path) | {"folder": str(path.parent.resolve())}
    if missing := [key for key in ("name", "setup", "tensor", "dtypes", "ops") if key not in adapter]:
        raise ParityError(f"{path} lacks {', '.join(missing)}")
    if device:
        if "tensor_on_device" not in adapter:
            raise ParityError(f"{source} takes no device")
        adapter["name"] += f":{device}"
        adapter["tensor"] = adapter["tensor_on_device"].replace("{device}", json.dumps(device))
    return [python, str(_HERE.parent / "worker.py"), json.dumps(adapter)]


def _path(source: str) -> Path:
    if source.lower().endswith(".toml"):
        return Path(source)
    built_in = {path.stem: path for path in _HERE.glob("*.toml")}
    if source in built_in:
        return built_in[source]
    installed = importlib.metadata.entry_points(group=_ENTRY_POINTS)
    if source not in installed.names:
        names = ", ".join(sorted({*built_in, *installed.names} - {"operators"}))
        raise ParityError(f"no target is called {source!r}; give one of {names}, or an adapter's .toml file")
    try:
        return Path(installed[source].load())
    except Exception as error:
        raise ParityError(f"the entry point {source!r} gave no path: {error!r}") from None


def _read(path: Path, heirs: tuple[Path, ...] = ()) -> dict[str, Any]:
    """An adapter, laid over the one that it extends."""
    if path in heirs:
        raise ParityError(f"{path} extends itself")
    try:
        adapter = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ParityError(f"cannot read the adapter {path}: {error}") from None
    for key, value in adapter.items():
        is_table = key in ("dtypes", "ops")
        texts = value.values() if isinstance(value, dict) else [value]
        if isinstance(value, dict) != is_table or not all(isinstance(text, str) for text in texts):
            raise ParityError(f"{path}: `{key}` must be {'a table of strings' if is_table else 'a string'}")
    base = _read(_path(adapter.pop("extends")), (*heirs, path)) if "extends" in adapter else {}
    return base | adapter | {"ops": base.get("ops", {}) | adapter.get("ops", {})}
