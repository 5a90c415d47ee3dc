"""Additions to `utils`."""
