"""Sparse tensors in coordinate (COO) format."""
