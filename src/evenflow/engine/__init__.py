"""Tensors, kernels, dispatch and autograd. The engine imports no op, and reaches the few that it needs as methods."""
