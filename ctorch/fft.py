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
    """The Fourier transform along `dim`, as a complex tensor.

    The signal is first cut, or padded with zeros, to `n` points if that is given. `norm` names the
    direction that divides by the number of points: "backward" (the default) or "forward". With
    "ortho", both divide by its root.
    """
    return _fourier.transform("fft", input, n, dim, norm, inverse=False)


@_export.op
def fft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn` with the same arguments, by default over the last two dimensions."""
    return _fourier.transform("fft2", input, s, dim, norm, inverse=False)


@_export.op
def fftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The Fourier transform over the dimensions `dim`.

    `s` has a length for each, to which the signal is cut or padded with zeros; -1 keeps a length.
    Without `dim`, they are the last `len(s)` dimensions, or all. `norm` is as for `fft`.
    """
    return _fourier.transform("fftn", input, s, dim, norm, inverse=False)


@_export.op
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`, with the same arguments."""
    return _fourier.transform("ifft", input, n, dim, norm, inverse=True)


@_export.op
def ifft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `fft2`. The arguments are those of `fftn`."""
    return _fourier.transform("ifft2", input, s, dim, norm, inverse=True)


@_export.op
def ifftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`, with the same arguments."""
    return _fourier.transform("ifftn", input, s, dim, norm, inverse=True)


@_export.op
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """`fft` of a real signal, with only the `n // 2 + 1` bins up to the middle.

    The arguments are those of `fft`.
    """
    return _fourier.from_real("rfft", input, n, dim, norm, inverse=False)


@_export.op
def rfft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn` with the same arguments, by default over the last two dimensions."""
    return _fourier.from_real("rfft2", input, s, dim, norm, inverse=False)


@_export.op
def rfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """`fftn` of a real signal, with only the bins up to the middle in the last of `dim`.

    The arguments are those of `fftn`.
    """
    return _fourier.from_real("rfftn", input, s, dim, norm, inverse=False)


@_export.op
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`: a real signal of `n` points along `dim`.

    By default `n` is `2 * (bins - 1)`, so an odd length must be given. `norm` is as for `fft`.
    """
    return _fourier.to_real("irfft", input, n, dim, norm, inverse=True)


@_export.op
def irfft2(
    input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None
) -> Tensor:
    """`irfftn` with the same arguments, by default over the last two dimensions."""
    return _fourier.to_real("irfft2", input, s, dim, norm, inverse=True)


@_export.op
def irfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`: a real signal with the lengths `s` over `dim`.

    By default the last length is `2 * (bins - 1)`, so an odd one must be given. The arguments are
    otherwise those of `fftn`.
    """
    return _fourier.to_real("irfftn", input, s, dim, norm, inverse=True)


@_export.op
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, given its first half.

    The arguments are those of `irfft`, so `n` is the length of the result.
    """
    return _fourier.to_real("hfft", input, n, dim, norm, inverse=False)


@_export.op
def hfft2(input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`hfftn` with the same arguments, by default over the last two dimensions."""
    return _fourier.to_real("hfft2", input, s, dim, norm, inverse=False)


@_export.op
def hfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """`hfft` over the dimensions `dim`, of which the last holds only its first half.

    The arguments are those of `irfftn`.
    """
    return _fourier.to_real("hfftn", input, s, dim, norm, inverse=False)


@_export.op
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`. The input is real, and the arguments are those of `rfft`."""
    return _fourier.from_real("ihfft", input, n, dim, norm, inverse=True)


@_export.op
def ihfft2(
    input: Tensor, s: _Dims = None, dim: _Dims = (-2, -1), norm: str | None = None
) -> Tensor:
    """`ihfftn` with the same arguments, by default over the last two dimensions."""
    return _fourier.from_real("ihfft2", input, s, dim, norm, inverse=True)


@_export.op
def ihfftn(input: Tensor, s: _Dims = None, dim: _Dims = None, norm: str | None = None) -> Tensor:
    """The inverse of `hfftn`. The input is real, and the arguments are those of `rfftn`."""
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
