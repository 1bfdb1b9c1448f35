"""Discrete Fourier transforms.

Each comes for one dimension, for two (`fft2`) and for any number (`fftn`, by default all). `n` or
`s` gives the signal's lengths, to which it is cut or padded with zeros. `norm` says which direction
divides by the number of points: "backward" (the default), "forward", or by its root, "ortho".
"""

from __future__ import annotations

from ctorch.frontend.core.size import Dims as _Dims
from ctorch.frontend.ops.spectral import fourier as _fourier
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.exporting import Exporter as _Exporter

_export = _Exporter(__name__)

fftfreq = _export.op(_fourier.fftfreq)
fftshift = _export.function(_fourier.fftshift)
ifftshift = _export.function(_fourier.ifftshift)
rfftfreq = _export.op(_fourier.rfftfreq)


@_export.op
def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The Fourier transform along `dim`."""
    return _fourier.transform("fft", input, n, dim, norm, inverse=False)


@_export.op
def fft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The Fourier transform over two dimensions."""
    return _fourier.transform("fft2", input, s, dim, norm, inverse=False)


@_export.op
def fftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The Fourier transform over any number of dimensions."""
    return _fourier.transform("fftn", input, s, dim, norm, inverse=False)


@_export.op
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _fourier.transform("ifft", input, n, dim, norm, inverse=True)


@_export.op
def ifft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `fft2`."""
    return _fourier.transform("ifft2", input, s, dim, norm, inverse=True)


@_export.op
def ifftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _fourier.transform("ifftn", input, s, dim, norm, inverse=True)


@_export.op
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """`fft` of a real signal, with only the last dimension's bins up to the middle."""
    return _fourier.from_real("rfft", input, n, dim, norm, inverse=False)


@_export.op
def rfft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`fft2` of a real signal, with only the last dimension's bins up to the middle."""
    return _fourier.from_real("rfft2", input, s, dim, norm, inverse=False)


@_export.op
def rfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """`fftn` of a real signal, with only the last dimension's bins up to the middle."""
    return _fourier.from_real("rfftn", input, s, dim, norm, inverse=False)


@_export.op
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`. By default the last length is even."""
    return _fourier.to_real("irfft", input, n, dim, norm, inverse=True)


@_export.op
def irfft2(
    input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None
) -> Tensor:
    """The inverse of `rfft2`. By default the last length is even."""
    return _fourier.to_real("irfft2", input, s, dim, norm, inverse=True)


@_export.op
def irfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`. By default the last length is even."""
    return _fourier.to_real("irfftn", input, s, dim, norm, inverse=True)


@_export.op
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""
    return _fourier.to_real("hfft", input, n, dim, norm, inverse=False)


@_export.op
def hfft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""
    return _fourier.to_real("hfft2", input, s, dim, norm, inverse=False)


@_export.op
def hfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""
    return _fourier.to_real("hfftn", input, s, dim, norm, inverse=False)


@_export.op
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return _fourier.from_real("ihfft", input, n, dim, norm, inverse=True)


@_export.op
def ihfft2(
    input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None
) -> Tensor:
    """The inverse of `hfft2`."""
    return _fourier.from_real("ihfft2", input, s, dim, norm, inverse=True)


@_export.op
def ihfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `hfftn`."""
    return _fourier.from_real("ihfftn", input, s, dim, norm, inverse=True)


__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
