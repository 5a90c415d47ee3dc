"""Compares two modules layer by layer, for people who port a model."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from evenflow.nn import Module

_TOLERANCES = {"bfloat16": 5e-2, "float16": 5e-3, "float32": 1e-5, "float64": 1e-11}
_GRADIENT_ALLOWANCE = 10  # a gradient has been through the rounding of both passes

Arrays = dict[Any, Any]


@dataclass(frozen=True)
class Layer:
    """One call of a submodule. An error is the largest difference, over the reference's largest magnitude."""

    name: str
    kind: str
    output_error: float
    gradient_error: float
    """Over the gradients that the layer computes: those of its inputs and of its own parameters."""


@dataclass(frozen=True)
class Comparison:
    """The layers in the order in which they returned, and the first that departs, in its "output" or "gradient"."""

    layers: list[Layer]
    tolerance: float
    first: Layer | None = None
    departs_in: str | None = None

    def __str__(self) -> str:
        labels = [f"{layer.name} ({layer.kind})".strip() for layer in self.layers]
        width = max(map(len, labels))
        lines = [f"{'layer':{width}}  output    gradient"]
        verdict = f"No layer departs by more than {self.tolerance:g}."
        for label, layer in zip(labels, self.layers, strict=True):
            lines.append(f"{label:{width}}  {layer.output_error:<8.2e}  {layer.gradient_error:.2e}")
            if layer is self.first:
                verdict = f"The first layer to depart is {label}, in its {self.departs_in}."
        return "\n".join([*lines, verdict])


@dataclass
class _Call:
    kind: str
    outputs: Arrays = field(default_factory=dict)
    received: Arrays = field(default_factory=dict)
    gradients: Arrays = field(default_factory=dict)


def compare_modules(
    reference: Any, candidate: Any, /, *inputs: Any, tolerance: float | None = None, **keywords: Any
) -> Comparison:
    """Copy the weights of `reference` into `candidate`, run both forward and backward, and find where they differ.

    Each module is PyTorch's or evenflow's, on any device, and layers are paired by name. The inputs may be either
    library's tensors. The default tolerance suits the least precise dtype of the weights and inputs.
    """
    state = reference.state_dict()
    candidate.load_state_dict(_mapped(partial(_moved, candidate), state))
    if tolerance is None:
        dtypes = {_dtype(tensor) for tensor in _tensors([state, inputs, keywords])}
        tolerance = next((limit for dtype, limit in _TOLERANCES.items() if dtype in dtypes), _TOLERANCES["float32"])
    theirs, ours = _traced(reference, inputs, keywords), _traced(candidate, inputs, keywords)
    pairs = {name: (call, ours[name]) for name, call in theirs.items() if name in ours}
    layers = [
        Layer(name, x.kind, _error(x.outputs, y.outputs), _error(x.gradients, y.gradients))
        for name, (x, y) in pairs.items()
    ]
    if first := next((layer for layer in layers if layer.output_error > tolerance), None):
        return Comparison(layers, tolerance, first, "output")
    limit = tolerance * _GRADIENT_ALLOWANCE
    departing = [layer for layer in layers if layer.gradient_error > limit]
    # Blame the layer that received the right gradient, and passed on a wrong one.
    to_blame = (layer for layer in departing if _error(*(call.received for call in pairs[layer.name])) <= limit)
    first = next(itertools.chain(to_blame, departing), None)
    return Comparison(layers, tolerance, first, "gradient" if first else None)


def _traced(model: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, _Call]:
    """Run a model, and record each call of a submodule. A second call of `name` is `name#2`."""
    library, calls, counts = _library(model), {}, Counter[str]()
    running: list[tuple[_Call, list[tuple[Any, Any, int]]]] = []
    owners: dict[str, _Call] = {}

    def watch(tensor: Any, record: Arrays, key: int) -> None:
        if tensor.requires_grad:
            tensor.register_hook(lambda grad: None if grad is None else record.update({key: _array(grad)}))

    def before(module: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        # Each input is copied, so that its gradient comes from this layer alone, whatever else reads the input.
        call = _Call(type(module).__name__)
        copies = {id(x): (x, x.clone()) for x in args if _is_tensor(x) and x.requires_grad}
        own = tuple(copies[id(x)][1] if id(x) in copies else x for x in args)
        for place, tensor in enumerate(filter(_is_tensor, own)):
            watch(tensor, call.gradients, place)
        running.append((call, [(x, copy, copy._version) for x, copy in copies.values()]))
        return own

    def after(name: str, module: Any, args: object, output: object) -> None:
        call, copies = running.pop()
        for original, copy, version in copies:
            if copy._version != version:  # the layer worked in place
                original.copy_(copy)
        counts[name] += 1
        calls[name if counts[name] == 1 else f"{name}#{counts[name]}"] = call
        owners.setdefault(name, call)
        for place, tensor in enumerate(_tensors(output)):
            call.outputs[place] = _array(tensor)
            watch(tensor, call.received, place)

    with contextlib.ExitStack() as hooks, library.enable_grad():
        for name, module in model.named_modules():
            hooks.callback(module.register_forward_pre_hook(before).remove)
            hooks.callback(module.register_forward_hook(partial(after, name)).remove)
        moved = _mapped(partial(_moved, model), (inputs, keywords))
        leaves = [tensor.requires_grad_() for tensor in _tensors(moved[0]) if tensor.is_floating_point()]
        args = _mapped(lambda tensor: tensor.clone(), moved[0])  # a leaf cannot be changed in place
        outputs = [tensor for tensor in _tensors(model(*args, **moved[1])) if tensor.requires_grad]
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    if outputs:
        # The output gradient is not all ones, because the plain sum of a softmax or a norm has a zero gradient.
        noise = np.random.default_rng(0)
        seeds = [library.tensor(noise.standard_normal(tuple(output.shape))).to(output) for output in outputs]
        gradients = library.autograd.grad(outputs, [*parameters.values(), *leaves], seeds, allow_unused=True)
        for name, gradient in zip(parameters, gradients, strict=False):
            owner = name
            while owner not in owners:  # the nearest module that was called
                owner = owner.rpartition(".")[0]
            if gradient is not None:
                owners[owner].gradients[name] = _array(gradient)
    return calls


def _error(reference: Arrays, candidate: Arrays) -> float:
    if {key: x.shape for key, x in reference.items()} != {key: y.shape for key, y in candidate.items()}:
        return math.inf
    difference = scale = 0.0
    for key, x in reference.items():
        y = candidate[key]
        unequal = (x != y) & ~(np.isnan(x) & np.isnan(y))
        if unequal.any() and not (x.dtype.kind == y.dtype.kind == "f" and np.isfinite([x[unequal], y[unequal]]).all()):
            return math.inf
        difference = max(difference, float(np.abs(x[unequal].astype(float) - y[unequal]).max(initial=0)))
        scale = max(scale, float(np.abs(x[np.isfinite(x)]).max(initial=0)) if x.dtype.kind == "f" else 0)
    return difference / scale if scale else difference


def _library(model: Any) -> Any:
    return importlib.import_module("evenflow" if isinstance(model, Module) else "torch")


def _is_tensor(value: object) -> bool:
    return hasattr(value, "requires_grad") and hasattr(value, "detach")


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def _array(tensor: Any) -> Any:
    """A NumPy copy of the tensor, which later in-place changes do not affect."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if _dtype(tensor) == "bfloat16" else tensor).numpy().copy()


def _moved(model: Any, tensor: Any) -> Any:
    """A copy of a tensor in the library of a model, and on its device."""
    library = _library(model)
    device = next((each.device for each in itertools.chain(model.parameters(), model.buffers())), "cpu")
    return library.tensor(_array(tensor), dtype=getattr(library, _dtype(tensor)), device=device)


def _tensors(value: Any) -> Iterator[Any]:
    if _is_tensor(value):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(function, part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, part) for part in value)
    return function(value) if _is_tensor(value) else value
