"""Switches for oneDNN."""

enabled = True


def is_available() -> bool:
    """False: evenflow does not use oneDNN."""
    return False


def is_built() -> bool:
    """False: evenflow does not use oneDNN."""
    return False
