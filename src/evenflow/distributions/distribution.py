"""The base class of distributions: shapes, validation and `expand`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from evenflow import _functions as ops
from evenflow.core.shapes import Size
from evenflow.distributions.constraints import Constraint, is_dependent
from evenflow.distributions.utils import broadcast_all, lazy_property
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor


class Distribution:
    """A batch of probability distributions. Samples have the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample = False
    has_enumerate_support = False
    _validate_args = __debug__
    _unbatched: ClassVar[Sequence[str]] = ()  # the attributes that `expand` leaves as they are

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()

    def _init_scalar(self, validate_args: bool | None, **parameters: Tensor | float) -> None:
        """Set up a distribution over numbers, whose batch is what its parameters broadcast to."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and values, unless `validate_args` says otherwise."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: got {value!r}; it takes True or False")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The dimensions along which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one sample of one distribution."""
        return self._event_shape

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        """The constraint on each parameter, by name."""
        raise self._lacks("arg_constraints")

    @property
    def support(self) -> Constraint:
        """The set in which the samples lie."""
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a sample."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element of a sample."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples that carry no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples that are differentiable in the parameters, if `has_rsample`."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`, by its deprecated name."""
        warnings.warn("sample_n(n) is deprecated; call sample((n,))", FutureWarning, stacklevel=2)
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the mass, at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a sample that is at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile: the point at which `cdf` reaches `value`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All possible values along a new first dimension. Without `expand`, the batch's dimensions have size 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """The same distributions, broadcast to `batch_shape` without a copy of their parameters."""
        is_built_in = type(self).__init__.__module__.startswith("evenflow.distributions.")
        expanded = self._get_checked_instance(type(self) if is_built_in else Distribution, _instance)
        for name, value in vars(self).items():
            if name in vars(expanded):  # a subclass has set it
                continue
            if isinstance(value, (Tensor, Distribution)) and name not in self._unbatched:
                shape = value.shape if isinstance(value, Tensor) else value.batch_shape
                value = value.expand((*batch_shape, *shape[len(self._batch_shape) :]))
            vars(expanded)[name] = value
        expanded._batch_shape = Size(batch_shape)
        return expanded

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        fields = (f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in given.items())
        return f"{type(self).__name__}({', '.join(fields)})"

    # Users' subclasses call the next three by these names.

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type[Distribution], _instance: Self | None = None) -> Self:
        """An empty instance for `cls.expand` to fill, which it can only if it knows all the attributes."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:
            raise NotImplementedError(f"expand: {type(self).__name__} has its own __init__, so it needs its own expand")
        return object.__new__(type(self))

    def _validate_sample(self, value: Tensor) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, not {type(value).__name__}")
        shape = self._extended_shape()
        broadcasts = all(a == b or 1 in (a, b) for a, b in zip(value.shape[::-1], shape[::-1], strict=False))
        if not broadcasts or value.shape[value.ndim - len(self._event_shape) :] != self._event_shape:
            raise ValueError(
                f"{name}: a value of shape {list(value.shape)} does not fit "
                f"batch_shape {list(self._batch_shape)} and event_shape {list(self._event_shape)}"
            )
        if support := self._declared("support"):
            self._require("the value", value, support)

    def _checked(self, value: Tensor) -> Tensor:
        """`value`, which has been validated if validation is on."""
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_parameters(self) -> None:
        for name, constraint in (self._declared("arg_constraints") or {}).items():
            is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not is_derived and not is_dependent(constraint):
                self._require(f"`{name}`", getattr(self, name), constraint)

    def _declared(self, name: str) -> Any:
        """The attribute, or None with a warning if a subclass has left it out."""
        try:
            return getattr(self, name)
        except NotImplementedError as error:
            warnings.warn(f"{error}, so it cannot be validated; define it, or pass validate_args=False", stacklevel=4)
            return None

    def _require(self, subject: str, value: Tensor, constraint: Constraint) -> None:
        if not ops.as_tensor(constraint.check(value)).all():
            raise ValueError(f"{type(self).__name__}: {subject} must satisfy {constraint}, but it is\n{value}")

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no `{name}`")

    def _unfilled(self, like: Tensor, sample_shape: Sequence[int]) -> Tensor:
        """A tensor to draw samples into."""
        return like.new_empty(self._extended_shape(sample_shape))

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """`enumerate_support` for a list of events."""
        values = values.reshape(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values
