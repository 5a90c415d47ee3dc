"""Samplers that use a varying number of random words for each sample, and so run on the host one sample at a time."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from evenflow.engine.generator import Generator
from evenflow.runtime.interface import Array

# Up to this many samples follow PyTorch's stream, at a few microseconds each. More come from NumPy's compiled samplers.
_MOST_IN_PYTHON = 4096
_SMALL_MEAN = 10  # below it a count is simulated event by event


class Stream:
    """Single samples from a generator, whose lock the caller holds."""

    def __init__(self, generator: Generator) -> None:
        self._generator, self._word = generator, generator._twister._bit_generator.random_raw

    def uniform(self) -> float:
        return float((self._word() << 32 | self._word()) % 2**53 / 2**53)

    def normal(self) -> float:
        spare, self._generator._spare_normal = self._generator._spare_normal, None
        if spare is not None:
            return spare
        angle, radius = math.tau * self.uniform(), math.sqrt(-2 * math.log1p(-self.uniform()))
        self._generator._spare_normal = radius * math.sin(angle)
        return radius * math.cos(angle)

    def standard_gamma(self, shape: float) -> float:
        """By rejection from the cube of a normal variable (Marsaglia and Tsang, 2000)."""
        if not 0 < shape < math.inf:
            return shape
        if shape < 1:
            return math.pow(1 - self.uniform(), 1 / shape) * self.standard_gamma(shape + 1)
        centre = shape - 1 / 3
        while True:
            z = self.normal()
            cube = (1 + z / math.sqrt(9 * centre)) ** 3
            if cube > 0 and math.log1p(-self.uniform()) < z * z / 2 + centre * (1 - cube + math.log(cube)):
                return centre * cube

    def poisson(self, rate: float) -> float:
        if rate < _SMALL_MEAN:
            count, product = 0, self.uniform() if rate else 0
            while product > math.exp(-rate):
                count, product = count + 1, product * self.uniform()
            return count
        b = 0.931 + 2.53 * math.sqrt(rate)
        return self._transformed_rejection(
            hat=(0.02483 * b - 0.059, b, rate + 0.43),
            height=1.1239 + 1.1328 / (b - 3.4),
            safe_level=0.9277 - 3.6224 / (b - 2),
            log_mass=lambda k: k * math.log(rate) - rate - math.lgamma(k + 1),
        )

    def binomial(self, trials: float, chance: float) -> float:
        if chance > 0.5:
            return trials - self.binomial(trials, 1 - chance)
        if not trials * chance:
            return 0
        if trials * chance < _SMALL_MEAN:  # add up the geometric waits between successes
            count, used = -1, 0.0
            while used <= trials:
                wait = math.log(self.uniform() or 2**-53) / math.log1p(-chance)
                count, used = count + 1, used + math.ceil(min(wait, 2 * trials + 1))
            return count
        spread, mode = math.sqrt(trials * chance * (1 - chance)), math.floor((trials + 1) * chance)
        log_odds, b = math.log(chance / (1 - chance)), 1.15 + 2.53 * spread

        def log_weight(k: int) -> float:
            return k * log_odds - math.lgamma(k + 1) - math.lgamma(trials - k + 1) if k <= trials else -math.inf

        return self._transformed_rejection(
            hat=(0.0248 * b + 0.01 * chance - 0.0873, b, trials * chance + 0.5),
            height=(2.83 + 5.1 / b) * spread,
            safe_level=0.92 - 4.2 / b,
            log_mass=lambda k: log_weight(k) - log_weight(mode),
        )

    def _transformed_rejection(
        self, hat: tuple[float, float, float], height: float, safe_level: float, log_mass: Callable[[int], float]
    ) -> int:
        """A count, by the method of Hörmann's two papers of 1993. The callers' constants are from those."""
        a, b, centre = hat
        while True:
            u, level = self.uniform() - 0.5, self.uniform()
            if margin := 0.5 - abs(u):
                k = math.floor((2 * a / margin + b) * u + centre)
                if margin >= 0.07 and level <= safe_level:
                    return k
                if k >= 0 and (not level or math.log(level * height / (a / margin**2 + b)) <= log_mass(k)):
                    return k


def draw(sampler: str, generator: Generator, *parameters: Array) -> Array:
    """A float64 sample for each element of the parameters, which have one shape. `sampler` names a method above."""
    with generator._lock:
        if parameters[0].size <= _MOST_IN_PYTHON:
            samples = map(getattr(Stream(generator), sampler), *(each.ravel().tolist() for each in parameters))
            return np.fromiter(samples, np.float64).reshape(parameters[0].shape)
        compiled = np.random.default_rng(generator._words(4, 32))
    return np.asarray(getattr(compiled, sampler)(*parameters), np.float64)
