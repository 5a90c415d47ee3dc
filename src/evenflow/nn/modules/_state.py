"""The part of `Module` that writes and reads a `state_dict`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.handles import RemovableHandle
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules._tree import Tree
from evenflow.nn.parameter import Parameter, is_lazy

State = dict[str, Any]
Hook = Callable[..., Any]

_EXTRA = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class _WrappedHook:
    """A hook that is given `module` first, if there is one."""

    __module__ = "evenflow.nn.modules.module"  # where PyTorch has it, which pickles name
    module: object = None

    def __init__(self, hook: Hook, module: object = None) -> None:
        self.hook, self.with_module, self.module = hook, module is not None, module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.hook(self.module, *args, **kwargs) if self.with_module else self.hook(*args, **kwargs)


class Stateful(Tree):
    # The version of the state's layout. A checkpoint records it, so that a module can convert an older one.
    _version = 1

    _state_dict_pre_hooks: dict[int, Hook]
    _state_dict_hooks: dict[int, Hook]
    _load_state_dict_pre_hooks: dict[int, Hook]
    _load_state_dict_post_hooks: dict[int, Hook]

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any object in the `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def set_extra_state(self, state: Any) -> None:
        """Restore the object that `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def __overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Stateful, method)

    def __persistent_tensors(self) -> dict[str, Tensor]:
        buffers = [entry for entry in self._buffers.items() if entry[0] not in self._non_persistent_buffers_set]
        return {name: tensor for name, tensor in (*self._parameters.items(), *buffers) if tensor is not None}

    def state_dict(self, destination: State | None = None, prefix: str = "", keep_vars: bool = False) -> State:
        """The parameters and persistent buffers by path. They share its memory, detached unless `keep_vars`."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix.removesuffix(".")] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            replacement: State | None = hook(self, destination, prefix, metadata)
            destination = destination if replacement is None else replacement
        return destination

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self.__persistent_tensors().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self.__overrides("get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy a `state_dict` in, or with `assign` adopt its tensors. With `strict`, the keys must be the module's."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: got {type(state_dict).__name__}; it takes a mapping of paths to tensors")
        keys, errors = _IncompatibleKeys([], []), list[str]()
        recorded = getattr(state_dict, "_metadata", None) or {}

        def load(module: Stateful, state: State, prefix: str) -> None:
            metadata = recorded.get(prefix[:-1], {}) | ({"assign_to_params_buffers": True} if assign else {})
            module._load_from_state_dict(state, prefix, metadata, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    below = f"{prefix}{name}."
                    load(child, {key: value for key, value in state.items() if key.startswith(below)}, below)
            for hook in module._load_state_dict_post_hooks.values():
                hook(module, keys)

        load(self, OrderedDict(state_dict), "")
        faults = {"Missing": keys.missing_keys, "Unexpected": keys.unexpected_keys} if strict else {}
        problems = [f"{category} key(s): {', '.join(map(repr, names))}" for category, names in faults.items() if names]
        if problems or errors:
            heading = f"load_state_dict: the state does not fit {type(self).__name__}"
            raise RuntimeError("\n  ".join([heading, *problems, *errors]))
        return keys

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: State,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and add what is wrong to the lists. Subclasses convert old layouts here."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        names = [*self.__persistent_tensors(), *([_EXTRA] if self.__overrides("set_extra_state") else [])]
        found = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        for name in filter(found.__contains__, names):
            if name == _EXTRA:
                self.set_extra_state(found[name])
            elif problem := self.__load_tensor(name, found[name], "assign_to_params_buffers" in local_metadata):
                error_msgs.append(f"{problem[0]} for {prefix}{name}: {problem[1]}")
        if strict:
            missing_keys += [prefix + name for name in names if name not in found]
            for path in found:
                head, dot, _ = path.partition(".")
                if head not in (self._modules if dot else names):
                    unexpected_keys.append(prefix + path)

    @no_grad()
    def __load_tensor(self, name: str, value: object, assign: bool) -> tuple[str, str] | None:
        """Load one tensor. Returns None, or the category of the failure and its details."""
        target = self.__persistent_tensors()[name]
        if not isinstance(value, Tensor):
            return "no tensor", f"the checkpoint has {type(value).__name__}"
        if is_lazy(target):  # the checkpoint's is lazy too, or a hook would have given this one its shape
            return None
        if not target.ndim and value.shape == (1,):
            value = value.view(())  # early checkpoints had no 0-dim tensors
        if value.shape != target.shape:
            return "size mismatch", f"the checkpoint has shape {list(value.shape)}, and the model {list(target.shape)}"
        if not assign:
            target.copy_(value)
        elif isinstance(target, Parameter):
            adopted = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
            setattr(self, name, adopted.requires_grad_(target.requires_grad))
        else:
            setattr(self, name, value)
        return None

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the module writes its state."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after the module has written its state."""
        return RemovableHandle(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` with the module and the arguments of `_load_from_state_dict`, before the module loads."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return RemovableHandle(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after the module has loaded. It may edit the two lists."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)
