"""Composable transforms of functions: batching, gradients, Jacobians, and modules called as functions."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.func._batched import debug_unwrap as debug_unwrap
from evenflow.func._control import functionalize as functionalize
from evenflow.func._derivatives import (
    grad as grad,
    grad_and_value as grad_and_value,
    jvp as jvp,
    linearize as linearize,
    vjp as vjp,
)
from evenflow.func._jacobians import hessian as hessian, jacfwd as jacfwd, jacrev as jacrev
from evenflow.func._modules import (
    functional_call as functional_call,
    replace_all_batch_norm_modules_ as replace_all_batch_norm_modules_,
    stack_module_state as stack_module_state,
)
from evenflow.func._rearrange import rearrange as rearrange
from evenflow.func._vmap import vmap as vmap

_adopt_exports(__name__)
_serve_lazily(__name__)
