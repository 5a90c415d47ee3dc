"""Discrete Fourier transforms. NumPy's pocketfft computes them."""
