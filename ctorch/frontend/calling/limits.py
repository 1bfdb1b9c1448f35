"""The range and precision of each dtype."""

from __future__ import annotations

from ctorch.dispatch import INTEGER_DTYPES, bfloat16, dtype, float16, float32, float64
from ctorch.frontend.calling.promotion import as_dtype
from ctorch.frontend.core.defaults import get_default_dtype

# The bits of the significand, the implicit one included.
PRECISION = {float16: 11, bfloat16: 8, float32: 24, float64: 53}


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and vars(self) == vars(other)


class finfo(_Limits):
    """The limits of a floating-point dtype, by default of the default one."""

    def __init__(self, type: dtype | None = None) -> None:
        element = get_default_dtype() if type is None else as_dtype("finfo", type)
        if element not in PRECISION:
            raise TypeError(f"finfo: expected a floating-point dtype, got {element}; see iinfo")
        precision = PRECISION[element]
        self.bits = 8 * element.itemsize
        top_exponent = 2 ** (self.bits - precision - 1) - 1
        self.eps = 2.0 ** (1 - precision)
        self.max = (2 - self.eps) * 2.0**top_exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - top_exponent)
        self.resolution = 10.0 ** -(len(str(2 ** (precision - 1))) - 1)
        self.dtype = element.name


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        type = as_dtype("iinfo", type)
        if type not in INTEGER_DTYPES:
            raise TypeError(f"iinfo: expected an integer dtype, got {type}; see finfo")
        self.bits = 8 * type.itemsize
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1
        self.dtype = type.name
