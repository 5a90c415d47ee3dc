"""Automatic differentiation."""

from evenflow.autograd import functional as functional, graph as graph
from evenflow.autograd.anomaly_mode import (
    detect_anomaly as detect_anomaly,
    set_detect_anomaly as set_detect_anomaly,
)
from evenflow.autograd.function import Function as Function
from evenflow.autograd.gradcheck import gradcheck as gradcheck, gradgradcheck as gradgradcheck
from evenflow.autograd.variable import Variable as Variable
from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.engine.autograd.backward import backward as backward, grad as grad
from evenflow.engine.autograd.grad_mode import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)

_serve_lazily(__name__)

_adopt_exports(__name__)
