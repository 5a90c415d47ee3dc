"""Additions to `utils.data`."""
