"""Rounding numbers, and keeping them within bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES, bool_
from ctorch.dispatch.dtypes import INTEGRAL, accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.calling.limits import finfo
from ctorch.frontend.calling.promotion import promote
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.ops.creation import fill_value
from ctorch.frontend.ops.pointwise import complex_parts
from ctorch.frontend.ops.pointwise.comparison import maximum, minimum, where
from ctorch.frontend.ops.pointwise.declaring import Operand, pointwise, zero_gradient

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _step_function(name: str, decomposition: Callable[[Tensor], Tensor] | None = None) -> Operation:
    return pointwise(
        f"{name}(input)",
        gradient=(zero_gradient,),
        dtypes=FLOAT_DTYPES,
        decomposition=decomposition,
    )


def _half_to_even(input: Tensor) -> Tensor:
    below = floor(input)
    rest = input - below
    return where((rest > 0.5) | ((rest == 0.5) & (below.fmod(2) != 0)), ceil(input), below)


FLOOR = _step_function("floor")
CEIL = _step_function("ceil", lambda input: -floor(-input))
TRUNC = _step_function("trunc", lambda input: where(input < 0, ceil(input), floor(input)))
ROUND = _step_function("round", _half_to_even)


def _rounded(op: Operation, input: Tensor) -> Tensor:
    is_whole = isinstance(input, handles.Tensor) and input.dtype.kind == INTEGRAL
    return input.clone() if is_whole else unary(op, input)


def floor(input: Tensor) -> Tensor:
    """Each element rounded down."""
    return _rounded(FLOOR, input)


def ceil(input: Tensor) -> Tensor:
    """Each element rounded up."""
    return _rounded(CEIL, input)


def trunc(input: Tensor) -> Tensor:
    """Each element rounded towards zero."""
    return _rounded(TRUNC, input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Each element rounded to `decimals` places. A tie goes to the even neighbour."""
    if not decimals:
        return _rounded(ROUND, input)
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"round: decimals needs floats, got {input.dtype.name}")
    wide, scale = input.to(accumulation_dtype(input.dtype)), 10.0 ** abs(decimals)
    result = round(wide * scale) / scale if decimals > 0 else round(wide / scale) * scale
    return result.to(input.dtype)


def frac(input: Tensor) -> Tensor:
    """The fractional part of each element, with that element's sign."""
    return input - unary(TRUNC, input.detach())


SIGN = pointwise(
    "sign(input)",
    gradient=(zero_gradient,),
    dtypes=NUMERIC_DTYPES,
    decomposition=lambda input: (input > 0).to(input.dtype) - (input < 0).to(input.dtype),
)


def sign(input: Tensor) -> Tensor:
    """1 for each positive element, -1 for each negative one, and 0 for zero and NaN."""
    return input.clone() if input.dtype is bool_ else unary(SIGN, input)


def _clamp(input: Tensor, min: Operand | None, max: Operand | None) -> Tensor:
    raised = input if min is None else maximum(input, min)
    return raised if max is None else minimum(raised, max)


def _min_gradient(grad: Tensor, input: Tensor, min: Tensor, max: Operand | None) -> Tensor:
    return where(input < min if max is None else (input < min) & (min < max), grad, 0.0)


def _max_gradient(grad: Tensor, input: Tensor, min: Operand | None, max: Tensor) -> Tensor:
    return where(input > max if min is None else (input > max) | (max < min), grad, 0.0)


def _input_gradient(
    grad: Tensor, input: Tensor, min: Operand | None, max: Operand | None
) -> Tensor:
    grad = grad if min is None else where(input >= min, grad, 0.0)
    return grad if max is None else where(input <= max, grad, 0.0)


CLAMP = pointwise(
    "clamp(input, min?, max?)",
    gradient=(_input_gradient, _min_gradient, _max_gradient),
    decomposition=_clamp,
)


_PLAIN_BOUNDS = {int, float, type(None)}


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element raised to `min`, then lowered to `max`. One bound is enough.

    A bound is a number, or a tensor that broadcasts.
    """
    if min is None and max is None:
        raise RuntimeError("clamp: give at least one of min and max")
    if (
        isinstance(input, handles.Tensor)
        and input.dtype.is_floating_point
        and {type(min), type(max)} <= _PLAIN_BOUNDS
    ):
        return call(CLAMP, input, min, max)  # nothing to promote, which would cost more than the op
    given = [each for each in (min, max) if each is not None]
    input, *bounds = promote("clamp", input, *given)
    for bound in given:
        if type(bound) is int:  # promotion would wrap it around
            fill_value("clamp", bound, input.dtype)
    low, high = None if min is None else bounds[0], None if max is None else bounds[-1]
    return call(CLAMP, input, low, high)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Each element raised to at least `min`, a number or a tensor."""
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Each element lowered to at most `max`, a number or a tensor."""
    return clamp(input, max=max)


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`input` with the numbers `nan`, `posinf` and `neginf` for NaN and the two infinities.

    None stands for 0, and for the dtype's largest and lowest finite numbers.
    """
    if input.is_complex():
        parts = (nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag))
        return complex_parts.complex(*parts)
    if not input.dtype.is_floating_point:
        return input.clone()
    limits = finfo(input.dtype)
    result = where(input.isnan(), nan or 0.0, input)
    result = where(input.isposinf(), limits.max if posinf is None else posinf, result)
    return where(input.isneginf(), limits.min if neginf is None else neginf, result)
