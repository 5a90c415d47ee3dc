"""What the records cannot compare with PyTorch: large draws, and the exact gradients of gamma and beta samples."""

import numpy as np
import pytest
import torch

import evenflow


def filled(value, count=20_000):
    return evenflow.full([count], value, dtype=evenflow.float64, device="numpy")


@pytest.mark.parametrize(
    ("sample", "mean", "variance"),
    [
        (lambda: evenflow.poisson(filled(3.5)), 3.5, 3.5),
        (lambda: evenflow.binomial(filled(100), filled(0.7)), 70, 21),
        (lambda: evenflow._standard_gamma(filled(0.6)), 0.6, 0.6),
        (lambda: evenflow._sample_dirichlet(filled(2.0).view(-1, 2))[:, 0], 0.5, 0.05),
    ],
)
def test_a_large_draw_is_seeded_and_has_the_right_moments(sample, mean, variance):
    evenflow.manual_seed(0)
    first, second = sample(), sample()
    evenflow.manual_seed(0)
    assert sample().equal(first)
    assert not second.equal(first)
    assert first.mean().item() == pytest.approx(mean, abs=4 * (variance / len(first)) ** 0.5)
    assert first.var().item() == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize("concentration", [0.05, 0.7, 1.0, 3.0, 15.0])
def test_a_gamma_sample_keeps_its_quantile_as_the_concentration_moves(concentration):
    evenflow.manual_seed(0)
    shapes = filled(concentration, 200).requires_grad_()
    (samples := evenflow._standard_gamma(shapes)).sum().backward()
    x, slope, a = (torch.tensor(each.tolist(), dtype=torch.float64) for each in (samples, shapes.grad, shapes))
    step = 1e-5 * concentration
    shift = (torch.igamma(a + step, x) - torch.igamma(a - step, x)) / (2 * step)
    np.testing.assert_allclose(slope, -shift / torch.distributions.Gamma(a, 1).log_prob(x).exp(), rtol=1e-5)


@pytest.mark.parametrize("a", [0.05, 0.7, 3.0, 400.0])
def test_a_beta_sample_keeps_its_quantile_as_a_concentration_moves(a):
    """With the other concentration at 1, the cdf is `x ** a`."""
    evenflow.manual_seed(0)
    shapes = evenflow.stack([filled(a, 200), filled(1, 200)], -1).requires_grad_()
    (samples := evenflow._sample_dirichlet(shapes)[:, 0]).sum().backward()
    x = np.array(samples.tolist())
    np.testing.assert_allclose(shapes.grad[:, 0].tolist(), -x * np.log(x) / a, rtol=1e-6)
