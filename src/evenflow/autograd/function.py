"""Ops whose gradient the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from evenflow.autograd._context import BackwardCFunction as BackwardCFunction, FunctionCtx as FunctionCtx
from evenflow.core.containers import as_tuple
from evenflow.core.dtypes import DIFFERENTIABLE
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.namespaces import adopt as _adopt
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE, GradMode
from evenflow.engine.autograd.graph import (
    Leaf,
    Saved,
    edge_of,
    history,
    require_writable,
    rewrite_history,
    set_history,
)
from evenflow.engine.autograd.node import Grads, Node
from evenflow.engine.tensor import Tensor, allocate, view_of


class Function:
    """Subclass it with a static `forward` and `backward`, and call `apply`.

    `forward` takes a `FunctionCtx` first, unless the class defines `setup_context`.
    """

    _is_reentrant = False
    _backward_cls: type[BackwardCFunction] = BackwardCFunction

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._backward_cls = type(f"{cls.__name__}Backward", (BackwardCFunction,), {"_forward_cls": cls})

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """The result, or a tuple of them. Nothing in here is recorded."""
        raise NotImplementedError("a Function must define `forward`")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Fill in the context, for a `forward` that takes none."""
        raise NotImplementedError("this Function defines no `setup_context`")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Takes a gradient for each output, and returns one, or None, for each input."""
        raise NotImplementedError("a Function must define `backward` to be differentiated")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"an instance cannot be called; use {type(self).__name__}.apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record it as one op."""
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            args, kwargs = _by_position(cls.forward, takes_context, args, kwargs)
        ctx = cls._backward_cls()
        ctx.needs_input_grad = tuple(isinstance(each, Tensor) and each.requires_grad for each in args)
        node = _FunctionNode(cls, ctx, args) if MODE.enabled and any(ctx.needs_input_grad) else None
        with GradMode(False):
            answer = cls.forward(ctx, *args, **kwargs) if takes_context else cls.forward(*args, **kwargs)
            if not takes_context:
                cls.setup_context(ctx, args, answer)
        for tensor in ctx._dirty:
            tensor._write_counter()[0] += 1
        outputs = as_tuple(answer)
        results = [_unrecorded(each, ctx) for each in outputs] if node is None else node.finish(args, outputs)
        return getattr(answer, "_make", tuple)(results) if isinstance(answer, tuple) else results[0]


def _by_position(
    forward: Callable[..., Any], takes_context: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments by position, defaults included: the order of `backward`'s results. Keyword-only ones stay apart."""
    context = [None] if takes_context else []
    bound = inspect.signature(forward).bind(*context, *args, **kwargs)
    bound.apply_defaults()
    return bound.args[len(context) :], bound.kwargs


def _is_among(tensor: object, others: Iterable[object]) -> bool:
    return any(tensor is other for other in others)


def _unrecorded(output: Any, ctx: FunctionCtx) -> Any:
    is_tracked = isinstance(output, Tensor) and output.requires_grad
    return output.detach() if is_tracked and not _is_among(output, ctx._dirty) else output


def _original_leaf(saved: Tensor | None) -> Tensor | None:
    """The leaf itself, with its `grad` and attributes, in place of the alias that unpacking a saved leaf gives."""
    edge = None if saved is None else history(saved)
    return edge[0].variable if edge and isinstance(edge[0], Leaf) else saved


class _FunctionNode(Node):
    """The node of one `Function.apply`. It has an edge for each tensor argument, and a meta for each tensor output."""

    __slots__ = ("context",)  # it is left out of the `__dict__`, which the context holds
    context: FunctionCtx
    is_observed = is_custom = True

    def __init__(self, function: type[Function], ctx: FunctionCtx, args: Sequence[Any]) -> None:
        super().__init__(f"{function.__name__}Backward", [edge_of(each) for each in args if isinstance(each, Tensor)])
        self._function = function
        ctx._attach(self)
        self._inputs = [each._meta if isinstance(each, Tensor) else None for each in args]
        self.is_reentrant = function._is_reentrant
        self._saved: list[Saved | None] | None = []

    def public(self) -> Node:
        return cast("Node", self.context)

    def finish(self, args: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The outputs, with this node as their history."""
        ctx, tensors = self.context, [each for each in outputs if isinstance(each, Tensor)]
        if not all(_is_among(each, tensors) for each in ctx._dirty):
            raise RuntimeError(f"{self._function.__name__}: `forward` must return every tensor that it marks dirty")
        self.metas = [each._meta for each in tensors]
        self._is_tensor = [isinstance(each, Tensor) for each in outputs]
        results = [self._recorded(each, number, args) for number, each in enumerate(tensors)]
        # An output is saved by its index: saving it with its history would form a reference cycle with this node.
        numbers = {id(each): number for number, each in enumerate(results) if each.requires_grad}
        self._saved = [None if each is None else Saved(each, numbers.get(id(each))) for each in ctx._to_save]
        ctx._to_save = ctx._dirty = ctx._constant = ()
        remaining = iter(results)
        return [next(remaining) if isinstance(each, Tensor) else each for each in outputs]

    def _recorded(self, output: Tensor, number: int, args: Sequence[Any]) -> Tensor:
        ctx, name = self.context, self._function.__name__
        if output.dtype not in DIFFERENTIABLE or _is_among(output, ctx._constant):
            constant: Tensor = _unrecorded(output, ctx)
            return constant
        if _is_among(output, ctx._dirty):
            require_writable(name, output)
            rewrite_history(output, (self, number))
            return output
        if output._base is not None or output.requires_grad or _is_among(output, args):
            # An ordinary view gets a new history when its base is written to, which would drop the user's `backward`.
            output = view_of(output, output._meta, output._offset)
            output._restriction = f"was returned by {name}.apply"
        set_history(output, (self, number))
        return output

    def unpacked(self) -> tuple[Tensor | None, ...]:
        if (saved := self._saved) is None:
            raise RuntimeError(
                f"{self.label}: trying to backward through the graph a second time, after its saved tensors were "
                "freed; pass retain_graph=True the first time"
            )
        # Saved tensors keep their history in any grad mode: a `backward` may read `requires_grad`, or call `grad`.
        with GradMode(True):
            tensors = [None if each is None else each.unpack(self) for each in saved]
        return tuple(map(_original_leaf, tensors))

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        if self.context._materializes:
            grads = [
                allocate(packed_meta(meta.dtype, meta.shape, meta.device)).zero_() if grad is None else grad
                for grad, meta in zip(grads, self.metas, strict=True)
            ]
        remaining = iter(grads)
        answer = self._function.backward(self.context, *[next(remaining) if each else None for each in self._is_tensor])
        found, count = as_tuple(answer), len(self._inputs)
        if len(found) < count or any(extra is not None for extra in found[count:]):
            raise RuntimeError(f"{self.label}: got {len(found)} gradients for {count} inputs; return one for each")
        for position, meta in enumerate(self._inputs):
            if found[position] is not None:
                self._require_gradient(position, found[position], meta)
        return [grad for grad, meta in zip(found, self._inputs, strict=False) if meta]

    def _require_gradient(self, position: int, grad: object, meta: Meta | None) -> None:
        if meta is None:
            raise RuntimeError(f"{self.label}: input {position} is no tensor, so its gradient must be None")
        if not isinstance(grad, Tensor):
            raise RuntimeError(f"{self.label}: gradient {position} must be a tensor or None, not {type(grad).__name__}")
        sizes = zip(reversed(meta.shape), reversed(grad.shape), strict=False)
        fits = grad.ndim >= len(meta.shape) and all(own in (1, given) for own, given in sizes)
        if self.context.needs_input_grad[position] and not fits:
            raise RuntimeError(
                f"{self.label}: gradient {position} has shape {list(grad.shape)}, not {list(meta.shape)}"
            )

    def release(self) -> None:
        if self._saved:
            self._saved = None


def _refuse_second_derivative(grad: Tensor) -> Tensor:
    raise RuntimeError("a `backward` that is marked @once_differentiable cannot be differentiated")


@differentiable(gradient=_refuse_second_derivative)
def _error(gradient: Tensor) -> Tensor:
    return gradient


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that autograd cannot follow. Differentiating it raises, rather than giving a wrong answer."""

    @functools.wraps(backward)
    def call(ctx: FunctionCtx, *grads: Any) -> Any:
        with GradMode(False):
            answer = backward(ctx, *grads)
        if not MODE.enabled or not any(isinstance(grad, Tensor) and grad.requires_grad for grad in grads):
            return answer
        return tuple(None if each is None else _error(each.detach().requires_grad_()) for each in as_tuple(answer))

    return call


_adopt(FunctionCtx, __name__, "FunctionCtx")
_adopt(BackwardCFunction, __name__, "BackwardCFunction")
