"""`trace` and `trace_module`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evenflow import nn
from evenflow.core.pytree import tree_leaves
from evenflow.engine.tensor import Tensor
from evenflow.jit._function import ScriptFunction, TracerWarning
from evenflow.jit._module import ScriptModule, TopLevelTracedModule, method_of, structural_copy


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Sequence[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_kwarg_inputs: dict[str, Any] | None = None,
) -> Any:
    """A function or module that replays the kernels which `func` launches, fused, without running its Python.

    Inputs of other shapes or dtypes are traced again. Each of `check_inputs` is compared with `func`'s own result.
    """
    if isinstance(func, ScriptModule | ScriptFunction):
        warnings.warn("trace: this is a trace already, so it is returned as it is", stacklevel=2)
        return func
    is_keywords = example_inputs is None
    if is_keywords and not isinstance(example_kwarg_inputs, dict):
        raise RuntimeError("trace: give `example_inputs`, or a dict as `example_kwarg_inputs`")
    example, checks = example_kwarg_inputs if is_keywords else example_inputs, check_inputs if check_trace else None
    module = getattr(func, "__self__", func)
    if isinstance(module, nn.Module):
        if func is not module and func.__name__ != "forward":
            raise AttributeError(f"trace: got the method `{func.__name__}`; use trace_module for any but `forward`")
        by_name = [{"forward": each} for each in checks or ()]
        return trace_module(
            module,
            {"forward": example},
            None,
            True,
            by_name,
            check_tolerance,
            strict,
            example_inputs_is_kwarg=is_keywords,
        )
    traced = ScriptFunction(func)
    traced._learn(_as_call(example, is_keywords), strict)
    for each in checks or ():
        _compare(traced, _as_call(each, is_keywords), check_tolerance)
    return traced


def trace_module(
    mod: nn.Module,
    inputs: Mapping[str, Any],
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Sequence[Mapping[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_inputs_is_kwarg: bool = False,
) -> TopLevelTracedModule:
    """`trace` for several methods of a module. `inputs` has an example under each method's name."""
    if not isinstance(mod, nn.Module) or not isinstance(inputs, Mapping):
        raise AttributeError("trace_module: it takes a module, and a dict with an example for each method")
    traced = TopLevelTracedModule(own := structural_copy(mod, lambda parameter: parameter, {}))
    for name, example in inputs.items():
        traced._methods[name] = ScriptFunction(method_of(own, name), own)
        traced._methods[name]._learn(_as_call(example, example_inputs_is_kwarg), strict)
    for examples in check_inputs or () if check_trace else ():
        for name, example in examples.items():
            _compare(traced._methods[name], _as_call(example, example_inputs_is_kwarg), check_tolerance)
    return traced


def _as_call(example: Any, is_keywords: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if is_keywords:
        return (), example
    return (example,) if isinstance(example, Tensor | dict) else tuple(example), {}


def _compare(traced: ScriptFunction, call: tuple[tuple[Any, ...], dict[str, Any]], tolerance: float) -> None:
    ours, theirs = (tree_leaves(each(*call[0], **call[1])) for each in (traced, traced._function))
    if len(ours) != len(theirs) or not all(
        a.shape == b.shape and a.dtype is b.dtype and a.allclose(b, tolerance, tolerance, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    ):
        warnings.warn(
            "trace: on one of `check_inputs`, the trace differs from the function", TracerWarning, stacklevel=3
        )
