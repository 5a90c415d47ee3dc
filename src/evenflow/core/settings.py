"""Process-wide settings that trade speed against precision or repeatability."""

import warnings
from dataclasses import dataclass

_PRECISIONS = ("highest", "high", "medium")
_DEBUG_MODES = ("default", "warn", "error")


@dataclass
class _Settings:
    matmul_precision: str = "highest"
    tf32: bool = False
    deterministic: bool = False
    warn_only: bool = False
    warn_always: bool = False


_settings = _Settings()


def require_type(function: str, value: object, wanted: type, refusal: type[Exception] = TypeError) -> None:
    if not isinstance(value, wanted):
        raise refusal(f"{function}: got {value!r}; it takes a {wanted.__name__}")


def set_float32_matmul_precision(precision: str) -> None:
    """Choose "highest", "high" or "medium". The last two allow TF32 products on CUDA, and a faster convolution.

    That is for the CPU. There, an output's rounding error also depends on pixels up to three rows outside its window.
    """
    require_type("set_float32_matmul_precision", precision, str, RuntimeError)
    if precision in _PRECISIONS:
        _settings.matmul_precision, _settings.tf32 = precision, precision != "highest"
    else:
        warnings.warn(
            f"set_float32_matmul_precision: {precision!r} is ignored; it takes {', '.join(_PRECISIONS)}", stacklevel=2
        )


def get_float32_matmul_precision() -> str:
    """The precision that `set_float32_matmul_precision` last set."""
    return _settings.matmul_precision


def allows_tf32() -> bool:
    """Whether cuBLAS may round the operands of a float32 product to 10 bits of fraction."""
    return _settings.tf32


def allow_tf32(is_allowed: bool) -> None:
    _settings.tf32 = bool(is_allowed)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for repeatable results, which every op gives anyway."""
    for flag in (mode, warn_only):
        require_type("use_deterministic_algorithms", flag, bool)
    _settings.deterministic, _settings.warn_only = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """The mode that `use_deterministic_algorithms` last set."""
    return _settings.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` last set."""
    return _settings.warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms`, by level: "default" or 0, "warn" or 1, "error" or 2."""
    if not isinstance(debug_mode, int | str):
        raise TypeError(f"set_deterministic_debug_mode: got {debug_mode!r}; it takes a str or an int")
    level = _DEBUG_MODES.index(str(debug_mode)) if debug_mode in _DEBUG_MODES else debug_mode
    if level not in (0, 1, 2):
        raise RuntimeError(f"set_deterministic_debug_mode: got {level!r}; it takes 0 to 2, or one of {_DEBUG_MODES}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """The level of `set_deterministic_debug_mode` that is in force."""
    return (1 if _settings.warn_only else 2) if _settings.deterministic else 0


def set_warn_always(b: bool, /) -> None:
    """Ask for a warning on every occasion. No op holds one back, so Python's warning filters alone decide."""
    require_type("set_warn_always", b, bool, RuntimeError)
    _settings.warn_always = b


def is_warn_always_enabled() -> bool:
    """What `set_warn_always` last set."""
    return _settings.warn_always


def set_flush_denormal(mode: bool) -> bool:
    """Return False, which says that subnormal numbers cannot be flushed to zero: every backend keeps them."""
    require_type("set_flush_denormal", mode, bool, RuntimeError)
    return False


def init_num_threads() -> None:
    """Do nothing: a new thread needs no preparation to run parallel ops."""
