"""The little of pytest that the ranks need, as each would spend a second on importing it."""

import contextlib
import warnings


@contextlib.contextmanager
def raises(kind, text):
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def run_all(names):
    for name, check in list(names.items()):
        if name.startswith("check_"):
            check()
    print("all checks ran")
