"""The `numpy` backend: the same formulas as on every other, evaluated plainly on whole arrays."""

from evenflow.runtime.numpy.families import NumpyBackend

BACKEND = NumpyBackend()
