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
from evenflow.nn.parallel import DataParallel as DataParallel
from evenflow.nn.parameter import Buffer as Buffer, Parameter as Parameter

_serve_lazily(__name__)
