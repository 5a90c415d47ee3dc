"""Changing the memory format of convolution weights only."""

from __future__ import annotations

from typing import TypeVar

from evenflow.core.strides import MemoryFormat
from evenflow.nn.modules import conv
from evenflow.nn.modules.module import Module

_M = TypeVar("_M", bound=Module)


def _convert(module: _M, kinds: tuple[type, ...], memory_format: MemoryFormat) -> _M:
    for each in module.modules():
        if isinstance(each, kinds):
            each.weight.data = each.weight.data.clone(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(module: _M, memory_format: MemoryFormat) -> _M:
    """Give the weight of every 2-D convolution in the module this format. Returns the module."""
    return _convert(module, (conv.Conv2d, conv.ConvTranspose2d), memory_format)


def convert_conv3d_weight_memory_format(module: _M, memory_format: MemoryFormat) -> _M:
    """Give the weight of every 3-D convolution in the module this format. Returns the module."""
    return _convert(module, (conv.Conv3d, conv.ConvTranspose3d), memory_format)
