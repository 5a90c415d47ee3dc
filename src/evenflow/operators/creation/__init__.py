"""Making tensors, copying and converting them, and exchanging them with Python and NumPy."""
