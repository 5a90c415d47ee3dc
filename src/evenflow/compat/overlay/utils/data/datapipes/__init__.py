"""Datasets that are built as pipelines."""
