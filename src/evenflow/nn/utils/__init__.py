"""Tools that work on all the parameters of a model, and on batches of sequences."""

from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.nn.utils import rnn as rnn
from evenflow.nn.utils.clip_grad import (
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
    __name__, fusion=["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]
)
