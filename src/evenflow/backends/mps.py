"""Queries about Apple's Metal Performance Shaders."""


def is_available() -> bool:
    """False: evenflow does not use Metal."""
    return False


def is_built() -> bool:
    """False: evenflow does not use Metal."""
    return False
