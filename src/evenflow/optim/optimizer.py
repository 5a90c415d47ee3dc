"""The base of all optimizers: parameter groups, state, and the `state_dict` format that PyTorch reads and writes."""

from __future__ import annotations

import copy
import types
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from evenflow.engine.handles import RemovableHandle
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.module import clear_grads

Group = dict[str, Any]
ParamsT = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
Hook = Callable[..., Any]

required: Any = object()  # a default that each group must replace


class Optimizer:
    """Holds groups of parameters with their settings. A subclass defines `step`."""

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: got one tensor; `params` takes an iterable of tensors or of groups")
        self.defaults = defaults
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
        self._require_new_leaves(params)
        for key, default in self.defaults.items():
            if param_group.setdefault(key, default) is required:
                raise ValueError(f"add_param_group: the group must set {key!r}")
        self.param_groups.append(param_group)

    def _require_new_leaves(self, params: list[Any]) -> None:
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"add_param_group: got {type(param).__name__}; only tensors can be optimized")
            if not param.is_leaf:
                raise ValueError("add_param_group: got a tensor with a history; only leaves can be optimized")
        if len(set(params)) < len(params):
            warnings.warn("add_param_group: a parameter is listed twice, and will be stepped twice", stacklevel=4)
        if not set(params).isdisjoint(self._all_params()):
            raise ValueError("add_param_group: a parameter is in more than one group")

    def _all_params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. A `closure` recomputes them first, and its loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} defines no step method")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or fill them with zeros."""
        clear_grads(self._all_params(), set_to_none)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return other `(args, kwargs)`."""
        return RemovableHandle(self._hooks_of_step().before, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return RemovableHandle(self._hooks_of_step().after, hook)

    def _hooks_of_step(self) -> _HookedStep:
        # The wrapper is set on the instance, so it surrounds whichever `step` a subclass or a trainer has put there.
        attributes = vars(self)
        if "_hooked_step" not in attributes:
            self._hooked_step = _HookedStep(self.step)
            attributes["step"] = types.MethodType(self._hooked_step, self)
        return self._hooked_step

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its index. It shares the state's tensors."""
        numbers: dict[Any, int] = {}
        for number, param in enumerate(self._all_params()):
            numbers.setdefault(param, number)
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]
        return {"state": {numbers.get(key, key): value for key, value in self.state.items()}, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the settings and state of a `state_dict`. Its tensors take their parameters' device and dtype."""
        saved = copy.deepcopy(state_dict["param_groups"])
        theirs, ours = ([len(group["params"]) for group in groups] for groups in (saved, self.param_groups))
        if theirs != ours:
            raise ValueError(f"load_state_dict: the state has groups of {theirs} parameters, and the optimizer {ours}")
        params = dict(zip((key for group in saved for key in group["params"]), self._all_params(), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _cast_state(value, params[key]) if key in params else value
        for new, old in zip(saved, self.param_groups, strict=True):
            new["params"] = old["params"]
            if "param_names" in old:
                new.setdefault("param_names", old["param_names"])
        self.__setstate__({"state": state, "param_groups": saved})

    def __getstate__(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("defaults", "state", "param_groups")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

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


class _HookedStep:
    """`step` with hooks around it. The `args` that they see begin with the optimizer."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self._step = step
        self.before: dict[int, Hook] = {}
        self.after: dict[int, Hook] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        optimizer = args[0]
        for hook in list(self.before.values()):
            args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
        loss = self._step(*args[1:], **kwargs)
        for hook in list(self.after.values()):
            hook(optimizer, args, kwargs)
        return loss
