"""Ops that work along a dimension: sums, extremes, scans, sorting and searching."""
