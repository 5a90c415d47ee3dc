import numpy as np
import pytest
from harness import agree

import evenflow
from evenflow.nn import functional


@pytest.mark.parametrize(
    "normalise",
    [
        lambda x: functional.layer_norm(x, [1, 1000]),
        lambda x: functional.group_norm(x, 1),
        functional.instance_norm,
    ],
)
def test_a_large_mean_does_not_cancel_the_variance(device, normalise):
    values = np.random.default_rng(0).standard_normal((2, 1, 1000), np.float32) + np.float32(1e4)
    exact = values - values.mean(-1, np.float64, keepdims=True)
    result = normalise(evenflow.tensor(values, device=device)).cpu().numpy()
    np.testing.assert_allclose(result, exact / exact.std(-1, keepdims=True), atol=3e-3)


def test_instance_norm_moves_the_running_statistics():
    def program(torch):
        mean, variance = torch.zeros(3), torch.ones(3)
        torch.nn.functional.instance_norm(torch.arange(24.0).view(2, 3, 4) ** 2, mean, variance, momentum=0.3)
        return mean, variance

    agree(program)


def test_results_may_be_changed_in_place():
    def program(torch):
        x = (torch.arange(24.0).view(2, 4, 3) % 5).requires_grad_()
        losses = torch.nn.functional.cross_entropy(
            torch.nn.functional.group_norm(x, 2).relu_(), torch.ones(2, 3).long(), reduction="none"
        )
        losses.mul_(2).sum().backward()
        return x.grad

    agree(program)
