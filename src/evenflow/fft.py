"""Discrete Fourier transforms. They are declared in `evenflow.operators`."""

from evenflow.engine.dispatch import publishing as _publishing, registry as _registry

_publishing.serve_ops(__name__, _registry.FFT)
