"""Arguments of another type, size or layout than an op's author had in mind."""

import numpy as np
import pytest
from harness import agree, both_refuse

import evenflow


def wave(library, *shape):
    return library.tensor(np.cos(np.arange(np.prod(shape), dtype=np.float32))).view(shape)


@pytest.mark.parametrize("integer", [lambda _, n: np.int64(n), lambda library, n: library.tensor(n)])
def test_an_integer_may_be_numpys_or_a_tensor(integer):
    def program(library):
        functional, two = library.nn.functional, integer(library, 2)
        image, square = wave(library, 1, 2, 5, 7), wave(library, 3, 3)
        return [
            functional.conv2d(image, wave(library, 2, 1, 3, 3), groups=two),
            functional.max_pool2d(image, 3, two),
            functional.avg_pool2d(image, 3, two),
            functional.cross_entropy(square, library.arange(3), ignore_index=two),
            functional.nll_loss(square, library.arange(3), ignore_index=two),
            library.linspace(0, 1, two),
            library.addmm(square, square, square, alpha=two, beta=two),
            library.isin(library.arange(3), two),
        ]

    agree(program)


def test_a_shape_keeps_only_plain_integers():
    made = evenflow.empty_strided((np.int64(1237),), (np.int64(3),))
    assert {type(each) for each in (*made._meta.shape, *made.stride())} == {int}


@pytest.mark.parametrize(
    "program",
    [
        lambda library: library.nn.functional.batch_norm(wave(library, 4, 3), None, None, weight=2.0, training=True),
        lambda library: library.nn.functional.avg_pool2d(wave(library, 1, 4, 4), 2, divisor_override=2.5),
        lambda library: library.conv1d(wave(library, 1, 2, 4), wave(library, 2, 2, 1), groups=1.0),
        lambda library: library.hsplit(wave(library, 5), np.int64(2)),
    ],
)
def test_what_pytorch_refuses_is_refused(program):
    both_refuse(program)


def attend(library, bias_k, bias_v, **options):
    steps, weights = wave(library, 2, 1, 4), (wave(library, 12, 4), None)
    return library.nn.functional.multi_head_attention_forward(
        steps, steps, steps, 4, 2, *weights, bias_k, bias_v, False, 0.0, wave(library, 4, 4), None, **options
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda library, x: library.zeros(2, size=(3,)),
        lambda library, x: library.rand(2, size=(3,)),
        lambda library, x: x.view(4, dtype=library.int32),
        lambda library, x: x.reshape(4, shape=(2, 2)),
        lambda library, x: x.squeeze(0, dim=1),
        lambda library, x: x.permute(0, 1, 2, dims=(2, 1, 0)),
        lambda library, x: x.expand(2, 1, 4, size=(3, 1, 4)),
        lambda library, x: x.flip(0, dims=[2]),
        lambda library, x: x.repeat(1, 1, 1, repeats=[2, 1, 1]),
        lambda library, x: x.split(1, split_size_or_sections=2),
        lambda library, x: x.max(x, True),
        lambda library, x: x.min(0, other=x),
        lambda library, x: x.var(True, False),
        lambda library, x: x.scatter(0, x.long() * 0, x, value=3),
    ],
)
def test_an_argument_is_refused_rather_than_ignored(call):
    both_refuse(lambda library: call(library, wave(library, 1, 1, 4)))


def test_attention_refuses_a_bias_that_it_would_ignore():
    def program(library, has_value_bias, **options):
        x = wave(library, 1, 1, 4)
        return attend(library, x, x if has_value_bias else None, **options)

    both_refuse(lambda library: program(library, False), AssertionError)
    both_refuse(lambda library: program(library, True, static_k=wave(library, 2, 2, 2)), AssertionError)


@pytest.mark.parametrize(("shape", "dilation"), [((2, 2), 3), ((2, 4, 2), 3), ((2, 1, 3), 2), ((1, 2, 5, 4), 3)])
def test_a_window_wholly_in_the_padding_has_pytorchs_index(shape, dilation):
    def program(library):
        pool = getattr(library.nn.functional, f"max_pool{len(shape) - 1}d")
        return pool(wave(library, *shape), 2, 1, 1, dilation, return_indices=True)

    agree(program)


def test_a_window_wholly_in_the_padding_passes_on_no_gradient(device):
    # PyTorch adds it to an element outside the window, or outside the tensor.
    input = evenflow.ones(1, 2, 2, device=device, requires_grad=True)
    result = evenflow.max_pool1d(input, 2, 1, 1, 3)
    result.backward(evenflow.ones_like(result))
    assert (result.tolist(), input.grad.tolist()) == ([[[-np.inf], [-np.inf]]], [[[0, 0], [0, 0]]])


def test_huge_counts_do_not_hang():
    ones = evenflow.ones(1, 1, 2)
    with pytest.raises(RuntimeError):
        evenflow.conv_transpose1d(ones, evenflow.ones(1, 1, 3), stride=2**50, dilation=2**50)
    assert evenflow.combinations(evenflow.ones(3), 2**40).shape == (0, 2**40)


@pytest.mark.parametrize("power", [1, 2])
def test_a_window_of_zeros_gives_lp_pool_no_gradient(power):
    def program(library):
        input = library.tensor([[0.0, 0, 1, 2]], requires_grad=True)
        return library.autograd.grad(library.nn.functional.lp_pool1d(input, power, 2).sum(), input)

    agree(program)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("name", ["avg_pool1d", "max_pool1d", "adaptive_avg_pool1d", "adaptive_max_pool1d"])
def test_pooling_a_transposed_sequence_gives_pytorchs_strides(name, grad):
    agree(lambda library: getattr(library.nn.functional, name)(wave(library, 2, 7, 3).mT.requires_grad_(grad), 2))


@pytest.mark.parametrize("name", ["avg_pool3d", "max_pool3d", "adaptive_avg_pool3d", "adaptive_max_pool3d"])
def test_pooling_a_channels_last_volume_gives_pytorchs_strides(name):
    agree(lambda library: getattr(library.nn.functional, name)(wave(library, 2, 4, 5, 4, 3).movedim(4, 1), 2))


def test_an_optimizer_refuses_expanded_state():
    param = evenflow.ones(4, requires_grad=True)
    optimizer, param.grad = evenflow.optim.SGD([param], momentum=0.9), evenflow.ones(4)
    optimizer.state[param]["momentum_buffer"] = evenflow.zeros(1).expand(4)
    with pytest.raises(RuntimeError, match="expanded"):
        optimizer.step()
