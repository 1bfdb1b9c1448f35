"""Mixed precision: under `autocast`, products run in a half type and losses in float32."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import Any, Self, cast

from ctorch.dispatch import HALF_DTYPES, bfloat16, device, dtype, float16, float32
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import Function, get_mode, set_mode


class Precision(Enum):
    """What autocast does to the operands of an op or function. Only half types and float32 change.

    PyTorch has one set of lists for the CPU and another for accelerators, and so has ctorch.
    """

    LOWER = "the region's half type"
    FULL = "float32"
    FULL_ON_ACCELERATORS = "float32, but unchanged on the host"
    WIDEST = "float32 if any of them is"
    OWN = "unchanged, also in the products that a function is made of"


# The ops that would overflow or lose their small terms in a half type, by name.
FULL_ON_ACCELERATORS = frozenset(
    [
        *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "rsqrt"),
        *("tan", "asin", "acos", "sinh", "cosh", "erfinv", "softplus"),
        *("sum", "softmax", "log_softmax", "layer_norm", "resize"),
    ]
)


def autocast_operand(precision: Precision, operand: Any) -> Any:
    """`operand` as the enclosing `autocast` wants it."""
    if type(operand) is list:
        return [autocast_operand(precision, each) for each in operand]
    if not _is_eligible(operand):
        return operand
    if precision is Precision.LOWER:
        return operand.to(get_autocast_dtype(operand.device.type))
    if precision is Precision.FULL_ON_ACCELERATORS and operand.device is HOST:
        return operand
    return operand if precision is Precision.OWN else operand.to(float32)


def _is_eligible(operand: object) -> bool:
    regions = get_mode().autocast
    return (
        regions is not None
        and isinstance(operand, handles.Tensor)
        and operand.device.type in regions
        and operand.dtype in (float32, *HALF_DTYPES)
    )


def autocasting(
    host: Precision | None = None, accelerators: Precision | None = None
) -> Callable[[Function], Function]:
    """Make a function composed of several ops one unit for `autocast`.

    Its tensors get the precision for their device, and it runs without autocast. Where the
    precision is None, each of its ops is autocast by itself.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            mode = get_mode()
            if mode.autocast is None:
                return function(*args, **kwargs)
            tensors = list(filter(_is_eligible, (*args, *kwargs.values())))
            precision = tensors and (host if tensors[0].device is HOST else accelerators)
            if not precision:
                return function(*args, **kwargs)
            agree = precision is Precision.WIDEST and len({each.dtype for each in tensors}) == 1
            if agree or kwargs.get("dtype"):
                precision = Precision.OWN
            args = tuple([autocast_operand(precision, each) for each in args])
            kwargs = {name: autocast_operand(precision, each) for name, each in kwargs.items()}
            return without_autocast(function)(*args, **kwargs)

        return cast(Function, run)

    return decorate


class autocast:
    """Run matrix products and convolutions on `device_type` in `dtype`, in a block or function.

    The default is bfloat16 on the host and float16 elsewhere. Parameters keep their own dtype, and
    so do their gradients. `cache_enabled` is a speed hint. `device_type` is a string such as "cpu"
    or "cuda". With `enabled=False` the block runs without autocast on that device type, even inside
    another `autocast`.
    """

    def __init__(
        self,
        device_type: str,
        dtype: dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: expected a device type as a string, got {device_type!r}")
        self._device_type = device(device_type).type
        dtype = dtype or get_autocast_dtype(self._device_type)
        if enabled and dtype not in (float32, *HALF_DTYPES):
            raise ValueError(f"autocast: dtype must be float16, bfloat16 or float32, got {dtype}")
        self._dtype = dtype if enabled else None
        self._earlier: list[Any] = []

    def __enter__(self) -> Self:
        self._earlier.append(_switch(self._device_type, self._dtype))
        return self

    def __exit__(self, *exception: object) -> None:
        _switch(self._device_type, self._earlier.pop())

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            with autocast(self._device_type, self._dtype, self._dtype is not None):
                return function(*args, **kwargs)

        return cast(Function, run)


def without_autocast(function: Function) -> Function:
    """Decorate a composite op so that autocast leaves the ops inside it alone."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        mode = get_mode()
        set_mode(mode.below_autocast(mode.grad))
        try:
            return function(*args, **kwargs)
        finally:
            set_mode(mode)

    return cast(Function, run)


def _switch(device_type: str, lowered: dtype | None) -> dtype | None:
    mode = get_mode()
    regions = dict(mode.autocast or {})
    earlier = regions.pop(device_type, None)
    if lowered is not None:
        regions[device_type] = lowered
    set_mode(replace(mode, autocast=regions or None))
    return earlier


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this code runs under `autocast` for `device_type`."""
    return device_type in (get_mode().autocast or {})


def get_autocast_dtype(device_type: str) -> dtype:
    """The dtype that `autocast` lowers to on `device_type`: the region's, or the default."""
    default = bfloat16 if device_type == HOST.type else float16
    return (get_mode().autocast or {}).get(device_type, default)
