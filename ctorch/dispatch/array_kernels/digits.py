"""Kernels that work on the digits of numbers, which arithmetic cannot do well."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import FLOAT_DTYPES, INTEGER_DTYPES, float32, float64


def kernels(xp: Any) -> list[Kernel]:
    def frexp(input: Array) -> tuple[Array, ...]:
        return tuple(c_order(xp.asarray(each)) for each in xp.frexp(input))

    return [
        Kernel("frexp", frexp, (float32, float64)),
        Kernel("gcd", xp.gcd, INTEGER_DTYPES),
        Kernel("nextafter", xp.nextafter, FLOAT_DTYPES),
        Kernel("signbit", lambda input: c_order(xp.signbit(input)), FLOAT_DTYPES),
    ]
