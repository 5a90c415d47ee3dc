"""How the common ops run on a whole batch at once.

A rule takes a call with at least one batched argument. It returns the batched result, or NotImplemented for a form
that it does not cover. It calls public ops only, so autograd and an enclosing `vmap` follow it.
"""

from __future__ import annotations

import functools
import string
from collections.abc import Callable
from typing import Any

import evenflow
from evenflow.core.containers import with_items
from evenflow.core.promotion import common_dtype
from evenflow.core.pytree import tree_map_only
from evenflow.core.shapes import unpacked, wrap_dim, wrap_dims
from evenflow.engine.dispatch.interception import Op
from evenflow.engine.dispatch.overrides import Args, Kwargs, arguments_in
from evenflow.engine.tensor import Tensor
from evenflow.func._batched import Level


class Call:
    """One call of an op under `vmap`."""

    def __init__(self, level: Level, op: Op, args: Args, kwargs: Kwargs) -> None:
        self.level, self.op, self.args, self.kwargs = level, op, args, kwargs
        self.tensors = [each for each in arguments_in(args, kwargs) if isinstance(each, Tensor)]

    @functools.cached_property
    def named(self) -> dict[str, Any]:
        """The arguments by parameter, with the defaults. It is empty if they do not fit the signature."""
        try:
            bound = self.op.signature.bind(*self.args, **self.kwargs)
        except TypeError:
            return {}
        bound.apply_defaults()
        return bound.arguments

    @property
    def input(self) -> Tensor:
        return self.tensors[0]

    @property
    def batches_only_input(self) -> bool:
        return not any(map(self.level.owns, self.tensors[1:]))

    @property
    def mutates(self) -> bool:
        name = self.op.plain_name
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        return is_in_place or self.kwargs.get("out") is not None or bool(self.named.get("inplace"))

    @property
    def updated_statistics(self) -> list[Tensor]:
        """The running statistics that a normalisation writes to."""
        named = self.named if self.op.name.endswith("_norm") else {}
        updates = named.get("training") or named.get("use_input_stats")
        return [named[name] for name in ("running_mean", "running_var") if updates and named[name] is not None]

    def run(self, convert: Callable[[Tensor], Any], **changes: Any) -> Any:
        """The op's result for converted tensors, and with some parameters changed."""

        def converted(value: Any) -> Any:
            if isinstance(value, (list, tuple)) and any(isinstance(each, Tensor) for each in value):
                return with_items(value, list(map(converted, value)))
            return convert(value) if isinstance(value, Tensor) else value

        args, kwargs = self.args, self.kwargs
        if changes:
            bound = self.op.signature.bind_partial()
            bound.arguments.update(self.named | changes)
            args, kwargs = bound.args, bound.kwargs
        return self.op.function(*map(converted, args), **{name: converted(each) for name, each in kwargs.items()})

    def run_on_batches(self, **changes: Any) -> Any:
        """The batched result of the op on each batched tensor's whole batch. Other tensors stay as they are."""
        return self.level.wrap_all(self.run(lambda each: each.batch if self.level.owns(each) else each, **changes))

    def run_on_one_sample(self) -> Any:
        """The op's result for uninitialised tensors like one sample, which shows its shape and checks its arguments."""
        return self.run(
            lambda each: evenflow.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=each.device)
        )


Rule = Callable[[Call], Any]
_RULES: dict[str, Rule] = {}


def rule_for(op: Op) -> Rule | None:
    if op.is_internal:
        return None
    if op.plain_name in _RULES:
        return _RULES[op.plain_name]
    is_pointwise = op.is_operator or ".pointwise" in op.module or op.module.endswith(".activations")
    return _pointwise if is_pointwise and op.name not in _NOT_POINTWISE else None


_NOT_POINTWISE = frozenset({"allclose", "equal", "is_conj", "is_neg", "prelu", "result_type"})


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


@_rule("copy_ zero_")
def _pointwise(call: Call) -> Any:
    level, ndim = call.level, max(each.ndim for each in call.tensors)
    if call.op.name == "where" and len(call.args) + len(call.kwargs) == 1:
        return NotImplemented
    # A 0-dim operand has less say in promotion than the vector that its batch is.
    batches = [each.batch if level.owns(each) else each for each in call.tensors]
    if common_dtype(each._meta for each in call.tensors) is not common_dtype(each._meta for each in batches):
        return NotImplemented
    if not call.mutates:
        return level.wrap_all(call.run(lambda each: level.aligned(each, ndim)))
    if not level.owns(call.input) or call.input.ndim < ndim or "out" in call.kwargs:
        return NotImplemented
    call.run(lambda each: level.aligned(each, ndim))
    return call.input


@_rule("bfloat16 bool byte char clone contiguous cpu data detach double float half int long short to type_as")
@_rule("empty_like full_like ones_like zeros_like")
def _same_shape_as_input(call: Call) -> Any:
    return call.run_on_batches() if call.level.owns(call.input) else NotImplemented


@_rule("new_empty new_full new_ones new_zeros")
def _new_tensor(call: Call) -> Any:
    # Each sample gets its own memory, so that batched values can be written to it.
    return call.level.wrap(call.level.unwrap(call.run_on_one_sample()).clone())


@_rule("flatten ravel reshape reshape_as squeeze unflatten unsqueeze view view_as")
def _reshape(call: Call) -> Any:
    sample, input = call.run_on_one_sample(), call.input
    if not call.level.owns(input) or sample.dtype is not input.dtype:
        return NotImplemented
    return call.level.wrap(input.batch.reshape(call.level.size, *sample.shape))


@_rule("broadcast_to expand expand_as")
def _expand(call: Call) -> Any:
    level, shape = call.level, call.run_on_one_sample().shape
    if not level.owns(call.input):
        return call.input.expand(shape)
    return level.wrap(level.aligned(call.input, len(shape)).expand(level.size, *shape))


@_rule("permute t T mT movedim")
def _permute(call: Call) -> Any:
    # A probe whose sizes are all 1, and whose strides number its dimensions, shows the op's order.
    ndim = call.input.ndim
    order = call.run(lambda each: evenflow.empty_strided((1,) * ndim, tuple(range(1, ndim + 1)))).stride()
    return call.level.wrap(call.level.unwrap(call.input).permute(0, *order))


_DIM_PARAMETERS = ("dim", "dims", "dimension", "dim0", "dim1", "dim2")


def _shifted_dims(call: Call, ndim: int) -> dict[str, Any] | None:
    """The call's dimension parameters, moved behind the batch dimension. None unless each is ints that are in range."""
    given = {name: call.named[name] for name in _DIM_PARAMETERS if name in call.named}
    if (
        not ndim
        or not given
        or not all(type(dim) is int or (isinstance(dim, (tuple, list)) and dim) for dim in given.values())
    ):
        return None
    name = call.op.name
    return {
        parameter: wrap_dim(name, dim, ndim) + 1
        if type(dim) is int
        else [each + 1 for each in wrap_dims(name, dim, ndim)]
        for parameter, dim in given.items()
    }


@_rule("argmax argmin argsort cummax cummin cumprod cumsum kthvalue logcumsumexp median mode prod sort topk")
@_rule("chunk diagonal glu index_select log_softmax narrow select softmax split split_with_sizes tensor_split")
@_rule("transpose unbind unfold")
def _along_dims(call: Call) -> Any:
    dims = _shifted_dims(call, call.input.ndim) if call.batches_only_input else None
    return call.run_on_batches(**dims) if dims else NotImplemented


@_rule("__iter__")
def _iterate(call: Call) -> Any:
    return iter(call.input.unbind()) if call.input.ndim else NotImplemented


@_rule("flip")
def _flip(call: Call) -> Any:
    dims = call.named["dims"] or unpacked(call.named["given"])
    return call.level.wrap(
        call.level.unwrap(call.input).flip([d + 1 for d in wrap_dims("flip", dims, call.input.ndim)])
    )


@_rule("all amax amin any count_nonzero logsumexp mean nanmean nansum std std_mean sum var var_mean vector_norm")
def _reduce(call: Call) -> Any:
    if call.named["dim"] is None and call.input.ndim:
        return call.run_on_batches(dim=tuple(range(1, call.input.ndim + 1)))
    return _along_dims(call)


@_rule("max min")
def _extreme(call: Call) -> Any:
    if len(call.tensors) == 1 and call.named["dim"] is None:
        # `amax` has the same value, but another gradient where the value is NaN.
        return NotImplemented if call.input.requires_grad else getattr(call.input, f"a{call.op.name}")()
    return _along_dims(call) if len(call.tensors) == 1 else NotImplemented


@_rule("cat gather scatter scatter_add scatter_reduce stack take_along_dim")
def _along_dims_of_all(call: Call) -> Any:
    """For ops whose tensors all have one rank."""
    ndim = call.input.ndim
    dims = _shifted_dims(call, ndim + (call.op.name == "stack"))
    if not dims or any(each.ndim != ndim for each in call.tensors):
        return NotImplemented
    return call.level.wrap(call.run(call.level.unwrap, **dims))


@_rule("__getitem__")
def _subscript(call: Call) -> Any:
    level, (input, key) = call.level, call.args
    entries = key if isinstance(key, tuple) else (key,)
    advanced = [each for each in entries if each is not None and each is not ... and type(each) not in (int, slice)]
    if not any(map(level.owns, entries)):
        # Advanced indices that are apart send their dimensions to the front, ahead of the batch.
        is_in_place = not advanced or (len(advanced) == 1 and int not in map(type, entries))
        return level.wrap(input.batch[(slice(None), *entries)]) if is_in_place else NotImplemented
    if len(entries) > 1 or (index := entries[0]).dtype not in (evenflow.int32, evenflow.int64):
        return NotImplemented
    if not level.owns(input):
        return level.wrap(input[index.batch])
    samples = level.aligned(level.wrap(evenflow.arange(level.size, device=index.device)), index.ndim)
    return level.wrap(input.batch[samples, index.batch])


@_rule("matmul")
def _matmul(call: Call) -> Any:
    left, right = reversed(call.tensors) if call.op.name == "__rmatmul__" else call.tensors
    if not (left.ndim and right.ndim):
        return NotImplemented
    level, a, b = call.level, left[None] if left.ndim == 1 else left, right[:, None] if right.ndim == 1 else right
    ndim = max(a.ndim, b.ndim)
    product = level.wrap(level.aligned(a, ndim) @ level.aligned(b, ndim))
    product = product.squeeze(-2) if left.ndim == 1 else product
    return product.squeeze(-1) if right.ndim == 1 else product


_RANKS = {"bmm": [3, 3], "dot": [1, 1], "mm": [2, 2], "mv": [2, 1]}


@_rule(" ".join(_RANKS))
def _fixed_rank_product(call: Call) -> Any:
    left, right = call.tensors
    fits = [left.ndim, right.ndim] == _RANKS[call.op.name] and (left.ndim < 3 or len(left) == len(right))
    return left @ right if fits else NotImplemented


@_rule("linear")
def _linear(call: Call) -> Any:
    input, weight, bias = call.named.values()
    if input.ndim and call.level.owns(input) and not (call.level.owns(weight) or call.level.owns(bias)):
        return call.run_on_batches()
    return input @ weight.t() if bias is None else input @ weight.t() + bias


@_rule("einsum")
def _einsum(call: Call) -> Any:
    level, equation = call.level, call.args[0]
    if not isinstance(equation, str) or "->" not in equation:
        return NotImplemented
    terms, output = equation.split("->")
    label = next(letter for letter in string.ascii_letters if letter not in equation)
    batched = [label * level.owns(each) + term for each, term in zip(call.tensors, terms.split(","), strict=True)]
    operands = [each.batch if level.owns(each) else each for each in call.tensors]
    return level.wrap(evenflow.einsum(f"{','.join(batched)}->{label}{output}", *operands))


_TRAILING_DIMS = {"cholesky": 2, "det": 2, "embedding": 0, "inv": 2, "slogdet": 2, "tril": 2, "triu": 2}


@_rule(" ".join(_TRAILING_DIMS))
def _with_any_leading_dims(call: Call) -> Any:
    is_covered = call.batches_only_input and call.input.ndim >= _TRAILING_DIMS[call.op.name]
    return call.run_on_batches() if is_covered and not call.named.get("scale_grad_by_freq") else NotImplemented


@_rule("layer_norm rms_norm")
def _normalise(call: Call) -> Any:
    input, shape, weight, bias = (call.named.get(name) for name in ("input", "normalized_shape", "weight", "bias"))
    if not isinstance(shape, (list, tuple)) or len(shape) > call.input.ndim:
        return NotImplemented
    if call.level.owns(input) and call.batches_only_input:
        return call.run_on_batches()
    if any(each.shape != tuple(shape) or each.dtype is not call.input.dtype for each in call.tensors[1:]):
        return NotImplemented
    result = call.op.function(input, shape, eps=call.named["eps"])
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


# The rank of an input that has its own batch dimension.
_IMAGE_RANKS = {
    f"{name}{rank}d": rank + 2
    for name in ("adaptive_avg_pool", "adaptive_max_pool", "avg_pool", "conv", "conv_transpose", "max_pool")
    for rank in (1, 2, 3)
}


@_rule(" ".join(_IMAGE_RANKS) + " group_norm interpolate")
def _merge_into_batch(call: Call) -> Any:
    """For ops that treat each entry of dimension 0 by itself."""
    level, input = call.level, call.input
    rank = _IMAGE_RANKS.get(call.op.name, max(input.ndim, 2))
    if not (
        level.owns(input) and call.batches_only_input and input.ndim in (rank, rank - (call.op.name in _IMAGE_RANKS))
    ):
        return NotImplemented
    if input.ndim < rank:
        return call.run_on_batches()
    merged = call.run(lambda each: each.batch.flatten(0, 1) if level.owns(each) else each)
    return tree_map_only(Tensor, lambda each: level.wrap(each.unflatten(0, (level.size, len(input)))), merged)


@_rule("batch_norm")
def _batch_norm(call: Call) -> Any:
    return NotImplemented if call.named["training"] else _merge_into_batch(call)


@_rule("cross_entropy nll_loss")
def _class_loss(call: Call) -> Any:
    level, named = call.level, call.named
    input, target, reduction = named["input"], named["target"], named["reduction"]
    is_plain = all(named[name] is None for name in ("weight", "size_average", "reduce"))
    if not (is_plain and input.ndim >= 2 and target.ndim == input.ndim - 1 and reduction in ("mean", "none", "sum")):
        return NotImplemented
    merged = call.run(lambda each: level.unwrap(each).flatten(0, 1), reduction="none")
    losses = level.wrap(merged.unflatten(0, (level.size, len(input))))
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (target != named["ignore_index"]).sum()


@_rule("scaled_dot_product_attention")
def _attention(call: Call) -> Any:
    level, mask, ndim = call.level, call.named["attn_mask"], max(each.ndim for each in call.tensors)
    if min(each.ndim for each in call.tensors) < 2:
        return NotImplemented
    return level.wrap(
        call.run(lambda each: level.aligned(each if each is mask else level.wrap(level.unwrap(each)), ndim))
    )
