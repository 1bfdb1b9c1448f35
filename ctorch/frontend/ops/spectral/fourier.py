"""Discrete Fourier transforms: three ops, and what the functions of `ctorch.fft` share."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Unpack

from ctorch.dispatch import COMPLEX_DTYPES, Shape, Spec, float32, float64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.size import Dims, as_ints, wrap_dim
from ctorch.frontend.ops.creation import Options, arange, finished, placement
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _mirror_counts(like: Tensor, dim: int, length: int) -> Tensor:
    """How often each bin of a half spectrum occurs in the whole one, shaped to lie along `dim`."""
    bins = arange(length // 2 + 1, device=like.device)
    counts = ((bins > 0) & (2 * bins < length)).to(like.dtype.to_real()) + 1
    return counts.view(-1, *[1] * (like.ndim - dim - 1))


def _rfft_rule(input: Spec, dims: Shape, scale: float) -> Spec:
    shape = replaced(input.shape, dims[-1], input.shape[dims[-1]] // 2 + 1)
    return Spec.dense(shape, input.dtype.to_complex())


def _irfft_rule(input: Spec, dims: Shape, length: int, scale: float) -> Spec:
    return Spec.dense(replaced(input.shape, dims[-1], length), input.dtype.to_real())


def _rfft_gradient(grad: Tensor, input_shape: Shape, dims: Shape, scale: float) -> Tensor:
    length = input_shape[dims[-1]]
    return call(IRFFT, grad / _mirror_counts(grad, dims[-1], length), dims, length, scale)


def _irfft_gradient(grad: Tensor, dims: Shape, length: int, scale: float) -> Tensor:
    return call(RFFT, grad, dims, scale) * _mirror_counts(grad, dims[-1], length)


# Each is the plain sum over `dims`, times `scale`. The inverse has a positive exponent.
FFT: Operation = Operation(
    "fft(input; dims, inverse, scale)",
    lambda input, *_: Spec.dense(input.shape, input.dtype),
    dtypes=COMPLEX_DTYPES,
    gradient=(lambda grad, dims, inverse, scale: call(FFT, grad, dims, not inverse, scale),),
)
# Of the last of `dims`, the spectrum of a real signal has only the bins up to the middle.
RFFT = Operation(
    "rfft(input; dims, scale)", _rfft_rule, dtypes=(float32, float64), gradient=(_rfft_gradient,)
)
IRFFT = Operation(
    "irfft(input; dims, length, scale)",
    _irfft_rule,
    dtypes=COMPLEX_DTYPES,
    gradient=(_irfft_gradient,),
)


def _axes(caller: str, input: Tensor, sizes: Dims, dim: Dims) -> tuple[Shape, list[int | None]]:
    """The dimensions to transform, and the length asked for in each, or None for the default."""
    lengths = None if sizes is None else as_ints(caller, (sizes,))
    if dim is None:
        dim = tuple(range(-(input.ndim if lengths is None else len(lengths)), 0))
    given = as_ints(caller, (dim,))
    if given and not input.ndim:
        raise IndexError(f"{caller}: a rank-0 tensor has no dimension to transform")
    dims = tuple([wrap_dim(caller, each, input.ndim) for each in given])
    if len(set(dims)) != len(dims):
        raise RuntimeError(f"{caller}: the dimensions must be unique, got {list(given)}")
    if lengths is None:
        return dims, [None] * len(dims)
    if len(lengths) != len(dims):
        raise RuntimeError(f"{caller}: got {len(lengths)} sizes for {len(dims)} dimensions")
    return dims, [None if length == -1 else length for length in lengths]


def _lengths(caller: str, input: Tensor, dims: Shape, wanted: list[int | None]) -> list[int]:
    lengths = [input.shape[dim] if n is None else n for dim, n in zip(dims, wanted, strict=True)]
    if min(lengths, default=1) < 1:
        raise RuntimeError(f"{caller}: a signal needs at least one point, got sizes {lengths}")
    return lengths


def _resized(input: Tensor, dims: Shape, lengths: list[int]) -> Tensor:
    """`input` cut, or padded with zeros, to `lengths`."""
    for dim, length in zip(dims, lengths, strict=True):
        missing = length - input.shape[dim]
        if missing > 0:
            input = cat([input, input.new_zeros(replaced(input.shape, dim, missing))], dim)
        elif missing:
            input = input.narrow(dim, 0, length)
    return input


def _scale(caller: str, norm: str | None, lengths: list[int], inverse: bool) -> float:
    if norm not in (None, "backward", "forward", "ortho"):
        raise RuntimeError(f"{caller}: norm must be 'backward', 'forward' or 'ortho', got {norm!r}")
    if norm == "ortho":
        return float(prod(lengths) ** -0.5)
    return 1.0 if inverse == (norm == "forward") else 1 / prod(lengths)


def _as_floats(input: Tensor) -> Tensor:
    return input.to(accumulation_dtype(to_float(input.dtype)))


def _as_complex(input: Tensor) -> Tensor:
    return input.to(to_float(input.dtype).to_complex())


def _check_some(caller: str, dims: Shape) -> None:
    if not dims:
        raise RuntimeError(f"{caller}: must transform at least one dimension")


def transform(
    caller: str, input: Tensor, sizes: Dims, dim: Dims, norm: str | None, *, inverse: bool
) -> Tensor:
    """The transform of a complex signal, or the whole spectrum of a real one."""
    dims, wanted = _axes(caller, input, sizes, dim)
    lengths = _lengths(caller, input, dims, wanted)
    signal = _resized(_as_complex(input), dims, lengths)
    scale = _scale(caller, norm, lengths, inverse)
    return call(FFT, signal, dims, inverse, scale) if dims else signal.clone()


def from_real(
    caller: str, input: Tensor, sizes: Dims, dim: Dims, norm: str | None, *, inverse: bool
) -> Tensor:
    """The transform of a real signal, without the half that mirrors the other."""
    if input.is_complex():
        raise RuntimeError(f"{caller}: needs a real tensor, got {input.dtype.name}; use fft()")
    dims, wanted = _axes(caller, input, sizes, dim)
    _check_some(caller, dims)
    lengths = _lengths(caller, input, dims, wanted)
    signal = _resized(_as_floats(input), dims, lengths)
    result: Tensor = call(RFFT, signal, dims, _scale(caller, norm, lengths, inverse))
    return result.conj_physical() if inverse else result


def to_real(
    caller: str, input: Tensor, sizes: Dims, dim: Dims, norm: str | None, *, inverse: bool
) -> Tensor:
    """The real transform of a signal of which `input` is one half, and the other mirrors that."""
    dims, wanted = _axes(caller, input, sizes, dim)
    _check_some(caller, dims)
    if wanted[-1] is None:
        wanted[-1] = 2 * (input.shape[dims[-1]] - 1)
    *outer, length = lengths = _lengths(caller, input, dims, wanted)
    half = _resized(
        _as_complex(input if inverse else input.conj_physical()), dims, [*outer, length // 2 + 1]
    )
    return call(IRFFT, half, dims, length, _scale(caller, norm, lengths, inverse))


def _frequencies(caller: str, n: int, d: float, options: Options, *, both_signs: bool) -> Tensor:
    element, where = placement(caller, options)
    if n < 0 or not element.is_differentiable:
        raise RuntimeError(f"{caller}: needs n >= 0 and a float dtype, got {n} and {element.name}")
    bins = arange(n if both_signs else n // 2 + 1, device=where)
    if both_signs:
        bins = bins.where(2 * bins < n, bins - n)
    return finished((bins.to(accumulation_dtype(element)) / (n * d)).to(element), options)


def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that lie `d` apart.

    They are in cycles per unit of `d`. The keywords are those of `ctorch.zeros`.
    """
    return _frequencies("fftfreq", n, d, options, both_signs=True)


def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that lie `d` apart.

    There are `n // 2 + 1` of them. The units and keywords are as for `fftfreq`.
    """
    return _frequencies("rfftfreq", n, d, options, both_signs=False)


def _shifted(caller: str, input: Tensor, dim: Dims, direction: int) -> Tensor:
    dims = tuple(range(input.ndim)) if dim is None else as_ints(caller, (dim,))
    shifts = [direction * (input.size(each) // 2) for each in dims]
    return input.roll(shifts, dims) if dims else input.clone()


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move frequency zero to the middle of `dim`, by default of every dimension."""
    return _shifted("fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift` over `dim`, by default over every dimension."""
    return _shifted("ifftshift", input, dim, -1)
