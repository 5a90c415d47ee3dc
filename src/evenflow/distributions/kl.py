"""The Kullback-Leibler divergence, chosen by the classes of its two distributions."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from evenflow.distributions.distribution import Distribution
from evenflow.engine.tensor import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])

_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator for a function `(p, q)` that computes the divergence for these classes and their subclasses."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type):
            raise TypeError(f"register_kl: got {kind!r}; it takes two classes of distributions")

    def decorate(rule: Rule) -> Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        return rule

    return decorate


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) for each member of the broadcast batch, by the most specific registered rule."""
    names = f"{type(p).__name__} and {type(q).__name__}"
    pairs = [(a, b) for a in type(p).__mro__ for b in type(q).__mro__ if (a, b) in _KL_REGISTRY]
    if not pairs:
        raise NotImplementedError(f"kl_divergence: there is no rule for {names}; add one with register_kl")
    rule = _KL_REGISTRY[pairs[0]]
    if rule is not _KL_REGISTRY[min(pairs, key=lambda pair: type(q).__mro__.index(pair[1]))]:
        warnings.warn(f"kl_divergence: two rules fit {names} equally well; register one for both", RuntimeWarning, 2)
    return rule(p, q)
