"""CUDA's view of the generator that all devices share."""

from __future__ import annotations

from collections.abc import Iterable

from evenflow import random
from evenflow.core.devices import DeviceLike
from evenflow.engine.tensor import Tensor
from evenflow.runtime import gpu_count, usable


def manual_seed(seed: int) -> None:
    """Seed the generator that all devices share, if one of them is a CUDA device."""
    if gpu_count("cuda"):
        random.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """The generator's state, as a uint8 tensor."""
    usable(device)
    return random.get_rng_state()


def get_rng_state_all() -> list[Tensor]:
    """The generator's state, once for each CUDA device."""
    return [get_rng_state(index) for index in range(gpu_count("cuda"))]


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Restore a state that `get_rng_state` gave, if there is a CUDA device."""
    if gpu_count("cuda"):
        random.set_rng_state(new_state)


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore the states that `get_rng_state_all` gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
