"""`backward` and `grad`: their arguments become a `Pass`."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union, overload

from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.grad_mode import call_in_mode
from evenflow.engine.autograd.graph import edge_of
from evenflow.engine.autograd.node import Edge, GradientEdge, Grads, Node
from evenflow.engine.autograd.traversal import Pass
from evenflow.engine.dispatch.checked_mode import checked
from evenflow.runtime.interface import Strided

if TYPE_CHECKING:
    from evenflow.engine.tensor import Tensor

Place: TypeAlias = Union["Tensor", GradientEdge]
Places: TypeAlias = Place | Iterable[Place]
Seeds: TypeAlias = Union["Tensor", Sequence["Tensor | None"], None]


class _Running(threading.local):
    current: Pass | None = None
    epilogue: list[Callable[[], None]] | None = None


_RUNNING = _Running()


def current_pass() -> Pass:
    """The innermost pass that this thread is running, for a hook to ask about."""
    assert _RUNNING.current is not None
    return _RUNNING.current


def epilogue() -> list[Callable[[], None]]:
    """The callbacks that this thread's outermost pass runs after it succeeds. Hooks may append to the list."""
    if _RUNNING.epilogue is None:
        raise RuntimeError("a callback can be queued only during a backward pass")
    return _RUNNING.epilogue


def backward(
    tensors: Places,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Seeds = None,
    inputs: Places | Mapping[str, Tensor] | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    if grad_variables is not None:
        warnings.warn("backward: `grad_variables` is now called `grad_tensors`", FutureWarning, stacklevel=2)
        if grad_tensors is not None:
            raise RuntimeError("backward: got `grad_tensors` and `grad_variables`; pass only the first")
        grad_tensors = grad_variables
    wanted = []
    if inputs is not None:
        chosen = _places(inputs)
        wanted = _input_edges("backward", chosen)
        for each in chosen:
            if not isinstance(each, GradientEdge):
                each.retain_grad()
    _run("backward", _places(tensors), grad_tensors, wanted, retain_graph, create_graph)


@overload
def grad(outputs: Places, inputs: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> dict[str, Tensor]: ...
@overload
def grad(outputs: Places, inputs: Places, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]: ...
def grad(
    outputs: Places,
    inputs: Places | Mapping[str, Tensor],
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`, as a tuple, or as a dict for a dict. No leaf changes.

    With `is_grads_batched`, the first dimension of `grad_outputs` is a batch, and each of its entries takes one pass.
    """
    if not only_inputs:
        warnings.warn("grad: `only_inputs` has no effect; use backward() for other leaves", FutureWarning, stacklevel=2)
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True allows unused inputs, so leave out allow_unused=False")
    chosen = _places(inputs)
    if materialize_grads and any(isinstance(each, GradientEdge) for each in chosen):
        raise RuntimeError("grad: materialize_grads=True takes tensors as inputs, not a GradientEdge")
    run = _run_batched if is_grads_batched else _run
    found = run("grad", _places(outputs), grad_outputs, _input_edges("grad", chosen), retain_graph, create_graph)
    for index, tensor in enumerate(chosen):
        if found[index] is None and materialize_grads:
            found[index] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif found[index] is None and not allow_unused:
            raise RuntimeError(f"grad: input {index} was not used to compute the outputs; allow_unused=True gives None")
    return dict(zip(inputs, found, strict=True)) if isinstance(inputs, Mapping) else tuple(found)


def gradients_through(
    function: Callable[..., Places], inputs: Sequence[Any], seed: Seeds, needs: Sequence[bool]
) -> Grads:
    """The recorded gradients of `function(*inputs)`. Fused ops use it on their composed form, for higher orders."""
    # Copies keep apart inputs that are one tensor, or that depend on each other.
    copies = [each.clone() if needed else each for each, needed in zip(inputs, needs, strict=True)]
    found = iter(grad(function(*copies), itertools.compress(copies, needs), seed, create_graph=True))
    return [next(found) if needed else None for needed in needs]


def _run(
    op: str, roots: Sequence[Place], seeds: Seeds, wanted: Sequence[Edge], retain_graph: bool | None, create_graph: bool
) -> Grads:
    given = _one_for_each(op, roots, seeds)
    start = Node(op, [_required_edge(op, "output", index, root) for index, root in enumerate(roots)])
    walk = Pass(start, wanted, create_graph if retain_graph is None else retain_graph, captures=op == "grad")
    outer_pass, outer_epilogue = _RUNNING.current, _RUNNING.epilogue
    own: list[Callable[[], None]] = []
    try:
        _RUNNING.current, _RUNNING.epilogue = walk, own if outer_epilogue is None else outer_epilogue
        call_in_mode(create_graph, walk.run, [_seed(op, root, seed) for root, seed in zip(roots, given, strict=True)])
        for callback in own:
            with checked(False):
                call_in_mode(False, callback)
    finally:
        _RUNNING.current, _RUNNING.epilogue = outer_pass, outer_epilogue
    return [walk.captured.get(edge) for edge in wanted]


def _run_batched(
    op: str, roots: Sequence[Place], seeds: Seeds, wanted: Sequence[Edge], retain_graph: bool | None, create_graph: bool
) -> Grads:
    batches = [each for each in _one_for_each(op, roots, seeds) if each is not None and each.ndim]
    if len(batches) != len(roots) or len(sizes := set(map(len, batches))) != 1:
        raise ValueError(f"{op}: with is_grads_batched, each output takes gradients with the same first dimension")
    if not (count := sizes.pop()):
        raise IndexError(f"{op}: the batch of gradients is empty")
    found: Grads = [None] * len(wanted)

    def fill(number: int) -> None:
        entries = [batch[number] for batch in batches]
        for index, each in enumerate(
            _run(op, roots, entries, wanted, number < count - 1 or retain_graph, create_graph)
        ):
            if each is not None:
                whole = found[index]
                found[index] = whole = each.new_zeros((count, *each.shape)) if whole is None else whole
                whole[number] = each

    for number in range(count):
        call_in_mode(create_graph, fill, number)
    return found


def _places(given: Places | Mapping[str, Tensor]) -> tuple[Any, ...]:
    if isinstance(given, (Strided, GradientEdge)):
        return (given,)
    return tuple(given.values() if isinstance(given, Mapping) else given)


def _one_for_each(op: str, roots: Sequence[Place], seeds: Seeds) -> Sequence[Tensor | None]:
    given: Sequence[Tensor | None] = [None] * len(roots) if seeds is None else as_tuple(seeds, Strided)
    if len(given) != len(roots):
        raise RuntimeError(f"{op}: got {len(roots)} outputs and {len(given)} gradients; each output takes one")
    for seed in given:
        if seed is not None and not isinstance(seed, Strided):
            raise TypeError(f"{op}: a gradient must be a tensor or None, not {type(seed).__name__}")
    return given


def _input_edges(op: str, inputs: Sequence[Place]) -> list[Edge]:
    if not inputs:
        raise RuntimeError(f"{op}: `inputs` is empty")
    return [_required_edge(op, "input", index, each) for index, each in enumerate(inputs)]


def _required_edge(op: str, role: str, index: int, place: Place) -> Edge:
    edge = (place.node._internal(), place.output_nr) if isinstance(place, GradientEdge) else edge_of(place)
    if edge is None:
        raise RuntimeError(f"{op}: {role} {index} does not require grad and has no grad_fn")
    return edge


def _seed(op: str, output: Place, seed: Tensor | None) -> Tensor:
    """The gradient that a pass starts with at one output."""
    meta = output.node._internal().metas[output.output_nr] if isinstance(output, GradientEdge) else output._meta
    if seed is not None:
        if seed._meta.shape != meta.shape:
            raise RuntimeError(f"{op}: got a gradient of shape {list(seed.shape)} for an output of {list(meta.shape)}")
        if seed._meta.dtype.is_complex != meta.dtype.is_complex:
            raise RuntimeError(f"{op}: got a {seed.dtype.name} gradient for a {meta.dtype.name} output; convert it")
        return seed
    if meta.dtype.is_complex:
        raise RuntimeError(f"{op}: a {meta.dtype.name} output needs a gradient; only a real scalar implies one")
    if meta.numel != 1:
        raise RuntimeError(f"{op}: an output of shape {list(meta.shape)} needs a gradient; only a scalar implies one")
    if isinstance(output, GradientEdge):
        from evenflow.engine.tensor import allocate  # that module imports this one

        return allocate(meta).fill_(1)
    return output.new_ones(meta.shape)
