"""Reverse-mode differentiation: the graph, derivative rules and the backward pass."""
