"""Seeding, saving and restoring the default generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import SupportsInt

from evenflow.engine.generator import Generator, default_generator
from evenflow.engine.tensor import Tensor


def manual_seed(seed: SupportsInt) -> Generator:
    """Seed the random numbers of all devices. They are those that PyTorch draws on a CPU from this seed."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the random numbers from the system's entropy, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The last seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state, as a uint8 tensor."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore a state that `get_rng_state` gave."""
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(devices: object = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """Restore the generator's state on leaving the block. One generator serves all devices, so `devices` is ignored."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
