"""Ops of `nn.functional` that draw PyTorch's numbers from a seed."""

from harness import agree


def test_rrelu_draws_pytorchs_slopes():
    def program(library):
        library.manual_seed(0)
        input = library.arange(-6.0, 6).roll(3).view(3, 4).t().requires_grad_()
        result = library.nn.functional.rrelu(input, training=True)
        return result, library.autograd.grad(result.sum(), input), library.rand(1)

    agree(program, strides=False)


def test_fractional_pooling_draws_pytorchs_windows():
    def program(library):
        library.manual_seed(0)
        return library.nn.functional.fractional_max_pool2d(library.rand(2, 3, 17, 19), 2, None, (0.7, 0.7), True)

    agree(program)
