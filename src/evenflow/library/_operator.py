"""An operator that a library defines in Python: its kernels, and the choice among them for a call."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from evenflow.autograd.function import Function
from evenflow.core.devices import current
from evenflow.core.dtypes import DType
from evenflow.core.namespaces import lacks
from evenflow.core.pytree import TreeSpec, tree_flatten, tree_leaves, tree_map, tree_unflatten
from evenflow.engine.autograd.grad_mode import MODE, call_in_mode
from evenflow.engine.dispatch.autocast import AUTOCAST, cast, casting_to
from evenflow.engine.tensor import Tensor

Kernel = Callable[..., Any]
DeviceTypes = str | Iterable[str] | None

# Kernels are kept under PyTorch's dispatch keys in lower case, which for a device is its type.
ANY_DEVICE = "compositeexplicitautograd"
DIFFERENTIABLE = "compositeimplicitautograd"  # autograd follows the ops inside this one

OPERATORS: dict[str, CustomOpDef] = {}


def operator_named(op: str | CustomOpDef) -> CustomOpDef:
    """The operator of a name such as "mine::scale" or "mine::scale.overload".

    It need not be defined: torchvision registers rules for the operators of an extension that cannot be loaded.
    """
    if not isinstance(op, str):
        return getattr(op, "default", op)  # `ops` gives all the overloads of a name as one object
    if not re.fullmatch(r"\w+::\w+(\.\w+)?", op):
        raise ValueError(f"got the operator {op!r}; a name looks like 'namespace::name'")
    if op.startswith("aten::"):
        raise NotImplementedError(f"got the operator {op!r}; the kernels of built-in ops cannot be replaced")
    name = op.removesuffix(".default")
    return OPERATORS.setdefault(name, CustomOpDef(name))


class CustomOpDef:
    """An operator that autograd sees as one step. Call it as a function."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._signature: inspect.Signature | None = None  # None until the operator is defined
        self._kernels: dict[str, Kernel] = {}
        self._backward: Kernel | None = None
        self._setup_context: Kernel | None = None

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._name})>"

    def register_kernel(self, device_types: DeviceTypes, fn: Kernel | None = None, /) -> Any:
        """Use `fn` on these types of device, or with None on all others. Without `fn`, this returns a decorator."""
        if fn is None:
            return lambda fn: self.register_kernel(device_types, fn)
        for key in [device_types or ANY_DEVICE] if isinstance(device_types, str | None) else device_types:
            self._kernels[ANY_DEVICE if key == "default" else key.lower()] = fn
        return fn

    def register_fake(self, fn: Kernel, /) -> Kernel:
        """Use `fn`, which returns empty tensors of the right shapes, on the meta device."""
        self._kernels["meta"] = fn
        return fn

    def register_autograd(self, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
        """Give the operator a derivative. The two functions are those of an `autograd.Function`."""
        self._backward, self._setup_context = backward, setup_context

    def register_autocast(self, device_type: str, cast_inputs: DType) -> None:
        """Under autocast, convert the floating tensors on this type of device to `cast_inputs`."""

        def kernel(*args: Any, **kwargs: Any) -> Any:
            return self(*tree_map(lambda leaf: cast(leaf, cast_inputs), args), **kwargs)

        self._kernels[f"autocast{device_type}"] = kernel

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._signature is None:
            raise NotImplementedError(lacks(f"torch.ops.{self._name.replace('::', '.')}"))
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise RuntimeError(f"{self._name}: {error}") from None
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        device = _device_type(tensors, bound.arguments.get("device"))
        if AUTOCAST.dtype and (kernel := self._kernels.get(f"autocast{device}")):
            with casting_to(None):
                return kernel(*args, **kwargs)
        is_recorded = MODE.enabled and any(tensor.requires_grad for tensor in tensors)
        if is_recorded and (kernel := self._kernels.get(f"autograd{device}") or self._kernels.get("autograd")):
            return kernel(*args, **kwargs)
        kernel = self._kernel_for(device)
        if kernel is self._kernels.get(DIFFERENTIABLE) and not self._backward:
            return kernel(*args, **kwargs)
        if not is_recorded:
            return call_in_mode(False, kernel, *args, **kwargs)
        return _Call(self, kernel, args, kwargs).recorded()

    def _takes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the arguments fit the schema, in their number and in which of them hold tensors."""
        assert self._signature is not None
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError:
            return False
        return all(
            ("Tensor" in str(self._signature.parameters[name].annotation)) == isinstance(leaf, Tensor)
            for name, value in given.items()
            for leaf in tree_leaves(value)
            if leaf is not None
        )

    def _kernel_for(self, device: str) -> Kernel:
        # The `numpy` device holds host memory, as `cpu` does.
        for key in (device, "cpu" if device == "numpy" else device, ANY_DEVICE, DIFFERENTIABLE):
            if key in self._kernels:
                return self._kernels[key]
        raise NotImplementedError(f"{self._name} has no kernel for the {device} device; add one with register_kernel")


def _device_type(tensors: list[Tensor], named: object) -> str:
    """The type of device that a call runs on. A tensor elsewhere outranks those on `cpu`."""
    types = [tensor.device.type for tensor in tensors] or [str(named or current()).partition(":")[0]]
    return next((each for each in types if each != "cpu"), "cpu")


class _Call:
    """One recorded call. Its arguments and results may hold lists of tensors, and a `Function` takes only flat ones."""

    results: TreeSpec

    def __init__(self, op: CustomOpDef, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op, self.kernel, self.kwargs = op, kernel, kwargs
        self.leaves, self.arguments = tree_flatten(args, _is_single)

    def recorded(self) -> Any:
        leaves, self.leaves = self.leaves, []  # the graph keeps this object, and must not keep the arguments
        outputs = _CustomOp.apply(*leaves, self)
        return tree_unflatten(outputs, self.results)


def _is_single(value: object) -> bool:
    """Whether a value has one gradient or none. A list of tensors has a list of them."""
    return not (isinstance(value, list | tuple) and any(not _is_single(x) or isinstance(x, Tensor) for x in value))


class _CustomOp(Function):
    @staticmethod
    def forward(ctx: Any, *leaves_and_call: Any) -> Any:
        *leaves, call = leaves_and_call
        args = tree_unflatten(leaves, call.arguments)
        output = call.kernel(*args, **call.kwargs)
        outputs, call.results = tree_flatten(output)
        ctx._call, ctx._needs = call, tree_unflatten(ctx.needs_input_grad[:-1], call.arguments)
        if setup := call.op._setup_context:
            keywords = {"keyword_only_inputs": call.kwargs} if call.kwargs else {}
            _with_nested_needs(ctx, lambda: setup(ctx=ctx, inputs=args, output=output, **keywords))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        call = ctx._call
        if call.op._backward is None:
            raise RuntimeError(f"{call.op._name} has no derivative; give it one with register_autograd")
        nested = tree_unflatten(grads, call.results)
        given = nested if isinstance(nested, tuple) else (nested,)
        found = _with_nested_needs(ctx, lambda: call.op._backward(ctx, *given))
        found, specs = found if isinstance(found, tuple) else (found,), call.arguments.children_specs
        if len(found) != len(specs):
            raise RuntimeError(
                f"{call.op._name}: got {len(found)} gradients for {len(specs)} inputs; return one for each"
            )
        flat: list[Any] = []
        for grad, spec in zip(found, specs, strict=True):
            flat += [grad] if spec.is_leaf() else [None] * spec.num_leaves if grad is None else grad
        return (*flat, None)


def _with_nested_needs(ctx: Any, function: Callable[[], Any]) -> Any:
    """Call a user's function, which expects `needs_input_grad` to be nested as the arguments are."""
    flat, ctx.needs_input_grad = ctx.needs_input_grad, ctx._needs
    try:
        return function()
    finally:
        ctx.needs_input_grad = flat
