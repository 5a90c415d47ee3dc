"""The short-time Fourier transform, which transforms overlapping frames of a signal, and its inverse."""

from __future__ import annotations

import operator
import warnings

from evenflow.core.dtypes import DTypes, complex64, complex128, float32, float64
from evenflow.engine.dispatch.registry import BOTH, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.ranges import arange
from evenflow.operators.fourier.primitives import (
    Transform,
    complex_to_complex,
    complex_to_real,
    real_to_complex,
    resized,
)
from evenflow.operators.nn.padding import pad
from evenflow.operators.shape.complex_views import view_as_real

_SPECTRA: DTypes = (complex64, complex128)
_LEAST_OVERLAP = 1e-11  # of the squared windows' sum; below it a sample cannot be recovered


def _framing(
    name: str, input: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window centred among zeros to fill a frame."""
    hop = operator.index(n_fft) // 4 if hop_length is None else operator.index(hop_length)
    width = n_fft if win_length is None else operator.index(win_length)
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: got n_fft={n_fft}, hop_length={hop} and win_length={width}; "
            "each must be positive, and the window no longer than n_fft"
        )
    if window is None:
        window = input.new_ones(width, dtype=input.dtype.to_real())
    elif window.shape != (width,):
        raise RuntimeError(f"{name}: got a window of shape {list(window.shape)}; it takes a vector of {width}")
    return hop, width, pad(window, _margins(n_fft, width))


def _margins(n_fft: int, width: int) -> tuple[int, int]:
    return (n_fft - width) // 2, (n_fft - width + 1) // 2


@op(BOTH, accepts=(float32, float64, *_SPECTRA), refusal=RuntimeError, on_host=True)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of frames `hop_length` apart, as [batch, frequency, frame]. The batch dimension is optional.

    With `center`, the signal is padded so that frame `t` is centred on the sample `t * hop_length`.
    """
    hop, width, taper = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or taper.is_complex()
    if input.ndim not in (1, 2):
        raise RuntimeError(f"stft: got shape {list(input.shape)}; it takes a signal or a batch of them")
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real signal needs `return_complex`; pass return_complex=True")
    if onesided and is_complex:
        raise RuntimeError("stft: the spectrum of a complex signal or window has two sides; leave out `onesided`")
    if center:
        if align_to_window is not None:
            raise RuntimeError("stft: `align_to_window` applies only with center=False")
        input = pad(input.unsqueeze(-2), (n_fft // 2, n_fft // 2), pad_mode).squeeze(-2)
    if n_fft > input.shape[-1]:
        raise RuntimeError(f"stft: got n_fft={n_fft}, but the signal has only {input.shape[-1]} samples")
    if align_to_window:
        input = pad(input, _margins(n_fft, width))
    frames = input.unfold(-1, n_fft, hop) * taper
    primitive = real_to_complex if (not is_complex if onesided is None else onesided) else complex_to_complex
    spectra = primitive(frames, Transform((frames.ndim - 1,), False, 0.5 * normalized)).mT
    return view_as_real(spectra) if return_complex is False else spectra


def _overlap_added(frames: Tensor, hop: int) -> Tensor:
    """The sum of the frames in the last two dimensions, each placed `hop` samples after the one before."""
    *batch, count, size = frames.shape
    places = arange(size + hop * (count - 1), device=frames.device)
    return frames.new_zeros(*batch, len(places)).index_add_(
        -1, places.unfold(0, size, hop).flatten(), frames.flatten(-2)
    )


@op(BOTH, accepts=_SPECTRA, refusal=RuntimeError, on_host=True)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `input`. With `length`, it is cut or zero-padded to that many samples."""
    hop, width, taper = _framing("istft", input, n_fft, hop_length, win_length, window)
    if input.ndim not in (2, 3) or not input.numel():
        raise RuntimeError(f"istft: got shape {list(input.shape)}; it takes [batch, frequency, frame], none empty")
    bins, count = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: got {bins} frequencies, which n_fft={n_fft} with onesided={onesided} does not give")
    if hop > width:
        raise RuntimeError(f"istft: got hop_length={hop}, which leaves gaps between windows of {width} samples")
    if onesided if return_complex else taper.is_complex():
        raise RuntimeError("istft: a complex signal or window needs both a two-sided spectrum and return_complex=True")
    transform = Transform((input.ndim - 1,), True, 0.5 if normalized else 1)
    if return_complex:
        frames = complex_to_complex(input.mT, transform)
    else:
        frames = complex_to_real(input.mT[..., : n_fft // 2 + 1], transform, n_fft)
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    signal = _overlap_added(frames * taper, hop)[..., kept]
    overlap = _overlap_added(taper.square().expand(count, n_fft), hop)[kept]
    if not (overlap.numel() and (overlap.is_meta or overlap.abs().min() >= _LEAST_OVERLAP)):
        raise RuntimeError("istft: the windows are 0 at some sample, or leave none; use a shorter hop or center=True")
    if length is not None and length > len(overlap):
        warnings.warn(f"istft: the frames cover {len(overlap)} of {length} samples; the rest are 0", stacklevel=3)
        return resized(signal / overlap, signal.ndim - 1, length)
    return signal / overlap
