"""Whole Jacobians, as Jacobian products mapped over the unit vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import evenflow
from evenflow.core.pytree import TreeSpec, tree_leaves, tree_map_only, tree_unflatten
from evenflow.engine.tensor import Tensor
from evenflow.func._derivatives import ArgNums, Recording, with_chosen_arguments
from evenflow.func._vmap import vmap


def _unit_vectors(op: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """For each tensor, its part of each unit vector of all the tensors' elements together."""
    if not all(isinstance(each, Tensor) and each.is_floating_point() for each in tensors):
        raise RuntimeError(f"{op}: the inputs and outputs must be real floating tensors")
    sizes = [each.numel() for each in tensors]
    total = sum(sizes)
    columns = evenflow.eye(total, device=tensors[0].device).split(sizes, 1)
    return [part.reshape(total, *each.shape).to(each.dtype) for part, each in zip(columns, tensors, strict=True)]


def _nested(blocks: Sequence[Sequence[Tensor]], outputs: TreeSpec, inputs: TreeSpec, argnums: ArgNums) -> Any:
    """The block of each output and input, nested as the outputs are and within that as the inputs are."""
    rows = [tree_unflatten(row, inputs) for row in blocks]
    return tree_unflatten(rows if isinstance(argnums, tuple) else [row[0] for row in rows], outputs)


def jacrev(
    func: Callable[..., Any],
    argnums: ArgNums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
    _preallocate_and_copy: bool = False,
) -> Callable[..., Any]:
    """A function that returns the Jacobian of `func`, with one backward pass for each element of the output."""
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: got chunk_size={chunk_size}; it takes None or a positive number")

    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        run = Recording("jacrev", *with_chosen_arguments("jacrev", func, argnums, args, kwargs), has_aux)
        units, sizes = _unit_vectors("jacrev", run.outputs), [each.numel() for each in run.outputs]
        by_input = vmap(run.pull_back)(units) if sum(sizes) else [x.new_zeros(0, *x.shape) for x in run.inputs]
        blocks = [
            [part.reshape(output.shape + input.shape) for part, input in zip(parts, run.inputs, strict=True)]
            for output, *parts in zip(run.outputs, *(each.split(sizes) for each in by_input), strict=True)
        ]
        jacobian = _nested(blocks, run.output_structure, run.input_structure, argnums)
        return (jacobian, run.aux) if has_aux else jacobian

    return call


def jacfwd(
    func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """A function that returns the Jacobian of `func`, from one run on a batch with a sample for each input element."""

    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        partial, primals = with_chosen_arguments("jacfwd", func, argnums, args, kwargs)
        inputs, runs = tree_leaves(primals), []

        def push_forward(tangents: Sequence[Tensor]) -> Any:
            runs.append(run := Recording("jacfwd", partial, primals, has_aux, is_forward=True))
            return run.push_forward(tangents), [each for each in tree_leaves(run.aux) if isinstance(each, Tensor)]

        by_output, aux_batches = vmap(push_forward, out_dims=-1, randomness=randomness)(_unit_vectors("jacfwd", inputs))
        (run,), sizes = runs, [each.numel() for each in inputs]
        blocks = [
            [
                part.reshape(part.shape[:-1] + input.shape)
                for part, input in zip(row.split(sizes, -1), inputs, strict=True)
            ]
            for row in by_output
        ]
        jacobian = _nested(blocks, run.output_structure, run.input_structure, argnums)
        first_samples = (each[..., 0] for each in aux_batches)
        return (jacobian, tree_map_only(Tensor, lambda _: next(first_samples), run.aux)) if has_aux else jacobian

    return call


def hessian(func: Callable[..., Any], argnums: ArgNums = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives of `func`."""
    return jacfwd(jacrev(func, argnums), argnums)
