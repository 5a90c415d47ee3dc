"""Helpers that more than one backend uses."""
