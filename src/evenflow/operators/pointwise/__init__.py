"""Ops that apply a scalar formula to each element."""
