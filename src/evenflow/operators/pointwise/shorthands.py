"""Shorthands that the declarations of several families of pointwise ops share."""

from __future__ import annotations

import functools
from collections.abc import Callable

from evenflow.core.dtypes import COMPLEX, INTEGRAL, STANDARD, DTypes, float32, float64
from evenflow.core.promotion import Promotion
from evenflow.engine.dispatch.pointwise import Pointwise
from evenflow.engine.dispatch.pointwise_forms import USUAL, pointwise
from evenflow.engine.dispatch.registry import IN_PLACE_FUNCTION, Form
from evenflow.formula.expr import Expr

NO_HALVES: DTypes = (*INTEGRAL, float32, float64)
EVERY_FORM: Form = USUAL | IN_PLACE_FUNCTION

# `pointwise`, for an op that promotes integers and bools to the default float dtype.
floating: Callable[..., Callable[[Callable[..., Expr]], Pointwise]] = functools.partial(
    pointwise, promote=Promotion.TO_FLOAT
)

# `floating`, for a function that also has a complex form.
analytic: Callable[..., Callable[[Callable[..., Expr]], Pointwise]] = functools.partial(
    floating, accepts=STANDARD + COMPLEX
)
