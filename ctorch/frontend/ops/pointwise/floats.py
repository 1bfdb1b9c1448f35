"""The parts of a floating-point number: its sign, its exponent and its last digit."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import FLOAT_DTYPES, Spec, bool_, int32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary
from ctorch.frontend.calling.promotion import promote, to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import Operand, passed_on, pointwise, zero_gradient

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# Arithmetic cannot tell the sign of NaN, so only a kernel does.
SIGNBIT = Operation(
    "signbit(input)",
    lambda input: Spec.dense(input.shape, bool_),
    dtypes=FLOAT_DTYPES,
    gradient=(),
    decomposition=lambda input: ((input < 0) | (1 / input < 0)).contiguous(),
)


def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, as -0.0 is too."""
    return call(SIGNBIT, input) if input.is_floating_point() else input < 0


def copysign(input: Tensor, other: Operand) -> Tensor:
    """The magnitudes of `input` with the signs of `other`."""
    input, model = promote("copysign", input, other, promotion=to_float)
    if not isinstance(model, handles.Tensor):
        model = input.new_full((), model)
    size = input.abs()
    return where(signbit(model), -size, size)


class MantissaAndExponent(NamedTuple):
    """The number is `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


FREXP = Operation(
    "frexp(input) -> (mantissa, exponent)",
    lambda input: (Spec.dense(input.shape, input.dtype), Spec.dense(input.shape, int32)),
    dtypes=FLOAT_DTYPES,
    gradient=(lambda grad, exponent: ldexp(grad, -exponent),),
    computes_in_float32=True,
)


def frexp(input: Tensor) -> MantissaAndExponent:
    """Each element as a mantissa, of a magnitude in [0.5, 1), and an exponent of 2."""
    return MantissaAndExponent(*call(FREXP, input))


def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    if other.dtype.is_differentiable or not input.is_floating_point():
        return input * 2.0**other
    # The whole power may be out of range where the product is not.
    powers = other.to(accumulation_dtype(input.dtype))
    half = (powers / 2).trunc()
    return (input.to(powers.dtype) * 2.0**half * 2.0 ** (powers - half)).to(input.dtype)


NEXTAFTER = pointwise(
    "nextafter(input, other)", gradient=(passed_on, zero_gradient), dtypes=FLOAT_DTYPES
)


def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to each element of `input`, in the direction of `other`."""
    return binary(NEXTAFTER, input, other)
