"""Roots, exponentials and logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.frontend.autograd.rules import holomorphic
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.calling.promotion import promote, to_float
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.pointwise.comparison import maximum, where
from ctorch.frontend.ops.pointwise.complex_parts import real_part
from ctorch.frontend.ops.pointwise.declaring import (
    Operand,
    complex_function,
    float_function,
    pointwise,
)

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

EXP = complex_function("exp", lambda grad, result: grad * result)
LOG = complex_function("log", lambda grad, input: grad / input)
LOG1P = complex_function("log1p", lambda grad, input: grad / (input + 1))
SQRT = complex_function("sqrt", lambda grad, result: grad / (2 * result))
RSQRT = pointwise(
    "rsqrt(input)",
    gradient=(holomorphic(lambda grad, result: -0.5 * grad * result**3),),
    decomposition=lambda input: 1 / sqrt(input),
    dtypes=INEXACT_DTYPES,
    promotion=to_float,
)


def _expm1(input: Tensor) -> Tensor:
    half = (input / 2).tanh()
    return where(input < 1, 2 * half / (1 - half), exp(input) - 1)


EXPM1 = complex_function("expm1", lambda grad, input: grad * exp(input), _expm1)
EXP2 = complex_function("exp2", lambda grad, result: grad * result * math.log(2), lambda x: 2**x)
LOG2 = complex_function(
    "log2", lambda grad, input: grad / (input * math.log(2)), lambda x: log(x) / math.log(2)
)
LOG10 = complex_function(
    "log10", lambda grad, input: grad / (input * math.log(10)), lambda x: log(x) / math.log(10)
)


def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""
    return unary(EXP, input)


def log(input: Tensor) -> Tensor:
    """The natural logarithm of each element."""
    return unary(LOG, input)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return unary(LOG1P, input)


def sqrt(input: Tensor) -> Tensor:
    """The square root of each element."""
    return unary(SQRT, input)


def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return unary(RSQRT, input)


def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
    return unary(EXPM1, input)


def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return unary(EXP2, input)


def log2(input: Tensor) -> Tensor:
    """The logarithm of each element to base 2."""
    return unary(LOG2, input)


def log10(input: Tensor) -> Tensor:
    """The logarithm of each element to base 10."""
    return unary(LOG10, input)


def _logaddexp(input: Tensor, other: Tensor) -> Tensor:
    gap = where(input == other, 0.0, input - other)  # equal infinities have no difference
    if input.is_complex():
        leads = real_part(gap) >= 0
        return where(leads, input, other) + log1p(exp(where(leads, -gap, gap)))
    return maximum(input, other) + log1p(exp(-gap.abs()))


LOGADDEXP = pointwise(
    "logaddexp(input, other)",
    gradient=(
        lambda grad, input, other: grad * (input - other).sigmoid().conj_physical(),
        lambda grad, input, other: grad * (other - input).sigmoid().conj_physical(),
    ),
    decomposition=_logaddexp,
    dtypes=INEXACT_DTYPES,
)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without its overflow."""
    return binary(LOGADDEXP, input, other)


def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without its overflow."""
    gap = where(input == other, 0.0, input - other)  # equal infinities have no difference
    return maximum(input, other) + log1p(exp2(-gap.abs())) / math.log(2)


def _times_logarithm(
    caller: str, input: Operand, other: Operand, logarithm: Callable[[Tensor], Tensor], root: float
) -> Tensor:
    """`input * logarithm(other)`, where zero times an undefined logarithm is zero."""
    factor, argument = promote(caller, input, other, promotion=to_float)
    if isinstance(argument, float):
        argument = factor._full_like((), argument)
    undefined = (factor == 0) & ((argument <= root - 1) | argument.isinf())
    return factor * logarithm(where(undefined, root, argument))


@autocasting(accelerators=Precision.OWN)
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, but 0 wherever `input` is 0 and `other` is not NaN."""
    return _times_logarithm("xlogy", input, other, log, 1.0)


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, but 0 wherever `input` is 0 and `other` is not NaN."""
    return _times_logarithm("xlog1py", input, other, log1p, 0.0)


ENTR = float_function(
    "entr",
    lambda grad, input: -grad * (log(input) + 1),
    lambda input: where(input < 0, -math.inf, where(input == 0, 0.0, -input * log(input))),
)


def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`, which is 0 at zero and minus infinity below it."""
    return unary(ENTR, input)


@autocasting(accelerators=Precision.OWN)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after clamping to [eps, 1 - eps] if `eps` is given."""
    input = input.to(to_float(input.dtype))
    bounded = input if eps is None else input.clamp(eps, 1 - eps)
    return log(bounded / (1 - bounded))
