"""Process-wide settings that trade speed against precision or repeatability."""

from types import SimpleNamespace

_settings = SimpleNamespace(matmul_precision="highest", deterministic=False)


def set_float32_matmul_precision(precision: str) -> None:
    """Allow less precise products. They stay at "highest" here."""
    _settings.matmul_precision = precision


def get_float32_matmul_precision() -> str:
    """What was last set."""
    return str(_settings.matmul_precision)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for repeatable results, which every op gives anyway."""
    _settings.deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    """What was last set."""
    return bool(_settings.deterministic)
