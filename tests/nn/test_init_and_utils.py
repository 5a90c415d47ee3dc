import math

import pytest
from harness import agree, both_refuse

FILLS = [
    ("uniform_", (6, 4), {"a": -2}),
    ("normal_", (6, 4), {"std": 2}),
    ("trunc_normal_", (6, 4), {"std": 0.02}),
    ("trunc_normal_", (6, 4), {"a": -0.4, "b": 0.4}),
    ("trunc_normal_", (6, 4), {"a": -0.37, "b": 0.37}),
    ("trunc_normal_", (6, 4), {"mean": 1, "std": 2, "a": 3, "b": 9}),
    ("constant_", (6, 4), {"val": 3}),
    ("eye_", (6, 4), {}),
    ("dirac_", (6, 2, 3, 2), {"groups": 2}),
    ("xavier_uniform_", (6, 2, 3), {"gain": 2}),
    ("xavier_normal_", (6, 4), {}),
    ("kaiming_uniform_", (6, 2, 3), {"a": 0.5}),
    ("kaiming_normal_", (6, 2, 3), {"mode": "fan_out", "nonlinearity": "relu"}),
    ("kaiming_normal_", (0, 4), {}),
    ("orthogonal_", (6, 4), {"gain": 2}),
    ("orthogonal_", (4, 3, 2), {}),
    ("sparse_", (6, 4), {"sparsity": 0.4}),
]


@pytest.mark.parametrize(("name", "shape", "settings"), FILLS)
def test_one_seed_gives_the_same_weights(name, shape, settings):
    def program(t):
        t.manual_seed(0)
        return getattr(t.nn.init, name)(t.nn.Parameter(t.empty(shape)), **settings), t.rand(1)

    agree(program)


@pytest.mark.parametrize(
    ("name", "settings"), [("xavier_normal_", {}), ("eye_", {}), ("kaiming_normal_", {"mode": ""})]
)
def test_refusals(name, settings):
    both_refuse(lambda t: getattr(t.nn.init, name)(t.empty(3), **settings))


def with_gradients(t, scale=1.0):
    t.manual_seed(0)
    parameters = [t.nn.Parameter(t.randn(shape)) for shape in ((6, 4), (4,), (2,))]
    for parameter in parameters[:2]:
        parameter.grad = t.randn(parameter.shape) * scale
    return parameters


@pytest.mark.parametrize(("scale", "norm_type"), [(1, 2), (0.01, 2), (1, "inf"), (math.nan, 2)])
def test_clipping(scale, norm_type):
    def program(t):
        parameters = with_gradients(t, scale)
        total = t.nn.utils.clip_grad_norm_(iter(parameters), 1, norm_type)
        t.nn.utils.clip_grad_value_(parameters[0], 0.1)
        return total, [parameter.grad for parameter in parameters], t.nn.utils.clip_grad_norm_(parameters[2], 1)

    agree(program)


def test_clipping_can_refuse_a_norm_that_is_not_finite():
    both_refuse(lambda t: t.nn.utils.clip_grad_norm_(with_gradients(t, math.inf), 1, error_if_nonfinite=True))


def test_parameters_as_a_vector():
    def program(t):
        parameters = with_gradients(t)
        t.nn.utils.vector_to_parameters(t.nn.utils.parameters_to_vector(parameters).flip(0), parameters)
        return parameters

    agree(program)


def test_padding_and_packing():
    def program(t):
        rnn, sequences = t.nn.utils.rnn, [t.arange(2.0 * length).view(-1, 2) for length in (2, 3, 1)]
        packed = rnn.pack_sequence(sequences, enforce_sorted=False)
        return rnn.pad_sequence(sequences, True, -1, "left"), packed, rnn.unpack_sequence(packed)

    agree(program, strides=False)
