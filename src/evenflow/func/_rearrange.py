"""Splitting, permuting and merging dimensions by a pattern such as "b (h d) -> h b d"."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import evenflow
from evenflow.engine.tensor import Tensor

_GROUP = re.compile(r"\(([^()]*)\)|([^\s()]+)|([()])")


def _groups(side: str, ellipsis: Sequence[str]) -> list[list[str]]:
    """The names of the axes in each dimension. A dimension of size 1 has none."""
    groups = []
    for merged, single, stray in _GROUP.findall(side):
        words = [word for word in (merged or single).split() if word != "1"]
        if stray or not all(word.isidentifier() or word == "..." for word in words):
            raise ValueError(f"rearrange: cannot read {side.strip()!r}; it takes names, 1, ... and parentheses")
        names = [name for word in words for name in (ellipsis if word == "..." else [word])]
        groups += [[name] for name in names] if single == "..." else [names]
    return groups


def rearrange(tensor: Tensor | Sequence[Tensor], pattern: str, **axes_lengths: int) -> Tensor:
    """The elements laid out as the pattern's right side says. A dimension that is split needs all lengths but one."""
    tensor = tensor if isinstance(tensor, Tensor) else evenflow.stack(tensor)
    if pattern.count("->") != 1:
        raise ValueError(f"rearrange: the pattern {pattern!r} must have one '->'")
    left, right = pattern.split("->")
    ellipsis = [f"#{number}" for number in range(tensor.ndim - len(_groups(left, [])))]
    before, after = _groups(left, ellipsis), _groups(right, ellipsis)
    axes, order = ([name for group in side for name in group] for side in (before, after))
    if len(before) != tensor.ndim:
        raise ValueError(f"rearrange: {left.strip()!r} does not describe a tensor of {tensor.ndim} dimensions")
    if len(set(axes)) < len(axes) or sorted(axes) != sorted(order) or not axes_lengths.keys() <= set(axes):
        raise ValueError(f"rearrange: each axis, and each one given a length, must be once on each side of {pattern!r}")
    lengths = dict(axes_lengths)
    for group, size in zip(before, tensor.shape, strict=True):
        unknown = [name for name in group if name not in lengths]
        known = math.prod(lengths.get(name, 1) for name in group)
        if len(unknown) > 1 or (not known or size % known if unknown else size != known):
            raise ValueError(f"rearrange: cannot split a dimension of size {size} into {group} with {axes_lengths}")
        lengths |= dict.fromkeys(unknown, size // known)
    split = tensor.reshape([lengths[name] for name in axes]).permute([axes.index(name) for name in order])
    return split.reshape([math.prod(lengths[name] for name in group) for group in after])
