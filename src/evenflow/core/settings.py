"""Process-wide settings that trade speed against precision or repeatability."""

from types import SimpleNamespace

_settings = SimpleNamespace(matmul_precision="highest", deterministic=False)


def set_float32_matmul_precision(precision: str) -> None:
    """Record that less precise matrix products are allowed. They still run at "highest" precision."""
    _settings.matmul_precision = precision


def get_float32_matmul_precision() -> str:
    """The precision that `set_float32_matmul_precision` last set."""
    return str(_settings.matmul_precision)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for repeatable results, which every op gives anyway."""
    _settings.deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    """The mode that `use_deterministic_algorithms` last set."""
    return bool(_settings.deterministic)
