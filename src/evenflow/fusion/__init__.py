"""Recorded sequences of kernel launches, which run again without the Python that produced them."""
