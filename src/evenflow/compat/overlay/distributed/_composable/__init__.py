"""Ways to split a model that can be combined."""
