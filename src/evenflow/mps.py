"""What programs ask about Apple's GPUs through Metal, which evenflow does not use."""

from evenflow.core.namespaces import serve_lazily as _serve_lazily


def is_available() -> bool:
    """Always False."""
    return False


def device_count() -> int:
    """Always 0."""
    return 0


_serve_lazily(__name__)
