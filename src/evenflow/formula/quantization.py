"""Symmetric quantization to int8: a value is stored as a code from -127 to 127, which is multiplied by a scale."""

from __future__ import annotations

from evenflow.core.dtypes import int8
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import is_nan, round_even

LARGEST_CODE = 127


def scale_for(largest: Expr) -> Expr:
    """The scale that gives the largest code to this magnitude."""
    return largest / LARGEST_CODE


def code_of(value: Expr, scale: Expr) -> Expr:
    """The nearest code. It is 0 where the scale is 0 or not finite, so an infinity or a NaN comes back as NaN."""
    ratio = value / scale
    # A scale too small to be a normal float is inexact, and the ratio can then be out of range.
    bounded = where(ratio > LARGEST_CODE, LARGEST_CODE, where(ratio < -LARGEST_CODE, -LARGEST_CODE, ratio))
    return round_even(where(is_nan(ratio), 0, bounded)).to(int8)
