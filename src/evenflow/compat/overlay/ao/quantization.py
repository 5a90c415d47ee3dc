"""Quantization by observers, which torchvision has models for."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "DeQuantStub QuantStub")
