"""`vmap` runs a function once, and intercepts each op that it calls on a batched tensor.

The op runs by its batching rule if it has one. Otherwise its own Python may be made of ops that have rules. Failing
that, it runs once for each sample.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import evenflow
from evenflow.autograd import forward_ad  # noqa: F401  (it makes `Function.apply` interceptable)
from evenflow.core.pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten
from evenflow.core.shapes import wrap_dim
from evenflow.engine.dispatch.interception import STATE, Mode, Op, Role, call_with_modes, register
from evenflow.engine.dispatch.overrides import Args, Kwargs, arguments_in
from evenflow.engine.tensor import Tensor
from evenflow.func._batched import Level, debug_unwrap
from evenflow.func._batching_rules import Call, rule_for
from evenflow.operators.nn.recurrent import recur

register(recur, "recurrent layer", Role.STEP)
register(evenflow.autograd.grad, "grad", Role.CALLBACK)

# These change a tensor itself and not its elements, so a loop would change only its temporary samples.
_REBINDING = frozenset(
    {
        "as_strided_",
        "detach_",
        "requires_grad_",
        "resize_",
        "resize_as_",
        "set_",
        "squeeze_",
        "swapaxes_",
        "t_",
        "transpose_",
        "unsqueeze_",
    }
)
# Outside `operators.random` and dropout, these draw random numbers if their arguments say so.
_MAY_DRAW = frozenset(
    {"gumbel_softmax", "multi_head_attention_forward", "rrelu", "rrelu_", "scaled_dot_product_attention"}
)


class Batching(Level, Mode):
    """The mode of one call of `vmap`."""

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__(size)
        self._randomness = randomness
        # Buffers, by id, where the loop stacked what should be views. A write to one would not reach its base.
        self._copied_views: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def accepts(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        if op.role is Role.PRIMITIVE:
            return False
        return any(map(self.owns, arguments_in(args, kwargs))) or (
            _may_draw(op) and _draws(Call(self, op, args, kwargs))
        )

    def handle(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        call = Call(self, op, args, kwargs)
        if _may_draw(op) and _draws(call):
            return self._run_random(call)
        if op.name in _REBINDING:
            raise RuntimeError(f"vmap: `{op.name}` cannot change a batched tensor; use the out-of-place form")
        if not all(map(self.owns, call.updated_statistics)):
            raise RuntimeError(
                f"vmap: `{op.name}` would update one set of running statistics from every sample; "
                "use eval(), or func.replace_all_batch_norm_modules_"
            )
        rule, result = rule_for(op), NotImplemented
        if call.mutates:
            if id(debug_unwrap(call.input)._buffer) in self._copied_views:
                raise NotImplementedError(f"vmap: `{op.name}` writes through a view that has no batching rule")
            result = self._with_mode_on(rule, call) if rule else NotImplemented
        elif not (op.is_internal or call.updated_statistics):
            result = self._try_batched(call, rule)
        return self._loop(call) if result is NotImplemented else result

    def _try_batched(self, call: Call, rule: Callable[[Call], Any] | None) -> Any:
        """The result by the rule or the op's own code. If the arguments are wrong, the loop will raise the error."""
        with contextlib.suppress(Exception):
            if rule and (result := self._with_mode_on(rule, call)) is not NotImplemented:
                return result
        # This stops at the first line that reaches for a batched tensor's memory.
        with contextlib.suppress(Exception):
            return self._with_mode_on(call.op.original, *call.args, **call.kwargs)
        return NotImplemented

    def _with_mode_on(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return call_with_modes((*STATE.modes, self), function, *args, **kwargs)

    def _run_random(self, call: Call) -> Any:
        name, is_batched = call.op.name, any(map(self.owns, call.tensors))
        if self._randomness == "error":
            raise RuntimeError(f"vmap: `{name}` draws random numbers; pass randomness='same' or 'different'")
        if self._randomness == "different":
            return self._loop(call)
        if not is_batched:
            return call.op.function(*call.args, **call.kwargs)
        generator = call.kwargs.get("generator") or evenflow.default_generator
        return self._loop(call, functools.partial(generator.set_state, generator.get_state()))

    def _loop(self, call: Call, before_each: Callable[[], object] = lambda: None) -> Any:
        name = call.op.name
        if not self.size:
            raise RuntimeError(f"vmap: `{name}` runs once for each sample, and the batch is empty")
        # Autograd cannot follow a write to the results of `unbind`, but their gradient is much cheaper.
        split = (lambda batch: [batch[n] for n in range(self.size)]) if call.mutates else Tensor.unbind
        samples = {id(each): split(each.batch) for each in call.tensors if self.owns(each)}
        shared = {each: each._version for each in call.tensors if not self.owns(each)}
        changes = {"retain_graph": True} if call.op.function is evenflow.autograd.grad else {}
        results = []
        for number in range(self.size):
            before_each()
            chosen = {key: batch[number] for key, batch in samples.items()}
            results.append(call.run(lambda each: chosen.get(id(each), each), **changes))  # noqa: B023
            if any(each._version != version for each, version in shared.items()):
                raise RuntimeError(f"vmap: `{name}` writes each sample's result to one tensor that is not batched")
        if call.mutates:
            return results[0] if results[0] is None else call.kwargs.get("out", call.input)
        stacked = tree_map(functools.partial(self._stacked, name), *results)
        given = {id(debug_unwrap(each)._buffer) for each in call.tensors}
        for first, whole in zip(tree_leaves(results[0]), tree_leaves(stacked), strict=True):
            if first is not None and id(debug_unwrap(first)._buffer) in given:
                buffer = debug_unwrap(whole)._buffer
                self._copied_views[id(buffer)] = buffer
        return stacked

    def _stacked(self, name: str, *samples: Any) -> Tensor | None:
        if samples[0] is not None and not isinstance(samples[0], Tensor):
            raise RuntimeError(f"vmap: `{name}` reads the values of a batched tensor, which differ between samples")
        if samples[0] is not None and any(each.shape != samples[0].shape for each in samples):
            raise RuntimeError(f"vmap: the results of `{name}` have another shape for each sample")
        return None if samples[0] is None else self.wrap(evenflow.stack(samples))


def _may_draw(op: Op) -> bool:
    return op.name in _MAY_DRAW or ".operators.random" in op.module or op.module.endswith(".dropout")


def _draws(call: Call) -> bool:
    if ".operators.random" in call.op.module:
        return True
    named = call.named
    return bool(named.get("training", named.get("train", True)) and named.get("p", named.get("dropout_p", 1)))


def active_levels() -> list[Level]:
    """The calls of `vmap` that this thread is in, the outermost first."""
    return [mode for mode in STATE.modes if isinstance(mode, Batching)]


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies `func` to each slice of its arguments along `in_dims`, and stacks along `out_dims`.

    A dimension of None leaves an argument whole. `randomness` is "error", "same" or "different" for each sample.
    `chunk_size` bounds how many samples run at once.
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: got randomness={randomness!r}; it takes 'error', 'same' or 'different'")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: got chunk_size={chunk_size}; it takes None or a positive number")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten(args)
        dims = _dim_of_each_leaf("in_dims", in_dims, args)
        batches = {
            n: _batch_first(leaf, dim)
            for n, (leaf, dim) in enumerate(zip(leaves, dims, strict=True))
            if dim is not None
        }
        sizes = {len(batch) for batch in batches.values()}
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions have sizes {sorted(sizes)}; it takes tensors with one size")
        (size,) = sizes

        def run(start: int, count: int) -> Any:
            chunk = batches if count == size else {n: batch.narrow(0, start, count) for n, batch in batches.items()}
            with Batching(count, randomness) as level:
                samples = [level.wrap(chunk[n]) if n in chunk else leaf for n, leaf in enumerate(leaves)]
                outputs = func(*tree_unflatten(samples, structure), **kwargs)
            return _unwrapped(level, outputs, out_dims)

        if chunk_size is None or chunk_size >= size:
            return run(0, size)
        state, chunks = evenflow.get_rng_state(), []
        for start in range(0, size, chunk_size):
            if randomness == "same":
                evenflow.set_rng_state(state)
            chunks.append(run(start, min(chunk_size, size - start)))
        each_dim = iter(_dim_of_each_leaf("out_dims", out_dims, chunks[0]))
        return tree_map(lambda *parts: _joined(parts, next(each_dim)), *chunks)

    return mapped


def _joined(parts: Sequence[Any], dim: int | None) -> Any:
    return parts[0] if dim is None else evenflow.cat(parts, dim)


def _dim_of_each_leaf(name: str, dims: Any, tree: Any) -> list[int | None]:
    """`dims` has the structure of the top of `tree`, and each of its entries serves all the leaves below it."""
    if isinstance(tree, Tensor) and isinstance(dims, tuple) and len(dims) == 1:
        (dims,) = dims
    given, structure = tree_flatten(dims)
    if not all(dim is None or type(dim) is int for dim in given):
        raise ValueError(f"vmap: got {name}={dims}; each entry must be an int or None")
    try:
        parts = structure.flatten_up_to(tree)
    except ValueError:
        raise ValueError(f"vmap: {name}={dims} does not match the structure of the values") from None
    return [dim for dim, part in zip(given, parts, strict=True) for _ in tree_leaves(part)]


def _batch_first(value: object, dim: int) -> Tensor:
    if not isinstance(value, Tensor):
        raise ValueError(f"vmap: got a {type(value).__name__} to map over; give it an `in_dims` entry of None")
    if not -value.ndim <= dim < value.ndim:
        raise ValueError(f"vmap: cannot map over dimension {dim} of a tensor of shape {list(value.shape)}")
    return value.movedim(dim, 0) if dim else value


def _unwrapped(level: Level, outputs: Any, out_dims: Any) -> Any:
    leaves, structure = tree_flatten(outputs)
    results = []
    for leaf, dim in zip(leaves, _dim_of_each_leaf("out_dims", out_dims, outputs), strict=True):
        if level.owns(leaf) if dim is None else not isinstance(leaf, Tensor):
            wanted = "the same for all samples" if dim is None else f"a tensor, not {type(leaf).__name__}"
            raise ValueError(f"vmap: an output with an `out_dims` entry of {dim} must be {wanted}")
        results.append(leaf if dim is None else level.unwrap(leaf).movedim(0, wrap_dim("vmap", dim, leaf.ndim + 1)))
    return tree_unflatten(results, structure)
