"""Operators that a program defines in Python, with their own kernels and derivatives. `ops` finds them by name."""

import inspect as _inspect
from collections.abc import Iterable as _Iterable
from typing import Any as _Any

from evenflow.core.dtypes import DType as _DType
from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.library._operator import (
    DIFFERENTIABLE as _DIFFERENTIABLE,
    CustomOpDef as CustomOpDef,
    DeviceTypes as _DeviceTypes,
    Kernel as _Kernel,
    operator_named as _operator_named,
)
from evenflow.library._schema import parse_schema as _parse_schema


def custom_op(
    name: str,
    fn: _Kernel | None = None,
    /,
    *,
    mutates_args: str | _Iterable[str],
    device_types: _DeviceTypes = None,
    schema: str | None = None,
    tags: object = None,
) -> _Any:
    """The function as the operator "namespace::name", whose inside autograd does not see. Without `fn`, a decorator.

    `mutates_args` and `tags` inform a compiler. Here a write is noticed when it happens.
    """
    if fn is None:
        return lambda fn: custom_op(name, fn, mutates_args=mutates_args, device_types=device_types, schema=schema)
    op = _operator_named(name)
    CustomOpDef.__init__(op, op._name)  # a second definition replaces the first, as when a notebook's cell is rerun
    op._signature = _parse_schema(schema)[1] if schema else _inspect.signature(fn)
    op.register_kernel(device_types, fn)
    return op


def define(qualname: str, schema: str, *, lib: object = None, tags: object = ()) -> None:
    """Define an operator by its schema, such as "(Tensor x, float by=2.0) -> Tensor". `impl` gives it kernels."""
    op = _operator_named(qualname)
    if op._signature is not None:
        raise RuntimeError(f"define: the operator {qualname} is already defined")
    op._signature = _parse_schema(schema)[1]


def register_kernel(
    op: str | CustomOpDef, device_types: _DeviceTypes, func: _Kernel | None = None, /, *, lib: object = None
) -> _Any:
    """`CustomOpDef.register_kernel`, for an operator or its name."""
    return _operator_named(op).register_kernel(device_types, func)


def impl(qualname: _Any, types: _Any, func: _Any = None, *, lib: object = None) -> _Any:
    """`register_kernel`, which takes dispatch keys too. The older `impl(library, name, key)` returns a decorator."""
    if isinstance(qualname, Library):

        def register(kernel: _Kernel) -> _Kernel:
            qualname.impl(types, kernel, func or "")
            return kernel

        return register
    return register_kernel(qualname, types, func)


def register_fake(op: str | CustomOpDef, func: _Kernel | None = None, /, **options: object) -> _Any:
    """`CustomOpDef.register_fake`, for an operator or its name. Without `func`, this returns a decorator."""
    return register_kernel(op, "meta", func)


impl_abstract = register_fake


def register_autograd(
    op: str | CustomOpDef, backward: _Kernel, /, *, setup_context: _Kernel | None = None, lib: object = None
) -> None:
    """`CustomOpDef.register_autograd`, for an operator or its name."""
    _operator_named(op).register_autograd(backward, setup_context=setup_context)


def register_autocast(op: str | CustomOpDef, device_type: str, cast_inputs: _DType, /, *, lib: object = None) -> None:
    """`CustomOpDef.register_autocast`, for an operator or its name."""
    _operator_named(op).register_autocast(device_type, cast_inputs)


class Library:
    """The operators of one namespace. What it registers stays for the life of the process."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"Library: got the kind {kind!r}; it takes 'DEF', 'FRAGMENT' or 'IMPL'")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def _qualified(self, name: str) -> str:
        return name if "::" in name else f"{self.ns}::{name}"

    def define(self, schema: str, alias_analysis: str = "", *, tags: object = ()) -> str:
        """Define an operator by a schema that begins with its name, and return that name."""
        name = _parse_schema(schema)[0]
        define(self._qualified(name), schema)
        return name

    def impl(
        self, op_name: str | CustomOpDef, fn: _Kernel, dispatch_key: str = "", *, allow_override: bool = True
    ) -> None:
        """Give an operator a kernel for a dispatch key, such as "CPU". With no key, autograd sees inside the kernel."""
        op = self._qualified(op_name) if isinstance(op_name, str) else op_name
        register_kernel(op, dispatch_key or self.dispatch_key or _DIFFERENTIABLE, fn)


_serve_lazily(__name__)
_adopt_exports(__name__)
