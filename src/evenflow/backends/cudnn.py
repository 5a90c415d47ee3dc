"""Switches for cuDNN."""

allow_tf32 = True
benchmark = False
deterministic = False
enabled = True


def version() -> int | None:
    """None, as in a build of PyTorch without cuDNN."""
    return None


def is_available() -> bool:
    """False: evenflow does not use cuDNN."""
    return False


def is_built() -> bool:
    """False: evenflow does not use cuDNN."""
    return False
