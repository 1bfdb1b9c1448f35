"""The short-time Fourier transform: the spectra of overlapping frames of a signal."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.pairs import paired
from ctorch.frontend.ops.spectral import fourier

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# PyTorch's bound, below which the squared windows count as leaving a gap.
_LEAST_ENVELOPE = 1e-11


def _with_zeros(input: Tensor, before: int, after: int) -> Tensor:
    if not (before or after):
        return input
    first, last = (input.new_zeros(*input.shape[:-1], count) for count in (before, after))
    return cat([first, input, last], -1)


def _extended(input: Tensor, margin: int, mode: str) -> Tensor:
    """The signal with `margin` more samples at each end."""
    if mode == "constant":
        return _with_zeros(input, margin, margin)
    *batch, length = input.shape
    if mode == "replicate":
        before, after = (end.expand(*batch, margin) for end in (input[..., :1], input[..., -1:]))
    elif mode not in ("reflect", "circular"):
        raise NotImplementedError(
            f"stft: pad_mode must be 'reflect', 'constant', 'replicate' or 'circular', got {mode!r}"
        )
    elif margin > (length - 1 if mode == "reflect" else length):
        raise RuntimeError(
            f"stft: a signal of {length} samples is too short for {mode} padding of {margin}; use "
            "a smaller n_fft, or pad_mode='constant'"
        )
    elif mode == "circular":
        before, after = input[..., length - margin :], input[..., :margin]
    else:
        before, after = input[..., 1 : margin + 1].flip(-1), input[..., -margin - 1 : -1].flip(-1)
    return cat([before, input, after], -1)


def _frames(input: Tensor, width: int, hop: int) -> Tensor:
    """`input.unfold(-1, width, hop)`. Made of whole hops, its gradient needs no scattering."""
    if hop >= width or not input.requires_grad:
        return input.unfold(-1, width, hop)
    count, lags = (input.shape[-1] - width) // hop + 1, -(-width // hop)
    hops = _with_zeros(input, 0, hop)[..., : (count + lags - 1) * hop].unflatten(-1, (-1, hop))
    return cat([hops[..., lag : lag + count, :] for lag in range(lags)], -1)[..., :width]


def _framing(
    caller: str,
    input: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window in the middle of `n_fft` samples."""
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{caller}: needs hop_length > 0 and 0 < win_length <= n_fft, got {hop}, {width} and "
            f"{n_fft}"
        )
    if window is None:
        warnings.warn(
            f"{caller}: no window was given, and a rectangular one leaks between frequencies; pass "
            "hann_window(n_fft), or ones(n_fft) to keep it",
            stacklevel=4,
        )
        window = input.new_ones(width, dtype=input.dtype.to_real())
    if window.shape != (width,):
        raise RuntimeError(
            f"{caller}: the window has shape {list(window.shape)}, and win_length is {width}"
        )
    before = (n_fft - width) // 2
    return hop, width, _with_zeros(window, before, n_fft - width - before)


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
    """The spectra, [batch?, bins, frames], of the frames of a signal, [batch?, samples].

    Args:
        n_fft: The number of samples in a frame.
        hop_length: The distance between frames; by default `n_fft // 4`.
        win_length: The length of `window`; by default `n_fft`. A shorter one is padded with zeros
            on both sides.
        window: The vector that multiplies each frame. None is all ones, and warns.
        center: Centres frame t on sample `t * hop_length`. Otherwise it starts there.
        pad_mode: How `center` extends the signal: "reflect", "constant" for zeros, "replicate" or
            "circular".
        normalized: Divides by the root of `n_fft`.
        onesided: Keeps only the `n_fft // 2 + 1` bins up to the middle. That is the default for a
            real signal and window, and is refused for any other.
        return_complex: If False, the result has a last dimension for the real and imaginary parts.
            It must be given for a real signal and window.
        align_to_window: Without `center`, starts the window at `t * hop_length`, not the frame.
    """
    if input.ndim not in (1, 2) or not input.dtype.is_differentiable:
        raise RuntimeError(
            f"stft: needs one signal or a batch of them, in floats; got {input.dtype.name} "
            f"{list(input.shape)}"
        )
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window applies only with center=False")
    hop, width, taper = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or taper.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real signal needs return_complex; pass True")
    if onesided and is_complex:
        raise RuntimeError("stft: the spectrum of a complex signal or window cannot be onesided")
    if center:
        input = _extended(input, n_fft // 2, pad_mode)
    elif align_to_window:
        input = _with_zeros(input, (n_fft - width) // 2, (n_fft - width + 1) // 2)
    if n_fft > input.shape[-1]:
        raise RuntimeError(f"stft: n_fft is {n_fft}, but there are only {input.shape[-1]} samples")
    frames = _frames(input, n_fft, hop) * taper
    transform = fourier.transform if is_complex or onesided is False else fourier.from_real
    spectra = transform("stft", frames, None, -1, "ortho" if normalized else None, inverse=False)
    return as_base(paired(spectra).transpose(-2, -3) if return_complex is False else spectra.mT)


def _overlap_added(frames: Tensor, hop: int) -> Tensor:
    """The sum of `frames`, [..., count, width], each placed `hop` samples after the one before."""
    *batch, count, width = frames.shape
    pieces = frames.split(hop, -1)
    total = frames.new_zeros(*batch, count + len(pieces) - 1, hop)
    for lag, piece in enumerate(pieces):
        total[..., lag : lag + count, : piece.shape[-1]].add_(piece)
    return total.flatten(-2)[..., : width + hop * (count - 1)]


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
    """The signal whose `stft`, with the same arguments, is nearest to `input`.

    `input` is complex, [batch?, bins, frames]. By default the number of bins decides `onesided`.
    The signal is cut, or padded with zeros, to `length` if that is given. A complex signal needs
    `return_complex`, and all the bins.
    """
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(
            f"istft: needs complex spectra of shape [batch?, bins, frames], got {input.dtype.name} "
            f"{list(input.shape)}. For pairs of real numbers, use view_as_complex()"
        )
    hop, width, taper = _framing("istft", input, n_fft, hop_length, win_length, window)
    bins, count = input.shape[-2:]
    is_half = bins != n_fft if onesided is None else onesided
    expected = n_fft // 2 + 1 if is_half else n_fft
    if bins != expected:
        raise RuntimeError(
            f"istft: an n_fft of {n_fft} gives {expected} bins, and there are {bins}"
        )
    if hop > width:
        raise RuntimeError(f"istft: a hop of {hop} leaves gaps between windows of {width} samples")
    if is_half if return_complex else taper.is_complex():
        raise RuntimeError("istft: a complex signal needs return_complex=True and onesided=False")
    inverse = fourier.transform if return_complex else fourier.to_real
    frames = inverse("istft", input.mT, n_fft, -1, "ortho" if normalized else None, inverse=True)
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    signal = _overlap_added(frames * taper, hop)[..., kept]
    envelope = _overlap_added(taper.square().expand(count, n_fft), hop)[kept]
    require(
        (envelope.detach().abs() > _LEAST_ENVELOPE).all(),
        "istft: the overlapping windows are zero at some sample, so it cannot be recovered; use a "
        "smaller hop_length, center=True, or a window that does not reach zero",
    )
    missing = 0 if length is None else length - signal.shape[-1]
    if missing:
        warnings.warn(f"istft: the last {missing} samples are in no frame, and zero", stacklevel=3)
    return _with_zeros(signal / envelope, 0, missing)
