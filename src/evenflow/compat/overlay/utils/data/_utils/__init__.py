"""The internals of `DataLoader`."""
