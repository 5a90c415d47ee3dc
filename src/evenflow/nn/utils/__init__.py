"""Tools that work on all the parameters of a model, and on batches of sequences."""

import sys as _sys
from types import ModuleType as _ModuleType

from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.nn.utils import rnn as rnn
from evenflow.nn.utils.clip_grad import (
    clip_grad_norm as clip_grad_norm,
    clip_grad_norm_ as clip_grad_norm_,
    clip_grad_value_ as clip_grad_value_,
    clip_grads_with_norm_ as clip_grads_with_norm_,
    get_total_norm as get_total_norm,
)
from evenflow.nn.utils.convert_parameters import (
    parameters_to_vector as parameters_to_vector,
    vector_to_parameters as vector_to_parameters,
)

_serve_lazily(
    __name__,
    fusion=["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"],
    init=["skip_init"],
    memory_format=["convert_conv2d_weight_memory_format", "convert_conv3d_weight_memory_format"],
    spectral_norm=["remove_spectral_norm", "spectral_norm"],
    weight_norm=["remove_weight_norm", "weight_norm"],
)


class _Package(_ModuleType):
    """`weight_norm` and `spectral_norm` stay functions when Python binds the submodules of those names."""

    def __setattr__(self, name: str, value: object) -> None:
        is_shadowing = isinstance(value, _ModuleType) and name in ("spectral_norm", "weight_norm")
        super().__setattr__(name, getattr(value, name) if is_shadowing else value)


_sys.modules[__name__].__class__ = _Package
