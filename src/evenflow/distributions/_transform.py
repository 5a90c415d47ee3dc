"""The base class of transforms, and the transforms that are made of others."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from evenflow import _functions as ops
from evenflow.distributions import constraints
from evenflow.distributions.utils import _sum_rightmost
from evenflow.engine.tensor import Tensor


def widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    """The constraint, over events of at least `event_dim` dimensions."""
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


def _same(a: Any, b: Any) -> bool:
    result = a == b
    return bool(result.all() if isinstance(result, Tensor) else result)


class Transform:
    """A function of tensors with an inverse and a log-determinant. A subclass defines `_call` and `_inverse`.

    With `cache_size=1` it remembers its last input and output, so that inverting that output is exact.
    """

    bijective = False
    domain: constraints.Constraint
    codomain: constraints.Constraint
    # Two transforms of one class are equal if these attributes are. With None, a transform equals only itself.
    _compared: ClassVar[Sequence[str] | None] = None
    _cached_x_y: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: got cache_size {cache_size}; it must be 0 or 1")
        self._cache_size = cache_size
        super().__init__()  # flows inherit from `nn.Module` too

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions it transforms together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim: input and output differ in it; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where a transform of numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no `sign`")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same transform, with this `cache_size`."""
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        twin._cache_size, twin._cached_x_y = Transform(cache_size)._cache_size, (None, None)
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        known_x, y = self._cached_x_y
        if x is not known_x:
            y = self._call(x)
            if self._cache_size:
                self._cached_x_y = x, y
        return y  # type: ignore[no-any-return]

    def _inv_call(self, y: Tensor) -> Tensor:
        x, known_y = self._cached_x_y
        if y is not known_y:
            x = self._inverse(y)
            if self._cache_size:
                self._cached_x_y = x, y
        return x  # type: ignore[no-any-return]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define `_call`")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |det dy/dx|` for each event, given the input and its output."""
        raise NotImplementedError(f"{type(self).__name__} has no `log_abs_det_jacobian`")

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the output for an input of this shape."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the input for an output of this shape."""
        return shape

    def _require_dims(self, shape: Sequence[int], count: int) -> None:
        if len(shape) < count:
            raise ValueError(f"{type(self).__name__}: got shape {list(shape)}; it needs {count} or more dimensions")

    def __eq__(self, other: object) -> bool:
        if self._compared is None or type(other) is not type(self):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._compared)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _derived(compute: Callable[[Any], Any], doc: str) -> Any:
    """A property in the place of an attribute of `Transform`."""
    return property(compute, doc=doc)


_DOMAIN, _CODOMAIN, _BIJECTIVE = "The set of inputs.", "The set of outputs.", "Whether it is one-to-one and onto."


class _InverseTransform(Transform):
    _compared = ("_inv",)
    domain = _derived(lambda self: self._inv.codomain, _DOMAIN)
    codomain = _derived(lambda self: self._inv.domain, _CODOMAIN)
    bijective = _derived(lambda self: self._inv.bijective, _BIJECTIVE)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv = transform

    @property
    def inv(self) -> Transform:
        return self._inv

    @property
    def sign(self) -> Any:
        return self._inv.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv})"


def _cached(transforms: Iterable[Transform], cache_size: int) -> list[Transform]:
    return [each.with_cache(cache_size) if cache_size else each for each in transforms]


class ComposeTransform(Transform):
    """The transforms in `parts`, one after the other."""

    _compared = ("parts",)
    domain = _derived(lambda self: self._end(0, "domain"), _DOMAIN)
    codomain = _derived(lambda self: self._end(-1, "codomain"), _CODOMAIN)
    bijective = _derived(lambda self: all(part.bijective for part in self.parts), _BIJECTIVE)

    def __init__(self, parts: Iterable[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = _cached(parts, cache_size)

    def _event_dims(self) -> list[int]:
        """The event's dimensions before each part and after the last, with as few as suffice for every part."""
        gained, needed = [0], 0
        for part in self.parts:
            needed = max(needed, part.domain.event_dim - gained[-1])
            gained.append(gained[-1] + part.codomain.event_dim - part.domain.event_dim)
        return [needed + each for each in gained]

    def _end(self, index: int, side: str) -> constraints.Constraint:
        return widened(getattr(self.parts[index], side), self._event_dims()[index]) if self.parts else constraints.real

    @property
    def inv(self) -> Transform:
        return ComposeTransform(part.inv for part in reversed(self.parts))

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = []
        for position, (part, event_dim) in enumerate(zip(self.parts, self._event_dims(), strict=False), 1):
            output = y if position == len(self.parts) else part(x)
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, output), event_dim - part.domain.event_dim))
            x = output
        return sum(terms[1:], terms[0]) if terms else ops.zeros_like(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda each, part: part.forward_shape(each), self.parts, shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


class IndependentTransform(Transform):
    """A transform whose log-determinant is summed over `reinterpreted_batch_ndims` more dimensions."""

    domain = _derived(lambda self: self._grouped(self.base_transform.domain), _DOMAIN)
    codomain = _derived(lambda self: self._grouped(self.base_transform.codomain), _CODOMAIN)
    bijective = _derived(lambda self: self.base_transform.bijective, _BIJECTIVE)

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.base_transform,) = _cached([base_transform], cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def _grouped(self, constraint: constraints.Constraint) -> constraints.Constraint:
        return constraints.independent(constraint, self.reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def _call(self, x: Tensor) -> Tensor:
        self._require_dims(x.shape, self.domain.event_dim)
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        self._require_dims(y.shape, self.codomain.event_dim)
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform}, {self.reinterpreted_batch_ndims})"


class _SideBySide(Transform):
    """One transform for each piece of a tensor along `dim`."""

    bijective = _derived(lambda self: all(each.bijective for each in self.transforms), _BIJECTIVE)

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = _cached(tseq, cache_size), dim

    def _split(self, whole: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _join(self, pieces: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def _with_pieces(self, *tensors: Tensor) -> Iterable[tuple[Any, ...]]:
        return zip(self.transforms, *map(self._split, tensors), strict=True)

    def _call(self, x: Tensor) -> Tensor:
        return self._join([transform(piece) for transform, piece in self._with_pieces(x)])

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join([transform.inv(piece) for transform, piece in self._with_pieces(y)])


class CatTransform(_SideBySide):
    """One transform for each of the pieces, of these `lengths`, that a tensor has along `dim`."""

    domain = _derived(lambda self: self._joined("domain"), _DOMAIN)
    codomain = _derived(lambda self: self._joined("codomain"), _CODOMAIN)

    def __init__(
        self, tseq: Iterable[Transform], dim: int = 0, lengths: Iterable[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        self.length = sum(self.lengths)

    def _joined(self, side: str) -> constraints.Constraint:
        return constraints.cat([getattr(each, side) for each in self.transforms], self.dim, self.lengths)

    def _split(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.split(self.lengths, self.dim)

    def _join(self, pieces: list[Tensor]) -> Tensor:
        return ops.cat(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim = self.event_dim
        terms = [
            _sum_rightmost(transform.log_abs_det_jacobian(*pieces), event_dim - transform.event_dim)
            for transform, *pieces in self._with_pieces(x, y)
        ]
        dim = self.dim % x.ndim - x.ndim + event_dim  # counted from the end of the batch
        return ops.cat(terms, dim) if dim < 0 else sum(terms[1:], terms[0])


class StackTransform(_SideBySide):
    """One transform for each slice of a tensor along `dim`."""

    domain = _derived(lambda self: constraints.stack([each.domain for each in self.transforms], self.dim), _DOMAIN)
    codomain = _derived(
        lambda self: constraints.stack([each.codomain for each in self.transforms], self.dim), _CODOMAIN
    )

    def _split(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.unbind(self.dim)

    def _join(self, pieces: list[Tensor]) -> Tensor:
        return ops.stack(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._join([transform.log_abs_det_jacobian(*pieces) for transform, *pieces in self._with_pieces(x, y)])
