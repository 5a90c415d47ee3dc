import numpy as np
import pytest
from harness import DEVICES

import evenflow
from evenflow.nn import functional as F


def kept(size, p, seed):
    evenflow.manual_seed(seed)
    return F.dropout(evenflow.ones(size), p).numpy() != 0


def test_the_mask_is_the_same_for_every_backend_layout_and_form():
    masks = []
    for device in DEVICES:
        ones = evenflow.ones(2, 3, 5, 7, device=device)
        for input in (ones, ones.to(memory_format=evenflow.channels_last), ones.double(), ones.half()):
            for inplace in (False, True):
                evenflow.manual_seed(0)
                masks.append((F.dropout(input.clone(), 0.3, inplace=inplace) != 0).tolist())
    assert all(mask == masks[0] for mask in masks)


@pytest.mark.parametrize("inplace", [False, True])
def test_the_gradient_has_the_same_mask_and_scale(device, inplace):
    evenflow.manual_seed(0)
    input = evenflow.ones(9, 11, device=device, requires_grad=True)
    result = F.dropout(input.t().clone(), 0.75, inplace=inplace)
    result.sum().backward()
    assert input.grad.t().tolist() == result.tolist()
    assert set(result.flatten().tolist()) == {0, 4}


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5, 0.9])
def test_the_rate_is_p(p):
    size = 1 << 20
    assert abs(1 - kept(size, p, seed=1).mean() - p) < 4 * np.sqrt(p * (1 - p) / size)


def test_no_shift_correlates_a_mask_with_itself_or_with_the_next():
    size = 1 << 18
    first = np.fft.rfft(2.0 * kept(size, 0.5, seed=2) - 1)
    second = np.fft.rfft(2.0 * (F.dropout(evenflow.ones(size)).numpy() != 0) - 1)
    for other in (first, second):
        assert abs(np.fft.irfft(first * other.conj())[int(other is first) :]).max() < 5.5 * np.sqrt(size)


@pytest.mark.parametrize(
    ("function", "shape", "varying"),
    [
        (F.dropout1d, (8, 9, 4), 2),
        (F.dropout1d, (40, 4), 1),
        (F.dropout2d, (8, 9, 2, 3), 2),
        (F.dropout3d, (8, 9, 2, 3, 2), 2),
        (F.dropout3d, (40, 2, 3, 2), 1),
        (F.feature_alpha_dropout, (8, 9, 4), 2),
    ],
)
def test_whole_channels_are_dropped(function, shape, varying, device):
    evenflow.manual_seed(3)
    channels = function(evenflow.ones(shape, device=device), 0.5, True).cpu().numpy().reshape(*shape[:varying], -1)
    assert (channels == channels[..., :1]).all()
    assert all(np.ptp(channels, axis).any() for axis in range(varying))


def test_alpha_dropout_keeps_mean_and_variance():
    evenflow.manual_seed(4)
    result = F.alpha_dropout(evenflow.randn(1 << 18), 0.3, training=True).numpy()
    np.testing.assert_allclose([result.mean(), result.var()], [0, 1], atol=0.01)
