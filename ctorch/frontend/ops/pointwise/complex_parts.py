"""Taking complex numbers apart, and putting them together."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ctorch.dispatch import COMPLEX_DTYPES, bool_, dtype, float32, float64
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import passed_on, pointwise

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# These two copy. The public `real` and `imag` are views, in `shape/pairs.py`.
REAL = pointwise("real(input)", gradient=(passed_on,), dtypes=COMPLEX_DTYPES, result=dtype.to_real)
IMAG = pointwise(
    "imag(input)",
    gradient=(lambda grad: binary(COMPLEX, 0.0, grad),),
    dtypes=COMPLEX_DTYPES,
    result=dtype.to_real,
)
COMPLEX = pointwise(
    "complex(real, imag)",
    gradient=(lambda grad: real_part(grad), lambda grad: imaginary_part(grad)),
    dtypes=(float32, float64),
    result=dtype.to_complex,
)
CONJ = pointwise(
    "conj(input)",
    gradient=(lambda grad: conj(grad),),
    decomposition=lambda input: binary(COMPLEX, real_part(input), -imaginary_part(input)),
    dtypes=COMPLEX_DTYPES,
)


def real_part(input: Tensor) -> Tensor:
    """A copy of the real parts, or `input` itself if it is real."""
    return unary(REAL, input) if input._key.dtype.is_complex else input


def imaginary_part(input: Tensor) -> Tensor:
    """A copy of the imaginary parts of a complex tensor."""
    return unary(IMAG, input)


def squared_magnitude(input: Tensor) -> Tensor:
    """`abs(input) ** 2`, with no root taken."""
    if not input._key.dtype.is_complex:
        return input * input
    return real_part(input).square() + imaginary_part(input).square()


def _check_parts(caller: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype or first.dtype not in COMPLEX.dtypes:
        raise RuntimeError(
            f"{caller}: both tensors must be float32, or both float64; got {first.dtype.name} and "
            f"{second.dtype.name}. Convert them with .to(dtype)"
        )


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers `real + 1j * imag`, from two float tensors of one dtype."""
    _check_parts("complex", real, imag)
    return binary(COMPLEX, real, imag)


@autocasting(Precision.FULL)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers of magnitude `abs` and of angle `angle`, in radians."""
    _check_parts("polar", abs, angle)
    return binary(COMPLEX, abs * angle.cos(), abs * angle.sin())


def conj(input: Tensor) -> Tensor:
    """A copy with the imaginary parts negated, or `input` itself if it is real."""
    return unary(CONJ, input) if input._key.dtype.is_complex else input


def angle(input: Tensor) -> Tensor:
    """Each element's angle from the positive real axis, from -pi to pi."""
    if input.is_complex():
        return imaginary_part(input).atan2(real_part(input))
    input = input.to(to_float(input.dtype))
    return where(input.isnan(), math.nan, input.sign().clamp(max=0).abs() * math.pi)


def sgn(input: Tensor) -> Tensor:
    """Each element divided by its magnitude, and 0 for 0. For real numbers that is `sign`."""
    if not input._key.dtype.is_complex:
        return input.sign()
    is_zero = input == 0
    safe = where(is_zero, 1.0, input)  # so that no derivative divides by zero
    size = safe.abs()
    return where(is_zero, 0.0, binary(COMPLEX, real_part(safe) / size, imaginary_part(safe) / size))


def isreal(input: Tensor) -> Tensor:
    """Whether each element's imaginary part is zero."""
    if input.is_complex():
        return imaginary_part(input.detach()) == 0
    return input.new_ones(input.shape, dtype=bool_)
