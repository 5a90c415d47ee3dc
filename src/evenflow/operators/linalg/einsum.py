"""Einstein summation. Operands are multiplied from left to right, through views, so none is copied to be permuted."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflow.core.meta import shape_cache
from evenflow.core.shapes import Shape, broadcast
from evenflow.engine.dispatch.autocast import AUTOCAST, cast
from evenflow.engine.dispatch.registry import FUNCTION, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.matmul import product, require_one_dtype
from evenflow.operators.shape.joining import listed_tensors

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")

Label = str | int  # a letter, or a dimension of the ellipsis, counted from its end


class _Equation(NamedTuple):
    """A parsed equation. Labels are numbered: first those of the result, in its order, then the summed ones."""

    operands: tuple[Shape, ...]  # the number of each dimension's label
    kept: int
    total: int


def _split(term: str) -> tuple[str, bool, str]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise RuntimeError(f"einsum: got the term {term!r}; a term is made of letters and at most one '...'")
    return match[1], bool(match[2]), match[3]


def _operand_labels(term: str, ndim: int) -> list[Label]:
    before, has_ellipsis, after = _split(term)
    unnamed = ndim - len(before + after)
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise RuntimeError(f"einsum: the term {term!r} does not fit an operand of {ndim} dimensions")
    return [*before, *range(-unnamed, 0), *after]


@shape_cache
def _parsed(equation: str, ndims: Shape) -> _Equation:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ndims):
        raise RuntimeError(f"einsum: {equation!r} has {len(terms)} terms, but there are {len(ndims)} operands")
    operands = list(map(_operand_labels, terms, ndims))
    uses = Counter(label for labels in operands for label in labels)
    if not arrow:
        wanted = "..." + "".join(letter for letter in _LETTERS if uses[letter] == 1)
    before, has_ellipsis, after = _split(wanted)
    result = [*before, *sorted(label for label in uses if has_ellipsis and isinstance(label, int)), *after]
    if len(set(result)) < len(result) or not uses.keys() >= set(result):
        raise RuntimeError(f"einsum: in {equation!r}, each letter of the result must appear once, and in an operand")
    summed = sorted(uses.keys() - set(result), key=lambda label: (isinstance(label, str), label))
    numbers = {label: number for number, label in enumerate([*result, *summed])}
    return _Equation(tuple(tuple(map(numbers.__getitem__, each)) for each in operands), len(result), len(numbers))


def _aligned(operand: Tensor, own: Sequence[int], total: int) -> Tensor:
    """A view with one dimension for each label: a diagonal for one that repeats, and size 1 for one that is absent."""
    labels = list(own)
    for label in own:
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if operand.shape[first] != operand.shape[second]:
                raise RuntimeError(f"einsum: a repeated letter needs equal sizes, but got shape {list(operand.shape)}")
            operand = operand.diagonal(0, first, second)
            labels = [*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], label]
    # Even the stride of a dimension of size 1 affects a product's layout. Appending, then permuting, gives PyTorch's.
    for label in range(total):
        if label not in labels:
            operand, labels = operand.unsqueeze(-1), [*labels, label]
    return operand.permute(sorted(range(total), key=labels.__getitem__))


def _summed_alone(operand: Tensor, other: Tensor, dims: Sequence[int]) -> Tensor:
    own = [dim for dim in dims if operand._meta.shape[dim] != 1 and other._meta.shape[dim] == 1]
    return operand.sum(own, keepdim=True) if own else operand


def _multiplied(left: Tensor, right: Tensor, finished: Sequence[int]) -> Tensor:
    """The product of two aligned operands, summed over the `finished` dimensions, which stay with size 1."""
    left, right = _summed_alone(left, right, finished), _summed_alone(right, left, finished)
    a, b = left._meta.shape, right._meta.shape
    shared = [dim for dim in finished if a[dim] != 1]
    if not shared:
        return left * right
    left, right = cast(left, AUTOCAST.dtype), cast(right, AUTOCAST.dtype)
    require_one_dtype("einsum", left._meta, right._meta)
    labels = tuple(range(len(a)))
    kept = [dim for dim in labels if dim not in shared]
    batch = [dim for dim in kept if a[dim] != 1 and b[dim] != 1]
    rows = [dim for dim in kept if a[dim] != 1 and b[dim] == 1]
    columns = [dim for dim in kept if a[dim] == 1]
    # The result is stored as a batch of matrices, which are transposed if the equation puts columns before rows.
    outer, inner = (columns, rows) if rows and columns and columns[-1] < rows[0] else (rows, columns)
    sizes = [1 if dim in shared else b[dim] if a[dim] == 1 else a[dim] for dim in labels]
    order, padded = (*batch, *outer, *inner), (*batch, *outer, *shared, *inner)
    result = product(left, labels, right, labels, tuple(sizes[dim] for dim in order), order)
    return _aligned(result.view([sizes[dim] for dim in padded]), padded, len(labels))


def _term(sublist: Sequence[Any]) -> str:
    if not all(each is ... or (isinstance(each, int) and 0 <= each < len(_LETTERS)) for each in sublist):
        raise ValueError(f"einsum: got the sublist {sublist}; it takes Ellipsis and ints in [0, {len(_LETTERS)})")
    return "".join("..." if each is ... else _LETTERS[each] for each in sublist)


def _equation_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Tensor]]:
    if len(arguments) < 2:
        raise ValueError("einsum: it takes an equation and operands, or operands that each have a sublist")
    first, *rest = arguments
    if isinstance(first, Tensor):
        wanted = f"->{_term(arguments[-1])}" if len(arguments) % 2 else ""
        return ",".join(map(_term, arguments[1::2])) + wanted, arguments[:-1:2]
    if not isinstance(first, str):
        raise TypeError(f"einsum: the equation must be a str, not {type(first).__name__}")
    return first, rest[0] if len(rest) == 1 and isinstance(rest[0], (list, tuple)) else rest


@op(FUNCTION, overflows=True)
def einsum(*args: Any) -> Tensor:
    """The sum of products that an equation such as "bij,bjk->bik" describes.

    In place of an equation, each operand may be followed by a list of ints that stand for its letters.
    """
    text, given = _equation_and_operands(args)
    tensors = listed_tensors("einsum", given)
    numbers, kept, total = _parsed(text, tuple(each.ndim for each in tensors))
    result, *others = (_aligned(each, own, total) for each, own in zip(tensors, numbers, strict=True))
    shape = broadcast("einsum", result.shape, *(other.shape for other in others))
    summed = range(kept, total)
    if summed and not others:
        return result.sum(summed)
    for count, other in enumerate(others, 1):
        finished = [dim for dim in summed if all(later._meta.shape[dim] == 1 for later in others[count:])]
        result = _multiplied(result, other, finished)
    return result.view(shape[:kept])
