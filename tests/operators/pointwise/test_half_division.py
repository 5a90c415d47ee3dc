import numpy as np
import pytest
from harness import agree


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_quotients_near_a_whole_number_round_as_in_pytorch(dtype, mode, device):
    values = np.random.default_rng(0).uniform(0.3, 9, (2, 8192))

    def program(library):
        a, b = library.tensor(values).to(device if library.__name__ == "evenflow" else "cpu", getattr(library, dtype))
        pairs = [(a, b), (a, 0.37), (a, b[:1]), (8.3, b)] if mode == "trunc" else [(a, b), (a, 0.37)]
        return [library.div(*pair, rounding_mode=mode) for pair in pairs]

    agree(program, slack=0)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_half_divisor_does_not_round_a_float32_quotient(dtype, device):
    def program(library):
        place = device if library.__name__ == "evenflow" else "cpu"
        a = library.tensor([65504.0, 1001.0], dtype=getattr(library, dtype), device=place)
        return a.div(library.tensor([2.0, 1.0], dtype=library.bfloat16, device=place), rounding_mode="trunc")

    agree(program, slack=0)
