"""Finding the op whose gradient first holds a NaN."""

from __future__ import annotations

from evenflow.engine.autograd.traversal import ANOMALIES


def is_anomaly_enabled() -> bool:
    """Whether backward passes check their gradients."""
    return ANOMALIES.enabled


class set_detect_anomaly:
    """Turn the check on or off at once. As a context manager, it restores the setting afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = ANOMALIES.enabled, ANOMALIES.check_nan
        ANOMALIES.enabled, ANOMALIES.check_nan = mode, check_nan

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        ANOMALIES.enabled, ANOMALIES.check_nan = self._before


class detect_anomaly:
    """Inside, a backward pass raises at the first op that returns a NaN, and names it."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan

    def __enter__(self) -> None:
        self._setting = set_detect_anomaly(True, self._check_nan)

    def __exit__(self, *exception: object) -> None:
        self._setting.__exit__()
