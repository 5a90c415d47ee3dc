"""The base of all optimizers: parameter groups, state, and the `state_dict` format that PyTorch reads and writes."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from evenflow.engine.handles import RemovableHandle
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules._global_hooks import Hook, Hooks, add_hook
from evenflow.nn.modules.module import clear_grads

Group = dict[str, Any]
ParamsT = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
StateDict = dict[str, Any]

required: Any = object()  # a default that each group must replace

_HOOK_TABLES = [
    f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
]
_global_optimizer_pre_hooks: Hooks = OrderedDict()
_global_optimizer_post_hooks: Hooks = OrderedDict()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_pre_hook`, for every optimizer."""
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_post_hook`, for every optimizer."""
    return add_hook(_global_optimizer_post_hooks, hook)


def all_params(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _require_new_leaves(optimizer: Optimizer, params: list[Any]) -> None:
    for param in params:
        if not isinstance(param, Tensor):
            raise TypeError(f"add_param_group: got {type(param).__name__}; only tensors can be optimized")
        if not (param.is_leaf or param.retains_grad or optimizer.defaults.get("differentiable")):
            raise ValueError("add_param_group: got a tensor with a history; only leaves can be optimized")
    if len(set(params)) < len(params):
        warnings.warn("add_param_group: a parameter is listed twice, and will be stepped twice", stacklevel=4)
    if not set(params).isdisjoint(all_params(optimizer)):
        raise ValueError("add_param_group: a parameter is in more than one group")


def _prepare_hooks(optimizer: Optimizer) -> None:
    vars(optimizer).update({name: OrderedDict() for name in _HOOK_TABLES if name not in vars(optimizer)})
    optimizer._patch_step_function()


def _passed_through(hooks: Hooks, optimizer: Optimizer, state_dict: StateDict) -> StateDict:
    for hook in list(hooks.values()):
        state_dict = state_dict if (answer := hook(optimizer, state_dict)) is None else answer
    return state_dict


class Optimizer:
    """Holds groups of parameters with their settings. A subclass defines `step`."""

    _optimizer_step_pre_hooks: Hooks
    _optimizer_step_post_hooks: Hooks
    _optimizer_state_dict_pre_hooks: Hooks
    _optimizer_state_dict_post_hooks: Hooks
    _optimizer_load_state_dict_pre_hooks: Hooks
    _optimizer_load_state_dict_post_hooks: Hooks

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: got one tensor; `params` takes an iterable of tensors or of groups")
        self.defaults = defaults
        _prepare_hooks(self)
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        entries: list[Any] = list(params)
        if not entries:
            raise ValueError(f"{name}: got an empty parameter list")
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters. Settings that the group lacks come from the constructor."""
        if not isinstance(param_group, dict):
            raise TypeError(f"add_param_group: got {type(param_group).__name__}; a group is a dict")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("add_param_group: a set's order changes between runs; pass the parameters as a list")
        entries = [given] if isinstance(given, Tensor) else list(given)
        names = [entry[0] for entry in entries if isinstance(entry, tuple)]
        params = param_group["params"] = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
        if names:
            param_group["param_names"] = names
        is_unlike_others = any(
            ("param_names" in other) != ("param_names" in param_group) for other in self.param_groups
        )
        if 0 < len(names) < len(params) or is_unlike_others:
            raise ValueError("add_param_group: either all parameters have names, or none has")
        _require_new_leaves(self, params)
        for key, default in self.defaults.items():
            if param_group.setdefault(key, default) is required:
                raise ValueError(f"add_param_group: the group must set {key!r}")
        self.param_groups.append(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. A `closure` recomputes them first, and its loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} defines no step method")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or fill them with zeros."""
        clear_grads(all_params(self), set_to_none)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return other `(args, kwargs)`."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`. It may return another."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before `load_state_dict`, on a shallow copy. It may return another."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after `load_state_dict`."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """A `step` method with the hooks around it. The `args` that they see begin with the optimizer."""

        @functools.wraps(func)
        def step(*args: Any, **kwargs: Any) -> Any:
            optimizer = args[0]
            if getattr(type(optimizer).step, "hooked", step) not in (step, True):
                return func(*args, **kwargs)  # called from a subclass's `step`, which has run the hooks
            tables = vars(optimizer)  # a wrapper of an optimizer may have skipped the constructor
            for hook in (*_global_optimizer_pre_hooks.values(), *tables.get("_optimizer_step_pre_hooks", {}).values()):
                args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
            loss = func(*args, **kwargs)
            for hook in (
                *tables.get("_optimizer_step_post_hooks", {}).values(),
                *_global_optimizer_post_hooks.values(),
            ):
                hook(optimizer, args, kwargs)
            return loss

        vars(step)["hooked"] = step
        return step

    def _patch_step_function(self) -> None:
        if not getattr(type(self).step, "hooked", None):
            type(self).step = self.profile_hook_step(type(self).step)  # type: ignore[method-assign]

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its index. It shares the state's tensors."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        numbers: dict[Any, int] = {param: number for number, param in enumerate(all_params(self))}
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers.get(key, key): value for key, value in self.state.items()}
        return _passed_through(self._optimizer_state_dict_post_hooks, self, {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the settings and state of a `state_dict`. Tensors are shared if they fit their parameters."""
        state_dict = _passed_through(self._optimizer_load_state_dict_pre_hooks, self, dict(state_dict))
        saved = copy.deepcopy(state_dict["param_groups"])
        theirs, ours = ([len(group["params"]) for group in groups] for groups in (saved, self.param_groups))
        if theirs != ours:
            raise ValueError(f"load_state_dict: the state has groups of {theirs} parameters, and the optimizer {ours}")
        params = dict(zip((key for group in saved for key in group["params"]), all_params(self), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _cast_state(value, params[key]) if key in params else value
        for new, old in zip(saved, self.param_groups, strict=True):
            new["params"] = old["params"]
            if "param_names" in old:
                new.setdefault("param_names", old["param_names"])
        self.__setstate__({"state": state, "param_groups": saved})
        for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("defaults", "state", "param_groups")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _prepare_hooks(self)

    def __repr__(self) -> str:
        groups = [
            f"Parameter Group {number}"
            + "".join(f"\n    {key}: {group[key]}" for key in sorted(group.keys() - {"params"}))
            for number, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} (\n" + "\n\n".join(groups) + "\n)"


def _cast_state(value: Any, param: Tensor) -> Any:
    """Loaded state, converted to its parameter's device and dtype. The step count is left as it is."""
    if isinstance(value, Tensor):
        return value.to(param.device, param.dtype if param.dtype.is_floating_point else None)
    if isinstance(value, dict):
        return {key: each if key == "step" else _cast_state(each, param) for key, each in value.items()}
    return type(value)(_cast_state(each, param) for each in value) if isinstance(value, list | tuple) else value
