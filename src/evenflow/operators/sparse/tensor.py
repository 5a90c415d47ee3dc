"""A sparse tensor is two dense ones: coordinates, and the entries at them. Its history is that of its entries.

So each op on it is a rule made of dense ops, and needs no derivative of its own.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeGuard, TypeVar

from evenflow.core.dtypes import bool_
from evenflow.core.meta import meta_of
from evenflow.core.strides import Layout, contiguous
from evenflow.engine.autograd.graph import Node
from evenflow.engine.dispatch.interception import stay_on
from evenflow.engine.dispatch.overrides import no_override
from evenflow.engine.dispatch.publishing import published
from evenflow.engine.dispatch.registry import FUNCTION
from evenflow.engine.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_RULES: dict[str, Callable[..., Any]] = {}
# These ops read only a tensor's shape, dtype and device, or are written for sparse tensors.
_SERVED_AS_THEY_ARE = """size dim ndimension numel nelement __len__ element_size itemsize is_floating_point is_complex
    is_signed is_same_size is_cpu is_cuda is_mps is_xpu is_meta is_sparse is_sparse_csr get_device
    to_sparse coalesce is_coalesced indices values _indices _values _nnz sparse_dim dense_dim sparse_mask"""
_PASSED_ON = frozenset(_SERVED_AS_THEY_ARE.split())


def rule(*names: str) -> Callable[[F], F]:
    """Serve the ops of these names when an argument is sparse. A rule returns NotImplemented for a case it lacks."""

    def register(function: F) -> F:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def unsupported(op: str) -> NotImplementedError:
    return NotImplementedError(f"{op}: this use of a sparse tensor is not supported; call to_dense() or values() first")


def _no_memory(tensor: SparseTensor, *value: object) -> NoReturn:
    raise NotImplementedError("this needs the memory of a dense tensor, and got a sparse one; call to_dense() first")


class SparseTensor(Tensor):
    """`_entries[n]` lies at `_coordinates[:, n]`, and entries at one place add up. All other elements are 0.

    It is coalesced if its coordinates are sorted and distinct. Code that goes around the rules finds no buffer.
    """

    _coordinates: Tensor
    _entries: Tensor
    _coalesced: bool
    is_sparse: Any = True
    layout: Any = Layout.sparse_coo
    _is_sparse = True
    _buffer = _offset = property(_no_memory, _no_memory)
    __class__ = property(type, _no_memory)  # so it cannot become a `Parameter`

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        if name in _PASSED_ON:
            return no_override(func, types, args, kwargs)
        is_served = name in _RULES and (kwargs or {}).get("out") is None
        if not is_served or (result := _RULES[name](*args, **(kwargs or {}))) is NotImplemented:
            raise unsupported(name)
        return result

    def _with_entries(self, entries: Tensor) -> SparseTensor:
        """New entries at the same coordinates."""
        return assembled(self._coordinates.to(entries.device), entries, self.shape, self._coalesced)

    def _become(self, other: SparseTensor) -> SparseTensor:
        self._coordinates, self._entries = other._coordinates, other._entries
        self._coalesced, self._meta = other._coalesced, other._meta
        return self

    def _alias(self) -> Tensor:
        return self._with_entries(self._entries.detach())

    def _write_counter(self) -> list[int]:
        return self._entries._write_counter()

    @property
    def _tracked(self) -> bool:  # type: ignore[override]
        if self._entries.requires_grad:
            raise NotImplementedError("autograd: a sparse tensor is no node of the graph; use the values that made it")
        return False

    @property
    def data(self) -> Tensor:
        return self._with_entries(self._entries.data)

    @data.setter
    def data(self, source: Tensor) -> None:
        if not is_sparse(source) or self.requires_grad:
            raise unsupported("data")
        self._become(source._with_entries(source._entries.data))

    @property
    def requires_grad(self) -> bool:
        return self._entries.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> SparseTensor:
        if requires_grad != self.requires_grad:  # the entries may be the caller's tensor, whose flag must stay
            self._entries = (self._entries.detach() if self.is_leaf else self._entries).requires_grad_(requires_grad)
        return self

    @property
    def grad_fn(self) -> Node | None:
        return self._entries.grad_fn

    @property
    def is_leaf(self) -> bool:
        return self._entries.is_leaf

    @property
    def grad(self) -> Tensor | None:
        if (grad := self._entries.grad) is None:
            return None
        # Each of the entries at one place has got that place's whole gradient.
        total, count = (coalesced(self._with_entries(each)) for each in (grad, grad.new_ones(grad.shape)))
        return total._with_entries(total._entries / count._entries)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            raise unsupported("grad")
        self._entries.grad = None

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        arguments = self._coordinates, self._entries.detach(), tuple(self.shape)
        options = {"requires_grad": self.requires_grad, "is_coalesced": self._coalesced}
        return functools.partial(published(FUNCTION, "sparse_coo_tensor"), **options), arguments

    def __copy__(self) -> Tensor:
        return self._alias().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        coordinates, entries = copy.deepcopy((self._coordinates, self._entries), memo)
        return assembled(coordinates, entries, self.shape, self._coalesced)


def is_sparse(value: object) -> TypeGuard[SparseTensor]:
    return type(value) is SparseTensor


def assembled(coordinates: Tensor, entries: Tensor, shape: Sequence[int], is_coalesced: bool = False) -> SparseTensor:
    """A sparse tensor of parts that are known to fit."""
    stay_on()
    tensor = object.__new__(SparseTensor)
    tensor._coordinates, tensor._entries, tensor._coalesced = coordinates, entries, is_coalesced or len(entries) < 2
    tensor._meta = meta_of(entries.dtype, tuple(shape), (0,) * len(shape), entries.device)
    return tensor


def places(input: SparseTensor) -> Tensor:
    """Each entry's position if the sparse dimensions were flattened."""
    steps = input._coordinates.new_tensor(contiguous(input.shape[: len(input._coordinates)]))
    return (input._coordinates * steps.unsqueeze(1)).sum(0)


def summed_into(count: int, targets: Tensor, entries: Tensor) -> Tensor:
    """`count` slices, each the sum of the entries that have it as their target."""
    if entries.dtype is bool_:
        return summed_into(count, targets, entries.long()) != 0
    return entries.new_zeros((count, *entries.shape[1:])).index_add_(0, targets, entries)


def coalesced(input: SparseTensor) -> SparseTensor:
    if input._coalesced:
        return input
    distinct, targets = places(input).unique(return_inverse=True)
    coordinates = input._coordinates.new_empty((len(input._coordinates), len(distinct)))
    coordinates[:, targets] = input._coordinates
    return assembled(coordinates, summed_into(len(distinct), targets, input._entries), input.shape, True)


def picked(dense: Tensor, coordinates: Tensor) -> Tensor:
    """The entries that a dense tensor has at these coordinates."""
    return dense[tuple(coordinates)] if len(coordinates) else dense.expand(coordinates.shape[1], *dense.shape).clone()
