"""Layers, and the `Module` class that holds them."""

from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.nn import (
    attention as attention,
    functional as functional,
    init as init,
    parallel as parallel,
    utils as utils,
)
from evenflow.nn.modules import *  # noqa: F403
from evenflow.nn.modules import _ON_FIRST_USE
from evenflow.nn.modules._layer import factory_kwargs as factory_kwargs
from evenflow.nn.parallel import DataParallel as DataParallel
from evenflow.nn.parameter import (
    Buffer as Buffer,
    Parameter as Parameter,
    UninitializedBuffer as UninitializedBuffer,
    UninitializedParameter as UninitializedParameter,
)

factory_kwargs.__module__ = __name__
_serve_lazily(__name__, modules=[name for names in _ON_FIRST_USE.values() for name in names])
