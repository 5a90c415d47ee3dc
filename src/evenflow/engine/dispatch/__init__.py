"""How a call reaches its kernel: the op registry, cached plans, autocast and checked mode."""
