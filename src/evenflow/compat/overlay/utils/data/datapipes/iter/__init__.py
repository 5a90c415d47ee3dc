"""Pipelines that are iterated."""
