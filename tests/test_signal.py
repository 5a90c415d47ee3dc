import numpy as np
import pytest
import torch
from harness import agree, both_refuse

import evenflow

OPTIONS = {
    "exponential": {"tau": 3.0},
    "gaussian": {"std": 2.0},
    "general_cosine": {"a": [0.5, 0.3, 0.2]},
    "general_hamming": {"alpha": 0.7},
    "kaiser": {"beta": 5.0},
}


@pytest.mark.parametrize("name", torch.signal.windows.__all__)
def test_windows(name):
    def window(torch, *args, **kwargs):
        return getattr(torch.signal.windows, name)(*args, **OPTIONS.get(name, {}), **kwargs)

    agree(lambda torch: [window(torch, size, sym=sym) for size in (0, 1, 2, 7, 8) for sym in (True, False)])
    agree(lambda torch: window(torch, 5, dtype=torch.float64, requires_grad=True))
    both_refuse(lambda torch: window(torch, -1))
    both_refuse(lambda torch: window(torch, 3, dtype=torch.int64))


def test_a_window_refuses_impossible_shapes():
    agree(lambda torch: torch.signal.windows.exponential(4, center=1, sym=False))
    both_refuse(lambda torch: torch.signal.windows.exponential(4, center=1))
    both_refuse(lambda torch: torch.signal.windows.exponential(4, tau=0))
    both_refuse(lambda torch: torch.signal.windows.gaussian(4, std=0))
    both_refuse(lambda torch: torch.signal.windows.kaiser(4, beta=-1))
    both_refuse(lambda torch: torch.signal.windows.general_cosine(4, a=[]))


def test_istft_undoes_stft():
    signal, window = evenflow.randn(2, 400), evenflow.hann_window(64)
    spectra = signal.stft(64, window=window, return_complex=True)
    evenflow.testing.assert_close(spectra.istft(64, window=window, length=400), signal)


def test_transforms_give_shapes_on_the_meta_device():
    spectra = evenflow.empty(2, 400, device="meta").stft(64, return_complex=True)
    assert (spectra.shape, spectra.dtype) == ((2, 33, 26), evenflow.complex64)
    assert spectra.istft(64).shape == (2, 400)
    assert evenflow.fft.irfft2(spectra).shape == (2, 33, 50)


@pytest.mark.parametrize(("name", "norm"), [("fft2", None), ("rfft", None), ("hfft", None), ("ifft", "forward")])
def test_a_large_unscaled_transform(name, norm):
    signal = np.random.default_rng(0).standard_normal((130, 131), np.float32) / 100
    agree(lambda torch: getattr(torch.fft, name)(torch.tensor(signal), norm=norm))
