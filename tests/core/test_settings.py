import pytest
import torch
from harness import agree, both_refuse

import evenflow


@pytest.fixture(autouse=True)
def restored():
    yield
    for library in (evenflow, torch):
        library.set_float32_matmul_precision("highest")
        library.use_deterministic_algorithms(False)
        library.set_warn_always(False)


def test_an_unknown_precision_warns_and_changes_nothing():
    evenflow.set_float32_matmul_precision("high")
    with pytest.warns(UserWarning, match="banana"):
        evenflow.set_float32_matmul_precision("banana")
    assert evenflow.get_float32_matmul_precision() == "high"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 1) for name in ("set_float32_matmul_precision", "use_deterministic_algorithms")),
        *((name, 1) for name in ("set_warn_always", "set_flush_denormal")),
        *(("set_deterministic_debug_mode", value) for value in ("banana", 3, 1.0)),
    ],
)
def test_nonsense_is_refused(name, value):
    both_refuse(lambda library: getattr(library, name)(value))


@pytest.mark.parametrize("level", ["default", "warn", "error", 0, 1, 2])
def test_settings_are_read_back(level):
    def program(library):
        library.set_deterministic_debug_mode(level)
        library.set_warn_always(level == 1)
        return (
            library.get_deterministic_debug_mode(),
            library.are_deterministic_algorithms_enabled(),
            library.is_deterministic_algorithms_warn_only_enabled(),
            library.is_warn_always_enabled(),
            library.init_num_threads(),
        )

    agree(program)


def test_subnormals_are_never_flushed():
    assert evenflow.set_flush_denormal(True) is False
    assert (evenflow.tensor(1e-40) * 1).item() > 0
