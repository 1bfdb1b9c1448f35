"""The methods that work element by element, and Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from ctorch.frontend.calling.mutation import in_place
from ctorch.frontend.ops.linalg import products
from ctorch.frontend.ops.pointwise import (
    activations,
    arithmetic,
    bessel,
    comparison,
    elementary,
    error_function,
    floats,
    gamma,
    logic,
    rounding,
    trigonometry,
)
from ctorch.frontend.tensor.exporting import checked
from ctorch.frontend.tensor.operators import Operator, forward, of_op, reflected

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class PointwiseMethods:
    __slots__ = ()

    abs, abs_ = arithmetic.abs, in_place(arithmetic.abs, arithmetic.ABS)
    add, add_ = arithmetic.add, in_place(arithmetic.add, arithmetic.ADD)
    addcdiv, addcdiv_ = arithmetic.addcdiv, in_place(arithmetic.addcdiv)
    addcmul, addcmul_ = arithmetic.addcmul, in_place(arithmetic.addcmul)
    div, div_ = arithmetic.div, in_place(arithmetic.div, arithmetic.DIV)
    floor_divide, floor_divide_ = arithmetic.floor_divide, in_place(arithmetic.floor_divide)
    fmod, fmod_ = arithmetic.fmod, in_place(arithmetic.fmod)
    lerp, lerp_ = arithmetic.lerp, in_place(arithmetic.lerp)
    mul, mul_ = arithmetic.mul, in_place(arithmetic.mul, arithmetic.MUL)
    neg, neg_ = arithmetic.neg, in_place(arithmetic.neg, arithmetic.NEG)
    pow, pow_ = arithmetic.pow, in_place(arithmetic.pow)
    reciprocal, reciprocal_ = arithmetic.reciprocal, in_place(arithmetic.reciprocal)
    remainder, remainder_ = arithmetic.remainder, in_place(arithmetic.remainder)
    square, square_ = arithmetic.square, in_place(arithmetic.square)
    sub, sub_ = arithmetic.sub, in_place(arithmetic.sub, arithmetic.SUB)
    true_divide, true_divide_ = arithmetic.true_divide, in_place(arithmetic.true_divide)
    float_power, float_power_ = arithmetic.float_power, in_place(arithmetic.float_power)
    gcd, gcd_ = arithmetic.gcd, in_place(arithmetic.gcd)
    lcm, lcm_ = arithmetic.lcm, in_place(arithmetic.lcm)
    positive = arithmetic.positive
    absolute, absolute_ = abs, abs_
    divide, divide_ = div, div_
    multiply, multiply_ = mul, mul_
    negative, negative_ = neg, neg_
    subtract, subtract_ = sub, sub_

    exp, exp_ = elementary.exp, in_place(elementary.exp, elementary.EXP)
    exp2, exp2_ = elementary.exp2, in_place(elementary.exp2, elementary.EXP2)
    expm1, expm1_ = elementary.expm1, in_place(elementary.expm1, elementary.EXPM1)
    log, log_ = elementary.log, in_place(elementary.log, elementary.LOG)
    log10, log10_ = elementary.log10, in_place(elementary.log10, elementary.LOG10)
    log1p, log1p_ = elementary.log1p, in_place(elementary.log1p, elementary.LOG1P)
    log2, log2_ = elementary.log2, in_place(elementary.log2, elementary.LOG2)
    logit, logit_ = elementary.logit, in_place(elementary.logit)
    rsqrt, rsqrt_ = elementary.rsqrt, in_place(elementary.rsqrt, elementary.RSQRT)
    sqrt, sqrt_ = elementary.sqrt, in_place(elementary.sqrt, elementary.SQRT)
    xlogy, xlogy_ = elementary.xlogy, in_place(elementary.xlogy)
    logaddexp = elementary.logaddexp
    logaddexp2 = elementary.logaddexp2

    copysign, copysign_ = floats.copysign, in_place(floats.copysign)
    ldexp, ldexp_ = floats.ldexp, in_place(floats.ldexp)
    nextafter, nextafter_ = floats.nextafter, in_place(floats.nextafter)
    frexp = floats.frexp
    signbit = floats.signbit

    acos, acos_ = trigonometry.acos, in_place(trigonometry.acos)
    acosh, acosh_ = trigonometry.acosh, in_place(trigonometry.acosh)
    asin, asin_ = trigonometry.asin, in_place(trigonometry.asin)
    asinh, asinh_ = trigonometry.asinh, in_place(trigonometry.asinh)
    atan, atan_ = trigonometry.atan, in_place(trigonometry.atan)
    atan2, atan2_ = trigonometry.atan2, in_place(trigonometry.atan2)
    atanh, atanh_ = trigonometry.atanh, in_place(trigonometry.atanh)
    cos, cos_ = trigonometry.cos, in_place(trigonometry.cos, trigonometry.COS)
    cosh, cosh_ = trigonometry.cosh, in_place(trigonometry.cosh)
    deg2rad, deg2rad_ = trigonometry.deg2rad, in_place(trigonometry.deg2rad)
    hypot, hypot_ = trigonometry.hypot, in_place(trigonometry.hypot)
    rad2deg, rad2deg_ = trigonometry.rad2deg, in_place(trigonometry.rad2deg)
    sin, sin_ = trigonometry.sin, in_place(trigonometry.sin, trigonometry.SIN)
    sinc, sinc_ = trigonometry.sinc, in_place(trigonometry.sinc)
    sinh, sinh_ = trigonometry.sinh, in_place(trigonometry.sinh)
    tan, tan_ = trigonometry.tan, in_place(trigonometry.tan)
    arccos, arccos_ = acos, acos_
    arcsin, arcsin_ = asin, asin_
    arctan, arctan_ = atan, atan_
    arctan2, arctan2_ = atan2, atan2_
    arccosh, arccosh_ = acosh, acosh_
    arcsinh, arcsinh_ = asinh, asinh_
    arctanh, arctanh_ = atanh, atanh_

    erf, erf_ = error_function.erf, in_place(error_function.erf)
    erfc, erfc_ = error_function.erfc, in_place(error_function.erfc)
    erfinv, erfinv_ = error_function.erfinv, in_place(error_function.erfinv)

    digamma, digamma_ = gamma.digamma, in_place(gamma.digamma)
    igamma, igamma_ = gamma.igamma, in_place(gamma.igamma)
    igammac, igammac_ = gamma.igammac, in_place(gamma.igammac)
    i0, i0_ = bessel.i0, in_place(bessel.i0)
    lgamma, lgamma_ = gamma.lgamma, in_place(gamma.lgamma)
    mvlgamma, mvlgamma_ = gamma.mvlgamma, in_place(gamma.mvlgamma)
    polygamma, polygamma_ = gamma.polygamma_method, in_place(gamma.polygamma_method)
    relu, relu_ = activations.relu, in_place(activations.relu, activations.RELU)
    sigmoid, sigmoid_ = activations.sigmoid, in_place(activations.sigmoid, activations.SIGMOID)
    tanh, tanh_ = activations.tanh, in_place(activations.tanh, activations.TANH)

    ceil, ceil_ = rounding.ceil, in_place(rounding.ceil)
    clamp, clamp_ = rounding.clamp, in_place(rounding.clamp)
    clamp_max, clamp_max_ = rounding.clamp_max, in_place(rounding.clamp_max)
    clamp_min, clamp_min_ = rounding.clamp_min, in_place(rounding.clamp_min)
    floor, floor_ = rounding.floor, in_place(rounding.floor, rounding.FLOOR)
    frac, frac_ = rounding.frac, in_place(rounding.frac)
    nan_to_num, nan_to_num_ = rounding.nan_to_num, in_place(rounding.nan_to_num)
    round, round_ = rounding.round, in_place(rounding.round)
    sign, sign_ = rounding.sign, in_place(rounding.sign)
    trunc, trunc_ = rounding.trunc, in_place(rounding.trunc)
    fix, fix_ = trunc, trunc_
    clip, clip_ = clamp, clamp_

    bitwise_and, bitwise_and_ = logic.bitwise_and, in_place(logic.bitwise_and)
    bitwise_left_shift, bitwise_left_shift_ = (
        logic.bitwise_left_shift,
        in_place(logic.bitwise_left_shift),
    )
    bitwise_not, bitwise_not_ = logic.bitwise_not, in_place(logic.bitwise_not)
    bitwise_or, bitwise_or_ = logic.bitwise_or, in_place(logic.bitwise_or)
    bitwise_right_shift, bitwise_right_shift_ = (
        logic.bitwise_right_shift,
        in_place(logic.bitwise_right_shift),
    )
    bitwise_xor, bitwise_xor_ = logic.bitwise_xor, in_place(logic.bitwise_xor)
    logical_and, logical_and_ = checked(logic.logical_and), checked(in_place(logic.logical_and))
    logical_not, logical_not_ = logic.logical_not, in_place(logic.logical_not)
    logical_or, logical_or_ = checked(logic.logical_or), checked(in_place(logic.logical_or))
    logical_xor, logical_xor_ = checked(logic.logical_xor), checked(in_place(logic.logical_xor))

    eq, eq_ = comparison.eq, in_place(comparison.eq)
    ge, ge_ = comparison.ge, in_place(comparison.ge)
    gt, gt_ = comparison.gt, in_place(comparison.gt)
    le, le_ = comparison.le, in_place(comparison.le)
    lt, lt_ = comparison.lt, in_place(comparison.lt)
    ne, ne_ = comparison.ne, in_place(comparison.ne)
    masked_fill, masked_fill_ = comparison.masked_fill, in_place(comparison.masked_fill)
    heaviside, heaviside_ = comparison.heaviside, in_place(comparison.heaviside)
    fmax = comparison.fmax
    fmin = comparison.fmin
    greater, greater_ = gt, gt_
    greater_equal, greater_equal_ = ge, ge_
    less, less_ = lt, lt_
    less_equal, less_equal_ = le, le_
    not_equal, not_equal_ = ne, ne_
    allclose = checked(comparison.allclose)
    equal = comparison.equal
    isclose = checked(comparison.isclose)
    isfinite = comparison.isfinite
    isinf = comparison.isinf
    isnan = comparison.isnan
    isneginf = comparison.isneginf
    isposinf = comparison.isposinf
    maximum = comparison.maximum
    minimum = comparison.minimum
    where = checked(comparison.where_method)

    # Operators. mypy needs their types spelled out, since the ops that use them come first.

    __iadd__: ClassVar[Operator] = add_
    __sub__: ClassVar[Operator] = of_op(arithmetic.SUB)
    __rsub__: ClassVar[Operator] = reflected(sub)
    __isub__: ClassVar[Operator] = sub_
    __imul__: ClassVar[Operator] = mul_
    __truediv__: ClassVar[Operator] = of_op(arithmetic.DIV)
    __rtruediv__: ClassVar[Operator] = reflected(div)
    __rdiv__: ClassVar[Operator] = reflected(div)
    __itruediv__: ClassVar[Operator] = div_
    __floordiv__: ClassVar[Operator] = forward(floor_divide)
    __rfloordiv__: ClassVar[Operator] = reflected(floor_divide)
    __ifloordiv__: ClassVar[Operator] = floor_divide_
    __pow__: ClassVar[Operator] = forward(pow)
    __rpow__: ClassVar[Operator] = reflected(pow)
    __ipow__: ClassVar[Operator] = pow_
    __and__: ClassVar[Operator] = forward(bitwise_and)
    __rand__: ClassVar[Operator] = reflected(bitwise_and)
    __iand__: ClassVar[Operator] = bitwise_and_
    __or__: ClassVar[Operator] = forward(bitwise_or)
    __ror__: ClassVar[Operator] = reflected(bitwise_or)
    __ior__: ClassVar[Operator] = bitwise_or_
    __mod__: ClassVar[Operator] = forward(remainder)
    __rmod__: ClassVar[Operator] = reflected(remainder)
    __imod__: ClassVar[Operator] = remainder_
    __xor__: ClassVar[Operator] = forward(bitwise_xor)
    __rxor__: ClassVar[Operator] = reflected(bitwise_xor)
    __ixor__: ClassVar[Operator] = bitwise_xor_
    __lshift__: ClassVar[Operator] = forward(bitwise_left_shift)
    __rlshift__: ClassVar[Operator] = reflected(bitwise_left_shift)
    __ilshift__: ClassVar[Operator] = bitwise_left_shift_
    __rshift__: ClassVar[Operator] = forward(bitwise_right_shift)
    __rrshift__: ClassVar[Operator] = reflected(bitwise_right_shift)
    __irshift__: ClassVar[Operator] = bitwise_right_shift_
    __matmul__: ClassVar[Operator] = forward(products.matmul)
    __rmatmul__: ClassVar[Operator] = reflected(products.matmul)
    __eq__: ClassVar[Operator] = forward(eq)  # type: ignore[assignment]
    __ne__: ClassVar[Operator] = forward(ne)  # type: ignore[assignment]
    __le__: ClassVar[Operator] = forward(le)
    __ge__: ClassVar[Operator] = forward(ge)
    __neg__: ClassVar[Callable[[Tensor], Tensor]] = neg
    __invert__: ClassVar[Callable[[Tensor], Tensor]] = bitwise_not

    # Python's sum, max, abs and math.prod ask for these, and pyright accepts only methods there.
    if TYPE_CHECKING:

        def __add__(self, other: Any, /) -> Tensor: ...
        def __radd__(self, other: Any, /) -> Tensor: ...
        def __mul__(self, other: Any, /) -> Tensor: ...
        def __rmul__(self, other: Any, /) -> Tensor: ...
        def __lt__(self, other: Any, /) -> Tensor: ...
        def __gt__(self, other: Any, /) -> Tensor: ...
        def __abs__(self, /) -> Tensor: ...
    else:
        __add__ = of_op(arithmetic.ADD)
        __radd__ = reflected(add)
        __mul__ = of_op(arithmetic.MUL)
        __rmul__ = reflected(mul)
        __lt__ = forward(lt)
        __gt__ = forward(gt)
        __abs__ = abs
