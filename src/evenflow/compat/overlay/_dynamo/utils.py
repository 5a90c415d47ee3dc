"""Questions about the compiler."""


def is_compile_supported(device_type: str) -> bool:
    """False, so that a library takes the path that it wrote for eager execution."""
    return False
