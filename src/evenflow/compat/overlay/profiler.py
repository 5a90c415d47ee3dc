"""The question of which profiler there is."""


def kineto_available() -> bool:
    """True, which tells a library that `profile` takes schedules and activities."""
    return True
