"""Fourier transforms of any size, against PyTorch and against their inverses."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.testing import assert_close

KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def assert_as_in_pytorch(function, values):
    def outcome(T):
        input = T.tensor(values, requires_grad=True)
        result = function(T, input)
        weights = T.arange(result.numel()).view(result.shape)
        (grad,) = T.autograd.grad(((result + 1 + 1j) * weights).abs().sum(), input)
        return result.numpy(force=True), grad.numpy(force=True)

    assert_close(outcome(ctorch), outcome(torch))


def noise(shape, is_complex):
    pairs = np.random.default_rng(0).normal(size=(*shape, 2))
    return pairs @ [1, 1j if is_complex else 0]


@settings(max_examples=60)
@given(
    st.sampled_from(KINDS),
    st.lists(st.integers(2, 5), min_size=1, max_size=3),
    st.sampled_from([None, "forward", "ortho"]),
    st.data(),
)
def test_transforms_match_pytorch(kind, shape, norm, data):
    dims = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    sizes = data.draw(st.none() | st.tuples(*[st.integers(1, 6)] * len(dims)))
    values = noise(shape, kind not in ("rfft", "ihfft") and data.draw(st.booleans()))
    assert_as_in_pytorch(lambda T, x: getattr(T.fft, f"{kind}n")(x, sizes, dims, norm), values)


@settings(max_examples=40)
@given(
    st.integers(2, 9),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from(["reflect", "constant", "replicate", "circular", None]),
    st.booleans(),
    st.booleans(),
)
def test_stft_and_istft_match_pytorch(n_fft, hop, width, pad_mode, is_complex, normalized):
    assume(hop <= width <= n_fft)

    def shared(T):
        window = T.hamming_window(width, dtype=T.float64)
        return n_fft, hop, width, window, pad_mode is not None

    def forward(T, x):
        return T.stft(x, *shared(T), pad_mode or "reflect", normalized, return_complex=True)

    def inverse(T, spectra):
        return T.istft(spectra, *shared(T), normalized, return_complex=is_complex)

    signal = noise((2, 23), is_complex)
    assert_as_in_pytorch(forward, signal)
    if width == n_fft:
        assert_as_in_pytorch(inverse, forward(torch, torch.tensor(signal)).numpy())


def test_frames_can_start_with_their_window():
    def function(T, x):
        window = T.ones(4, dtype=T.float64)
        return T.stft(x, 6, 2, 4, window, False, return_complex=True, align_to_window=True)

    assert_as_in_pytorch(function, noise((11,), False))


def test_istft_refuses_windows_that_lose_samples():
    window = ctorch.hann_window(8)
    spectra = ctorch.stft(ctorch.ones(32), 8, window=window, center=False, return_complex=True)
    with pytest.raises(RuntimeError, match="cannot be recovered"):
        ctorch.istft(spectra, 8, window=window, center=False)


def test_a_low_pass_filter_and_rotations_of_pairs():
    def low_pass(T, signal):
        return T.fft.irfft(T.fft.rfft(signal)[:, :3], n=8)

    def rotated(T, pairs):
        turns = T.polar(T.ones(3, dtype=T.float64), T.arange(3, dtype=T.float64))
        return T.view_as_real(T.view_as_complex(pairs) * turns)

    assert_as_in_pytorch(low_pass, noise((2, 8), False))
    assert_as_in_pytorch(rotated, noise((3, 2), False))


def test_integers_halves_and_empty_batches():
    for dtype in (ctorch.int64, ctorch.bfloat16):
        assert ctorch.fft.rfft(ctorch.ones(4, dtype=dtype)).tolist() == [4, 0, 0]
    assert ctorch.fft.irfft(ctorch.fft.rfft(ctorch.ones(0, 4))).shape == (0, 4)


@pytest.mark.parametrize("name", ctorch.signal.windows.__all__)
def test_windows_match_pytorch(name):
    options = {"a": [0.4, 0.5, 0.1]} if name == "general_cosine" else {}
    for count in (0, 2, 7):
        for sym in (False, True):
            ours, theirs = (
                getattr(T.signal.windows, name)(count, sym=sym, **options) for T in (ctorch, torch)
            )
            assert_close(ours.numpy(), theirs.numpy())
