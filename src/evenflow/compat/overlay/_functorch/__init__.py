"""The internals of `func`, and of the compiler's autograd."""
