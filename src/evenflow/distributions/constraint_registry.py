"""Transforms from unconstrained tensors into a constraint's set.

`biject_to(constraint)` is one-to-one and has a log-determinant. `transform_to(constraint)` need be neither.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflow.distributions import constraints, transforms
from evenflow.distributions.constraints import Constraint
from evenflow.distributions.transforms import AffineTransform, ComposeTransform, Transform

Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """A table of functions that make a transform for a constraint. Call it with the constraint."""

    def __init__(self) -> None:
        self._registry: dict[type[Constraint], Factory] = {}

    def register(self, constraint: Constraint | type[Constraint], factory: Factory | None = None) -> Any:
        """Use `factory` for the constraints of this class, and return it. Without `factory`, it is a decorator."""
        if factory is None:
            return lambda decorated: self.register(constraint, decorated)
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"register: got {constraint!r}; it takes a constraint or its class")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__} constraints")
        return self._registry[type(constraint)](constraint)


def _beyond(bound: Any, direction: int) -> Transform:
    return ComposeTransform([transforms.ExpTransform(), AffineTransform(bound, direction)])


def _between(interval: Any) -> Transform:
    low, high = interval.lower_bound, interval.upper_bound
    if isinstance(low, int | float) and isinstance(high, int | float) and (low, high) == (0, 1):
        return transforms.SigmoidTransform()
    return ComposeTransform([transforms.SigmoidTransform(), AffineTransform(low, high - low)])


def _with_bijections() -> ConstraintRegistry:
    """A registry of the transforms that serve both purposes."""
    table = ConstraintRegistry()
    table._registry = {
        constraints._Real: lambda _: transforms.identity_transform,
        constraints.greater_than: lambda each: _beyond(each.lower_bound, 1),
        constraints.greater_than_eq: lambda each: _beyond(each.lower_bound, 1),
        constraints.less_than: lambda each: _beyond(each.upper_bound, -1),
        constraints.interval: _between,
        constraints.half_open_interval: _between,
        constraints._CorrCholesky: lambda _: transforms.CorrCholeskyTransform(),
        constraints.cat: lambda each: transforms.CatTransform(map(table, each.cseq), each.dim, each.lengths),
        constraints.stack: lambda each: transforms.StackTransform(map(table, each.cseq), each.dim),
        constraints.independent: lambda each: transforms.IndependentTransform(
            table(each.base_constraint), each.reinterpreted_batch_ndims
        ),
    }
    return table


biject_to = _with_bijections()
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())

transform_to = _with_bijections()
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())
