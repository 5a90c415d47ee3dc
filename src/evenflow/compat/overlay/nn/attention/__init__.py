"""Additions to `nn.attention`."""
