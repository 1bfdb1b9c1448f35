"""The range and precision of each dtype."""

from __future__ import annotations

from ctorch.dispatch import bfloat16, dtype, float16, float32, float64
from ctorch.dispatch.dtypes import INTEGRAL
from ctorch.frontend.calling.promotion import as_dtype
from ctorch.frontend.core.defaults import get_default_dtype

# The bits of the significand, the implicit one included.
PRECISION = {float16: 11, bfloat16: 8, float32: 24, float64: 53}
# The precision, the largest value and the smallest normal one. These do not follow IEEE's pattern.
_FLOAT8_LIMITS = {
    "float8_e4m3fn": (4, 448.0, 2.0**-6),
    "float8_e4m3fnuz": (4, 240.0, 2.0**-7),
    "float8_e5m2": (3, 57344.0, 2.0**-14),
    "float8_e5m2fnuz": (3, 57344.0, 2.0**-15),
    "float8_e8m0fnu": (1, 2.0**127, 2.0**-127),
}


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and vars(self) == vars(other)


class finfo(_Limits):
    """The limits of a floating-point dtype, by default of the default one, or of complex parts.

    `type` is the dtype. The attributes are `bits`, `min` and `max` (the finite extremes), `eps`
    (the gap from 1 to the next number), `tiny` or `smallest_normal`, and `resolution`, a power of
    ten near `eps`.
    """

    def __init__(self, type: dtype | None = None) -> None:
        element = get_default_dtype() if type is None else as_dtype("finfo", type)
        element = element.to_real()
        if not element.is_floating_point:
            raise TypeError(f"finfo: expected a floating-point dtype, got {element}; see iinfo")
        self.bits = 8 * element.itemsize
        if element in PRECISION:
            precision = PRECISION[element]
            top_exponent = 2 ** (self.bits - precision - 1) - 1
            largest = (2 - 2.0 ** (1 - precision)) * 2.0**top_exponent
            smallest = 2.0 ** (1 - top_exponent)
        else:
            precision, largest, smallest = _FLOAT8_LIMITS[element.name]
        self.eps = 2.0 ** (1 - precision)
        self.max = largest
        self.min = -largest if element.is_signed else smallest
        self.tiny = self.smallest_normal = smallest
        self.resolution = 10.0 ** -(len(str(2 ** (precision - 1))) - 1)
        self.dtype = element.name


class iinfo(_Limits):
    """The limits of the integer dtype `type`, in the attributes `min`, `max` and `bits`."""

    def __init__(self, type: dtype) -> None:
        type = as_dtype("iinfo", type)
        if type.kind != INTEGRAL:
            raise TypeError(f"iinfo: expected an integer dtype, got {type}; see finfo")
        self.bits = 8 * type.itemsize
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1
        self.dtype = type.name
