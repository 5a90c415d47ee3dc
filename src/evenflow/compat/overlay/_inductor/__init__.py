"""The code generator behind PyTorch's `compile`."""

from evenflow.compiler import cudagraph_mark_step_begin as cudagraph_mark_step_begin
