"""Sets of tensors: where a parameter may lie, and where a distribution has its samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from evenflow import _functions as ops, linalg
from evenflow.core.dtypes import finfo
from evenflow.engine.tensor import Tensor

_TOLERANCE = 1e-6


class Constraint:
    """A set of values, each of which spans the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0
    _shown: ClassVar[Sequence[str]] = ()

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set, as a bool tensor without the event's dimensions."""
        raise NotImplementedError(f"{type(self).__name__} does not define check()")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)
        return f"{type(self).__name__.removeprefix('_')}({fields})"


class _Dependent(Constraint):
    """Stands for a set that only an instance of the distribution knows."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self._traits = {"is_discrete": is_discrete, "event_dim": event_dim}

    def _trait(self, name: str) -> Any:
        if self._traits[name] is NotImplemented:
            raise NotImplementedError(f"`{name}` of a dependent constraint is known only for an instance")
        return self._traits[name]

    is_discrete: Any = property(lambda self: self._trait("is_discrete"))
    event_dim: Any = property(lambda self: self._trait("event_dim"))

    def __call__(self, **traits: Any) -> Any:
        return _Dependent(**self._traits | traits)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("check: a dependent constraint has no values of its own; ask an instance for its constraint")


class _DependentProperty(property, _Dependent):
    """A property that is a dependent constraint when it is read from the class."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **traits: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **traits)

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, **self._traits)


def is_dependent(constraint: object) -> bool:
    """Whether the constraint only stands for one that an instance knows."""
    return isinstance(constraint, _Dependent)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _BoundedBelow(Constraint):
    _shown = ("lower_bound",)

    def __init__(self, lower_bound: Tensor | float) -> None:
        self.lower_bound = lower_bound


class _GreaterThan(_BoundedBelow):
    """The numbers above a bound."""

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_BoundedBelow):
    """The numbers from a bound upwards."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _IntegerGreaterThan(_BoundedBelow):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value % 1 == 0)


class _LessThan(Constraint):
    """The numbers below a bound."""

    _shown = ("upper_bound",)

    def __init__(self, upper_bound: Tensor | float) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Bounded(Constraint):
    _shown = ("lower_bound", "upper_bound")

    def __init__(self, lower_bound: Tensor | float, upper_bound: Tensor | float) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _Interval(_Bounded):
    """The numbers between two bounds, with both."""


class _HalfOpenInterval(_Bounded):
    """The numbers between two bounds, without the upper one."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerInterval(_Bounded):
    """The whole numbers between two bounds, with both."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value % 1 == 0)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _TOLERANCE)


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(Constraint):
    """Vectors of counts that add up to at most a bound."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Tensor | int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


def _all_of_event(holds: Tensor, event_dim: int) -> Tensor:
    if holds.ndim < event_dim:
        raise ValueError(f"check: got {holds.ndim} dimensions; the constraint needs at least {event_dim}")
    return holds.flatten(-event_dim).all(-1) if event_dim else holds


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return _all_of_event(value == value.tril(), 2)


class _LowerCholesky(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return lower_triangular.check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        slack = 10 * value.shape[-1] * finfo(value.dtype).eps
        return lower_cholesky.check(value) & ((value.detach().norm(dim=-1) - 1).abs() <= slack).all(-1)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return ops.full(value.shape[:-2], value.shape[-2] == value.shape[-1], device=value.device)


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return super().check(value)
        return _all_of_event(value.isclose(value.mT, atol=_TOLERANCE), 2)


class _PositiveSemidefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        holds = super().check(value)
        return (linalg.eigvalsh(value) >= 0).all(-1) if holds.all() else holds


class _PositiveDefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        holds = super().check(value)
        return linalg.cholesky_ex(value)[1] == 0 if holds.all() else holds


class _IndependentConstraint(Constraint):
    """A constraint that holds if another holds all over the last `reinterpreted_batch_ndims` batch dimensions."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if not isinstance(base_constraint, Constraint) or reinterpreted_batch_ndims < 0:
            raise AssertionError("independent: it takes a constraint and a number of dimensions that is >= 0")
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims

    is_discrete: Any = property(lambda self: self.base_constraint.is_discrete)
    event_dim: Any = property(lambda self: self.base_constraint.event_dim + self.reinterpreted_batch_ndims)

    def check(self, value: Tensor) -> Tensor:
        return _all_of_event(self.base_constraint.check(value), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """The values that lie in the support of every component of a mixture."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"check: got {value.ndim} dimensions; the constraint needs at least {self.event_dim}")
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class _Cat(Constraint):
    """One constraint for each of the pieces, of these `lengths`, that a tensor has along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0, lengths: Iterable[int] | None = None) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return ops.cat([constraint.check(piece) for constraint, piece in pieces], self.dim)


class _Stack(Constraint):
    """One constraint for each slice of a tensor along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        widest = max(each.event_dim for each in self.cseq)
        self.event_dim = widest + (dim + widest < 0)

    def check(self, value: Tensor) -> Tensor:
        slices = zip(self.cseq, value.unbind(self.dim), strict=True)
        return ops.stack([constraint.check(each) for constraint, each in slices], self.dim)


cat, stack, independent, multinomial = _Cat, _Stack, _IndependentConstraint, _Multinomial
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
dependent, dependent_property = _Dependent(), _DependentProperty

real: Constraint = _Real()
real_vector: Constraint = independent(real, 1)
positive: Constraint = greater_than(0.0)
nonnegative: Constraint = greater_than_eq(0.0)
unit_interval: Constraint = interval(0.0, 1.0)
boolean: Constraint = _Boolean()
nonnegative_integer: Constraint = _IntegerGreaterThan(0)
positive_integer: Constraint = _IntegerGreaterThan(1)
simplex: Constraint = _Simplex()
one_hot: Constraint = _OneHot()
square: Constraint = _Square()
symmetric: Constraint = _Symmetric()
lower_triangular: Constraint = _LowerTriangular()
lower_cholesky: Constraint = _LowerCholesky()
corr_cholesky: Constraint = _CorrCholesky()
positive_semidefinite: Constraint = _PositiveSemidefinite()
positive_definite: Constraint = _PositiveDefinite()
