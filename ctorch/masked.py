"""Reductions over the elements where a mask is True.

`mask` broadcasts to `input`, and None takes every element. `dim` is by default all dimensions.
`dtype` is the one to compute in. What the mask hides, even NaN, gets a gradient of zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from ctorch.dispatch import bool_
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.limits import iinfo
from ctorch.frontend.tensor import Tensor

__all__ = ["amax", "amin", "mean", "prod", "std", "sum", "var"]

_Dims: TypeAlias = int | Sequence[int] | None


def sum(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum of the chosen elements; 0 of none."""
    return _filled(input, mask, 0).sum(_dims(input, dim), bool(keepdim), dtype=dtype)


def prod(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The product of the chosen elements; 1 of none."""
    result, dims = _filled(input, mask, 1), _dims(input, dim)
    for each in dims:
        result = result.prod(each, True, dtype=dtype)
    return result if keepdim else result.squeeze(dims)


def amax(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The largest of the chosen elements; the dtype's lowest value of none."""
    result = _filled(input, mask, _range(input.dtype)[0]).amax(_dims(input, dim), bool(keepdim))
    return result.to(dtype or input.dtype)


def amin(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The smallest of the chosen elements; the dtype's highest value of none."""
    result = _filled(input, mask, _range(input.dtype)[1]).amin(_dims(input, dim), bool(keepdim))
    return result.to(dtype or input.dtype)


def mean(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The mean of the chosen elements; NaN of none."""
    dtype = dtype or input.dtype
    if not dtype.is_differentiable:
        raise ValueError(f"masked.mean: cannot give {dtype.name}; pass a floating point dtype")
    total = sum(input, dim, keepdim=keepdim, dtype=accumulation_dtype(dtype), mask=mask)
    return (total / _count(input, dim, keepdim, mask)).to(dtype)


def var(
    input: Tensor,
    dim: _Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The variance of the chosen elements.

    It divides by their number less `correction`, which is 1 unless `unbiased` is False.
    """
    if unbiased is not None and correction is not None:
        raise AssertionError("masked.var: give either unbiased or correction")
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    values = input.to(dtype or input.dtype)
    values = values if values.dtype.is_differentiable else values.float()
    wide = values.to(accumulation_dtype(values.dtype))
    centred = _filled(wide - mean(wide, dim, keepdim=True, mask=mask), mask, 0)
    squares = sum(centred.abs().square(), dim, keepdim=keepdim)
    freedom = (_count(input, dim, keepdim, mask).to(squares.dtype) - correction).clamp(min=0)
    return (squares / freedom).to(values.dtype.to_real())


def std(
    input: Tensor,
    dim: _Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The square root of `var`."""
    spread = var(
        input, dim, unbiased, correction=correction, keepdim=keepdim, dtype=dtype, mask=mask
    )
    return spread.sqrt()


def _dims(input: Tensor, dim: _Dims) -> tuple[int, ...]:
    return (dim,) if isinstance(dim, int) else tuple(dim or range(max(input.ndim, 1)))


def _filled(input: Tensor, mask: Tensor | None, value: float) -> Tensor:
    return input if mask is None else input.masked_fill(~mask.bool().expand(input.shape), value)


def _count(input: Tensor, dim: _Dims, keepdim: bool | None, mask: Tensor | None) -> Tensor:
    ones = input.new_ones((), dtype=bool_).expand(input.shape)
    return sum(ones, dim, keepdim=keepdim, mask=mask)


def _range(element: DType) -> tuple[float, float]:
    if element.is_floating_point:
        return -math.inf, math.inf
    return (False, True) if element is bool_ else (iinfo(element).min, iinfo(element).max)
