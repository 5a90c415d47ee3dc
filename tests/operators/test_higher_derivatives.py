"""A fused rule runs op by op under create_graph, which the records do not reach."""

import numpy as np
import pytest
from harness import agree, find, gradients

PLAIN = """sqrt rsqrt reciprocal exp2 expm1 log2 log10 log1p sigmoid logit sin cos tan asin acos atan sinh cosh tanh
asinh atanh sinc erf erfc erfinv lgamma special.entr special.erfcx special.ndtr special.ndtri special.log_ndtr"""
ACTIVATIONS = "relu relu6 leaky_relu elu selu celu gelu silu mish hardswish softplus logsigmoid softshrink"
INSIDE, WIDE = np.linspace(0.05, 0.95, 9), np.linspace(-7.7, 7.9, 9)


@pytest.mark.parametrize(
    ("path", "values", "options"),
    [
        *((name, INSIDE, {}) for name in PLAIN.split()),
        *((f"nn.functional.{name}", WIDE, {}) for name in ACTIVATIONS.split()),
        ("nn.functional.gelu", WIDE, {"approximate": "tanh"}),
        ("acosh", INSIDE + 1, {}),
    ],
)
def test_second_derivative(path, values, options):
    def program(library):
        input = library.tensor(values).to("numpy" if library.__name__ == "evenflow" else "cpu").requires_grad_()
        result = find(library, path)(input, **options)
        first = gradients(library, result * result, [input], create_graph=True)
        return (
            first,
            gradients(library, first, [input]),
            gradients(library, find(library, path)(input, **options), [input]),
        )

    agree(program)


@pytest.mark.parametrize("name", ["elu", "selu", "huber_loss", "smooth_l1_loss"])
def test_second_derivative_where_two_pieces_meet(name):
    def program(library):
        input = library.tensor([-1.0, 0.0, 0.5, 1.0], requires_grad=True)
        result = getattr(library.nn.functional, name)(*([input, library.zeros(4)] if "loss" in name else [input]))
        return gradients(library, gradients(library, result, [input], create_graph=True), [input])

    agree(program)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "hardtanh", "elu", "selu", "celu"])
def test_an_activation_in_place(name, device):
    def program(library):
        input = library.tensor(WIDE).to(device if library.__name__ == "evenflow" else "cpu").requires_grad_()
        target = input.clone()
        assert getattr(library.nn.functional, f"{name}_")(target) is target
        return target, gradients(library, target, [input])

    agree(program)
