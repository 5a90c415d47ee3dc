"""`Module`: its modes, conversions and repr. Its members, state and calls are in `_tree`, `_state` and `_calling`."""

from __future__ import annotations

import importlib
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Self

from evenflow.core import dtypes
from evenflow.core.devices import Device, DeviceLike
from evenflow.core.dtypes import DType
from evenflow.core.strides import MemoryFormat
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules import _tree
from evenflow.nn.modules._calling import (
    HOOK_TABLES,
    Calling,
    _forward_unimplemented as _forward_unimplemented,
    upgrade_hook_tables,
)
from evenflow.nn.modules._global_hooks import (
    _global_backward_hooks as _global_backward_hooks,
    _global_backward_pre_hooks as _global_backward_pre_hooks,
    _global_buffer_registration_hooks as _global_buffer_registration_hooks,
    _global_forward_hooks as _global_forward_hooks,
    _global_forward_hooks_always_called as _global_forward_hooks_always_called,
    _global_forward_hooks_with_kwargs as _global_forward_hooks_with_kwargs,
    _global_forward_pre_hooks as _global_forward_pre_hooks,
    _global_module_registration_hooks as _global_module_registration_hooks,
    _global_parameter_registration_hooks as _global_parameter_registration_hooks,
    _has_any_global_hook as _has_any_global_hook,
    register_module_buffer_registration_hook as register_module_buffer_registration_hook,
    register_module_forward_hook as register_module_forward_hook,
    register_module_forward_pre_hook as register_module_forward_pre_hook,
    register_module_full_backward_hook as register_module_full_backward_hook,
    register_module_full_backward_pre_hook as register_module_full_backward_pre_hook,
    register_module_module_registration_hook as register_module_module_registration_hook,
    register_module_parameter_registration_hook as register_module_parameter_registration_hook,
)
from evenflow.nn.modules._state import (
    _EXTRA,
    Stateful,
    _IncompatibleKeys as _IncompatibleKeys,
    _WrappedHook as _WrappedHook,
)
from evenflow.nn.parameter import is_lazy
from evenflow.operators.creation.factories import empty_like
from evenflow.runtime import backend_of

_EXTRA_STATE_KEY_SUFFIX = _EXTRA  # transformers reads this, and Lightning imports `_IncompatibleKeys`


def clear_grads(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter._grad = None
        elif parameter._grad is not None:
            if parameter._grad.requires_grad:
                parameter._grad = parameter._grad.detach()
            parameter._grad.zero_()


def _empty_tables() -> dict[str, Any]:
    members: dict[str, Any] = {"_parameters": {}, "_buffers": {}, "_modules": {}, "_non_persistent_buffers_set": set()}
    return {"training": True, "_is_full_backward_hook": None, **members}


def _replace_data(parameter: Tensor, converted: Tensor) -> None:
    """The old weight's memory goes back to the system, as a converted model will not ask for those sizes again."""
    if converted._buffer is not parameter._buffer:
        backend_of(parameter.device).retire(parameter._buffer)
    parameter.data = converted


def _with_float_dtype(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.to(dtype) if tensor.dtype.is_floating_point else tensor


def _addindent(s_: str, numSpaces: int) -> str:
    """The text with every line but the first indented. Libraries import this for their own `__repr__`."""
    return s_.replace("\n", "\n" + " " * numSpaces)


def described(module: Module, children: list[str]) -> str:
    """A module's `repr`, with these lines for its children."""
    name, settings = module._get_name(), module.extra_repr()
    if not children and "\n" not in settings:
        return f"{name}({settings})"
    body = "\n".join([settings, *children] if settings else children)
    return f"{name}(\n{textwrap.indent(body, '  ', lambda line: True)}\n)"


class Module(Calling, Stateful):
    """The base of every layer and model. Assign parameters and submodules as attributes, and define `forward`."""

    training: bool
    call_super_init = False  # whether the constructor goes on to the base classes that follow `Module`
    dump_patches = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}: got arguments; Module's constructor takes none")
        vars(self).update(_empty_tables(), **{name: OrderedDict() for name in HOOK_TABLES})
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_empty_tables() | vars(self) | state)
        upgrade_hook_tables(self)

    def train(self, mode: bool = True) -> Self:
        """Set this module and all below it to training or evaluation mode, which dropout and batch norm follow."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: got {mode!r}; the mode is True or False")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or fill them with zeros."""
        clear_grads(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters stay the same objects, so ties and optimizers survive."""
        if recurse:
            for child in self.children():
                child._apply(fn)
        with no_grad():
            for parameter in self._parameters.values():
                if parameter is not None:
                    _replace_data(parameter, fn(parameter))
                    if parameter.grad is not None:
                        parameter.grad.data = fn(parameter.grad)
        for name, buffer in self._buffers.items():
            if buffer is not None and is_lazy(buffer):  # it must stay lazy
                buffer.data = fn(buffer)
            elif buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        *targets: Tensor | DType | DeviceLike | bool | None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Convert in place: all tensors to a device, floating ones to a dtype, 4-D and 5-D ones to a memory format."""
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, DType | type):
                dtype = target
            elif target is not None and not isinstance(target, bool):
                device = target
        device = None if device is None else Device(device)
        dtype = None if dtype is None else dtypes.dtype_from("to", dtype)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"to: got {dtype.name}; a module converts to floating and complex dtypes only")

        def converted(tensor: Tensor) -> Tensor:
            layout = memory_format if memory_format and tensor.ndim in (4, 5) else MemoryFormat.preserve_format
            is_inexact = tensor.dtype.is_floating_point or tensor.dtype.is_complex
            return tensor.to(device, dtype if is_inexact else None, memory_format=layout)

        return self._apply(converted)

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Move to a device without copying the elements."""
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse)

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: int | DeviceLike | None = None) -> Self:
        """Move to a CUDA device."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def half(self) -> Self:
        """`to(float16)`."""
        return self._apply(_with_float_dtype(dtypes.float16))

    def bfloat16(self) -> Self:
        """`to(bfloat16)`."""
        return self._apply(_with_float_dtype(dtypes.bfloat16))

    def float(self) -> Self:
        """`to(float32)`."""
        return self._apply(_with_float_dtype(dtypes.float32))

    def double(self) -> Self:
        """`to(float64)`."""
        return self._apply(_with_float_dtype(dtypes.float64))

    def type(self, dst_type: DType | str) -> Self:
        """Convert every tensor, integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def share_memory(self) -> Self:
        """Move every tensor to memory that worker processes share."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile `forward` in place. The arguments are those of `evenflow.compile`."""
        self.forward = importlib.import_module("evenflow").compile(self.forward, *args, **kwargs)

    def extra_repr(self) -> str:
        """Override this to show settings in the module's `repr`."""
        return ""

    def _get_name(self) -> str:
        return self.__class__.__name__

    def __repr__(self) -> str:
        return described(self, [f"({name}): {child!r}" for name, child in self._modules.items()])


# A base's annotations name the class, and `get_type_hints` looks for it in that base's module.
vars(_tree)["Module"] = Module
