"""Modules as pure functions of their parameters and buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import evenflow
from evenflow.core.containers import as_tuple
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.batchnorm import _BatchNorm
from evenflow.nn.modules.module import Module

State = Mapping[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """The result of calling `module` with other tensors in place of its own, given by their dotted names.

    With `tie_weights`, a tensor that the module holds under several names is replaced under all of them. With `strict`,
    the names must be exactly those of its parameters and buffers.
    """
    parts = as_tuple(parameter_and_buffer_dicts, Mapping)
    given = {name: tensor for part in parts for name, tensor in part.items()}
    if len(given) < sum(map(len, parts)):
        raise ValueError("functional_call: a name appears in more than one of the dicts")
    own = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    replacements = _with_ties(given, own) if tie_weights else given
    if strict and replacements.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - replacements), sorted(replacements.keys() - own)
        raise RuntimeError(f"functional_call: the names {missing} are missing, and {unexpected} are unexpected")
    swapped: list[tuple[str, dict[str, Any], str, Any]] = []
    try:
        for name, tensor in replacements.items():
            table, key = _table_holding(module, name)
            swapped.append((name, table, key, table.get(key, _ABSENT)))
            table[key] = tensor
        return module(*as_tuple(() if args is None else args), **(kwargs or {}))
    finally:
        for name, table, key, original in reversed(swapped):
            # The module may have assigned a new value, as to a counter, and the caller's dict receives it.
            if isinstance(parameter_and_buffer_dicts, dict) and name in given:
                parameter_and_buffer_dicts[name] = table[key]
            if original is _ABSENT:
                del table[key]
            else:
                table[key] = original


_ABSENT = object()


def _with_ties(given: State, own: State) -> State:
    chosen: dict[int, Tensor] = {}
    for name in given.keys() & own:
        if chosen.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(f"functional_call: `{name}` is tied to a name with another value; pass tie_weights=False")
    return {name: chosen[id(tensor)] for name, tensor in own.items() if id(tensor) in chosen} | dict(given)


def _table_holding(root: Module, name: str) -> tuple[dict[str, Any], str]:
    path, _, key = name.rpartition(".")
    owner = root.get_submodule(path)
    tables: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    return next((table for table in tables if key in table), vars(owner)), key


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of an ensemble, each stacked along a new first dimension for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: it takes one or more modules of one class, all training or all not")
    return _stacked([dict(model.named_parameters()) for model in models]), _stacked(
        [dict(model.named_buffers()) for model in models]
    )


def _stacked(states: Sequence[State]) -> dict[str, Tensor]:
    stacked = {}
    for name in states[0]:
        tensors = [state[name] for state in states]
        if len({each.requires_grad for each in tensors}) > 1:
            raise RuntimeError(f"stack_module_state: `{name}` requires grad in some modules and not in others")
        stacked[name] = evenflow.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)
    return stacked


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Make each batch norm in `root` use the batch's own statistics, as `vmap` cannot update running ones."""
    for module in root.modules():
        if isinstance(module, _BatchNorm):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
