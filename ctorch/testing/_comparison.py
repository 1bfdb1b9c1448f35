"""Asserting that tensors are equal within rounding error."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ctorch.dispatch import bfloat16, complex128, float16, float32, float64
from ctorch.dispatch.dtypes import promote_types
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_data, values_of

# (rtol, atol). Other dtypes must be equal.
_TOLERANCES = {
    float16: (1e-3, 1e-5),
    bfloat16: (1.6e-2, 1e-5),
    float32: (1.3e-6, 1e-5),
    float64: (1e-7, 1e-7),
}
_NUMBERS = (int, float, complex, np.number)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `abs(actual - expected) <= atol + rtol * abs(expected)`.

    The two may be tensors, arrays, numbers, or sequences or mappings of those. The tolerances
    follow the dtype unless both are given. `msg` replaces the message, or as a function rewrites
    it. NaNs count as equal only with `equal_nan`.

    The shapes must agree, and with `check_device`, `check_dtype`, `check_layout` and `check_stride`
    so must those. Without `allow_subclasses` the two must be of the very same class. Sparse tensors
    are compared in their dense form.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    checks = {"shape": True, "device": check_device, "dtype": check_dtype}
    checks |= {"layout": check_layout, "stride": check_stride}
    checked = [name for name, is_wanted in checks.items() if is_wanted]
    given = None if rtol is None or atol is None else (rtol, atol)
    for path, first, second in _leaves(actual, expected, ""):
        if first is None and second is None:
            continue
        fault = _structure_fault(first, second)
        if fault is None:
            pair = _as_tensors(first, second, allow_subclasses)
            fault = _attribute_fault(*pair, checked) or _value_fault(*pair, given, equal_nan)
        if fault:
            fault = f"assert_close: {f'at {path}, ' if path else ''}{fault}"
            raise AssertionError(msg(fault) if callable(msg) else msg or fault)


def _keys(value: Any) -> set[Any] | None:
    """What a container can be indexed with."""
    if isinstance(value, Mapping):
        return set(value)
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str)
    return set(range(len(value))) if is_sequence else None


def _leaves(actual: Any, expected: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """The pairs that are not containers with the same keys, each with the way to it."""
    keys = _keys(actual)
    if keys is None or keys != _keys(expected):
        yield path, actual, expected
    else:
        for key in actual if isinstance(actual, Mapping) else sorted(keys):
            yield from _leaves(actual[key], expected[key], f"{path}[{key!r}]")


def _structure_fault(actual: Any, expected: Any) -> str | None:
    first, second = _keys(actual), _keys(expected)
    if first is None or second is None:
        return None
    return f"only one of the two containers has {', '.join(sorted(map(repr, first ^ second)))}"


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if isinstance(actual, _NUMBERS) and isinstance(expected, _NUMBERS):
        actual, expected = np.array(actual), np.array(expected)
    elif not (
        isinstance(actual, Tensor | np.ndarray | np.generic)
        and (related if allow_subclasses else type(actual) is type(expected))
    ):
        raise TypeError(
            f"assert_close: cannot compare {type(actual).__name__} with {type(expected).__name__}; "
            "convert both to tensors"
        )
    return (
        (actual, expected)
        if isinstance(actual, Tensor)
        else (from_data(actual), from_data(expected))
    )


def _attribute_fault(actual: Tensor, expected: Tensor, names: list[str]) -> str | None:
    for name in names:
        first, second = (
            each.stride() if name == "stride" else getattr(each, name)
            for each in (actual, expected)
        )
        if first != second:
            return f"the {name} is {first}, and {second} was expected"
    return None


def _value_fault(
    actual: Tensor, expected: Tensor, tolerances: tuple[float, float] | None, equal_nan: bool
) -> str | None:
    if not (actual._key.backend.holds_values and expected._key.backend.holds_values):
        return None
    defaults = [_TOLERANCES.get(each.dtype.to_real(), (0.0, 0.0)) for each in (actual, expected)]
    rtol, atol = tolerances or map(max, *defaults)
    common = promote_types(actual.dtype, expected.dtype)
    wide = complex128 if common.is_complex else float64
    first, second = (
        each.detach().to_dense().cpu().to(wide if common.is_differentiable else common)
        for each in (actual, expected)
    )
    wrong = ~first.isclose(second, rtol, atol, equal_nan)
    if not wrong.any():
        return None
    gaps = np.asarray(values_of((first.to(wide) - second.to(wide)).abs().masked_fill(~wrong, -1)))
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements differ by more than rtol={rtol} and "
        f"atol={atol} allow. The worst, at {list(worst)}, is {first[worst].item()}, and "
        f"{second[worst].item()} was expected"
    )
