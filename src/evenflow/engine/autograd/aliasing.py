"""Gives a gradient memory of its own wherever it has that in PyTorch.

A rule may return a view where PyTorch makes a new tensor: the gradient of `mean` is one value, expanded. That saves a
pass over memory, and is safe until user code receives a gradient and writes to it. So a backward pass in which any
user code does that copies such views, and no other pass does.
"""

from __future__ import annotations

from evenflow.engine.autograd.node import Grads, Node

# The ops whose gradient is their result's, or a view of that, in PyTorch too.
_SHARING = frozenset(
    f"{name}Backward0"
    for names in (
        "Alias Expand Permute SliceInverse Squeeze T Transpose UnsafeView Unsqueeze View",
        "Cat Clone Copy Scatter Stack ToCopy",
        "Complex ViewAsComplex ViewAsReal",
        "Add Addcdiv Addcmul Fmod Frac Mm Remainder Sub Sum",
    )
    for name in names.split()
)


def unshared(node: Node, given: Grads, results: Grads) -> Grads:
    """A node's `results`, with a copy of each that overlaps itself, another, or a gradient that it was `given`."""
    if node.is_custom or node.label in _SHARING:
        return results
    # Tensors on the same memory have the same version counter.
    taken = {id(grad._write_counter()) for grad in given if grad is not None}
    found: Grads = []
    for result in results:
        if result is None:
            found.append(None)
            continue
        counter = id(result._write_counter())
        found.append(result.clone() if counter in taken or result._meta.repeats_elements else result)
        taken.add(counter)
    return found
