"""The source of all randomness: PyTorch's Mersenne Twister stream, drawn on the host for every device."""

from __future__ import annotations

import operator
import os
import struct
import threading
from typing import Self, cast

import numpy as np

from evenflow.core import dtypes
from evenflow.core.concurrency import StripedLock
from evenflow.core.devices import CPU, Device, DeviceLike
from evenflow.core.meta import packed_meta
from evenflow.engine.tensor import Tensor, allocate, tensor_from_host
from evenflow.runtime import backend_of, usable
from evenflow.runtime.interface import Array, temporary
from evenflow.runtime.observer import CURRENT
from evenflow.runtime.shared.host import HostBackend

_LOCKS = StripedLock(16)
_DEFAULT_SEED = 67280421310721
_WORDS = 624  # in the twister's state
_MANY_WORDS = 1 << 15  # from here on, a faster kernel pays for taking the state out of NumPy and putting it back

# PyTorch's layout, so that checkpoints carry over: the seed, 1 + the words left, whether it is seeded, the next
# word's index, the words, the spare normal sample and whether there is one.
_STATE = struct.Struct(f"<QiiQ{_WORDS}Q8xd8xi12x")


class Generator:
    """A stream of random numbers. It can be used with any device, and gives the same numbers on each.

    Threads may share one: each draw takes its own part of the stream.
    """

    def __init__(self, device: DeviceLike = CPU) -> None:
        self.device = Device(device)
        if self.device is not CPU:  # the default generator must not load LLVM on import
            usable(self.device)
        self.manual_seed(_DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream. Only the seed's low 32 bits choose it."""
        if not -(2**63) <= (seed := operator.index(seed)) < 2**64:
            raise ValueError(f"manual_seed: the seed {seed} does not fit in 64 bits")
        with self._lock:
            self._seed = seed % 2**64
            self._started: np.random.RandomState | None = None
            self._spare_normal: float | None = None  # normal samples come in pairs
        return self

    def seed(self) -> int:
        """Restart the stream from the system's entropy, and return the seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream began with."""
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as a uint8 tensor that PyTorch accepts too."""
        with self._lock:
            state = self._twister.get_state(legacy=False)["state"]
            index, spare = state["pos"], self._spare_normal
            header = self._seed, _WORDS + 1 - index, 1, index % _WORDS
        packed = _STATE.pack(*header, *state["key"].tolist(), spare or 0.0, spare is not None)
        return tensor_from_host(
            np.frombuffer(bytearray(packed), np.uint8), packed_meta(dtypes.uint8, (_STATE.size,), CPU)
        )

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a position that `get_state` gave."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: the state must be a uint8 tensor from get_state()")
        packed = backend_of(new_state.device).to_host(new_state).tobytes()
        if len(packed) != _STATE.size:
            raise RuntimeError(f"set_state: got {len(packed)} bytes; a state has {_STATE.size}")
        seed, left, is_seeded, _, *words, spare, has_spare = _STATE.unpack(packed)
        if not (is_seeded and 0 < left <= _WORDS):
            raise RuntimeError("set_state: the bytes are not a state that get_state() gave")
        key = np.array(words, np.uint64).astype(np.uint32)
        with self._lock:
            self.manual_seed(seed)
            self._twister.set_state({"bit_generator": "MT19937", "state": {"key": key, "pos": _WORDS + 1 - left}})
            self._spare_normal = spare if has_spare else None
        return self

    def clone_state(self) -> Generator:
        """An independent generator at the same position in the stream."""
        return Generator(self.device).set_state(self.get_state())

    __copy__ = clone_state

    @property
    def _lock(self) -> threading.RLock:
        """Hold it while using `_twister` or `_spare_normal`."""
        CURRENT.observer.untraceable("uses random numbers")
        return _LOCKS.of(self)

    @property
    def _twister(self) -> np.random.RandomState:
        # Made on first use, as numpy.random is slow to import.
        if self._started is None:
            self._started = np.random.RandomState(self._seed % 2**32)
        return self._started

    def _words(self, count: int, bits: int) -> Array:
        """The next unsigned words of 32 or 64 bits."""
        dtype = np.uint32 if bits == 32 else np.uint64
        launch = backend_of(CPU).twister(count * bits // 32, bits == 64) if count >= _MANY_WORDS else None
        with self._lock:
            if launch is None:
                return self._twister.randint(0, 1 << bits, count, dtype)
            before, words = (
                self._twister.get_state(legacy=False)["state"],
                backend_of(CPU).allocator(count * bits // 8)(),
            )
            state = np.append(before["key"], before["pos"]).astype(np.uint32)
            launch(temporary(words), temporary(state.view(np.uint8)))
            self._twister.set_state({"bit_generator": "MT19937", "state": {"key": state[:-1], "pos": int(state[-1])}})
        return cast(Array, words.view(dtype))

    def _permutation(self, count: int, device: Device) -> Tensor:
        """The integers below `count`, shuffled, on `device` if its memory is the host's and otherwise on `cpu`."""
        device = device if backend_of(device).is_host else CPU
        order, steps = allocate(packed_meta(dtypes.int64, (count,), device)), max(count - 1, 0)
        words = tensor_from_host(self._words(steps, 32), packed_meta(dtypes.uint32, (steps,), device))
        backend = cast(HostBackend, backend_of(device))
        backend.expecting(backend.shuffle(count), (order._meta, words._meta))(order, words)
        return order


default_generator = Generator()
default_generator.seed()


def generator_for(op: str, generator: Generator | None) -> Generator:
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"{op}: `generator` must be a Generator, not {type(generator).__name__}")
    return generator or default_generator
