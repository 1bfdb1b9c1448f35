"""The parts of complex numbers, and their Fourier transforms."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import COMPLEX_DTYPES, float32, float64
from ctorch.dispatch.spec import Shape


def kernels(xp: Any) -> list[Kernel]:
    def joined(real: Array, imag: Array) -> Array:
        result = xp.asarray(xp.add(real, xp.zeros_like(imag), dtype=xp.result_type(real, imag, 1j)))
        result.real, result.imag = real, imag
        return result

    def log1p(input: Array) -> Array:
        """NumPy forms `1 + input`, and so loses a small real part."""
        x, y = input.real, input.imag
        near_zero = joined(xp.log1p(x * (2 + x) + y * y) / 2, xp.arctan2(y, x + 1))
        return xp.where(abs(input) < 0.5, near_zero, xp.log(input + 1))

    def scaled(result: Array, scale: float) -> Array:
        return c_order(result if scale == 1 else xp.multiply(result, scale, out=result))

    def fft(input: Array, dims: Shape, inverse: bool, scale: float) -> Array:
        if inverse:
            return scaled(xp.fft.ifftn(input, axes=dims, norm="forward"), scale)
        return scaled(xp.fft.fftn(input, axes=dims), scale)

    def rfft(input: Array, dims: Shape, scale: float) -> Array:
        return scaled(xp.fft.rfftn(input, axes=dims), scale)

    def irfft(input: Array, dims: Shape, length: int, scale: float) -> Array:
        lengths = [*(input.shape[dim] for dim in dims[:-1]), length]
        return scaled(xp.fft.irfftn(input, lengths, dims, norm="forward"), scale)

    return [
        Kernel("fft", fft, COMPLEX_DTYPES),
        Kernel("rfft", rfft, (float32, float64)),
        Kernel("irfft", irfft, COMPLEX_DTYPES),
        Kernel("real", lambda input: input.real.copy(order="K"), COMPLEX_DTYPES),
        Kernel("imag", lambda input: input.imag.copy(order="K"), COMPLEX_DTYPES),
        Kernel("conj", lambda input: xp.conjugate(input), COMPLEX_DTYPES),
        Kernel("complex", joined, (float32, float64)),
        Kernel("log1p", log1p, COMPLEX_DTYPES),
    ]
