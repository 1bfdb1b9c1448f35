"""Matrices of 8-bit or 4-bit integers, with one scale for each group of columns in a row.

A matrix [rows, columns] is stored as `codes` and `scales` [rows, groups]. At 8 bits the codes are
int8 [rows, groups, size]. At 4 bits they are uint8 [rows, groups, size / 2], and a byte holds two
two's-complement numbers, the earlier in its low half, as in ONNX. Zeros fill the last group.
A kernel thus reads each row from front to back, and scales one dot product for each group.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, Spec, float32, int8, int64, uint8
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.ops.linalg.products import LINEAR
from ctorch.frontend.ops.nn.embedding import EMBEDDING
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.joining import cat, stack

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_EXTREMES = (-7, -7.5, -8, -8.5, -9)


def encode(matrix: Tensor, bits: int, group_size: int) -> tuple[Tensor, Tensor]:
    """Codes and scales whose products are near `matrix`. At 4 bits a scale may be negative."""
    rows, columns = matrix.shape
    groups, largest = -(-columns // group_size), 2 ** (bits - 1) - 1
    filled = cat([matrix, matrix.new_zeros(rows, groups * group_size - columns)], 1)
    grouped = filled.reshape(rows, groups, group_size)
    if matrix.dtype.itemsize < float32.itemsize:
        grouped = grouped.to(float32)
    scales = grouped.abs().amax(-1) / largest if bits == 8 else _fitted_scales(grouped)
    scales = scales.to(matrix.dtype)
    codes = (grouped / where(scales != 0, scales, 1).unsqueeze(-1)).round()
    if bits == 8:
        return codes.clamp(-largest, largest).to(int8), scales
    codes = codes.clamp(-8, 7)
    nibbles = where(codes < 0, codes + 16, codes)
    return (nibbles[..., 0::2] + 16 * nibbles[..., 1::2]).to(uint8), scales


def _fitted_scales(grouped: Tensor) -> Tensor:
    """For each group, the 4-bit scale with the least squared error among a few.

    The weight of largest magnitude is put at each of `_EXTREMES`, on the negative side because that
    has one more code, and the scale is then fitted to the resulting codes by least squares.
    """
    high, low = grouped.amax(-1), grouped.amin(-1)
    extreme = where(high > -low, high, low)
    extreme = where(extreme != 0, extreme, 1)
    unit = grouped / extreme.unsqueeze(-1)
    best = most_explained = extreme.new_zeros(())
    for place in _EXTREMES:
        codes = (unit * place).round().clamp(-8, 7)
        norm = (codes * codes).sum(-1).clamp(min=1)
        fitted = (codes * grouped).sum(-1) / norm
        explained = (fitted / extreme).square() * norm  # the more, the less squared error is left
        best = where(explained <= most_explained, best, fitted)  # which keeps a NaN
        most_explained = explained.maximum(most_explained)
    return best


def _dequantize_rule(codes: Spec, scales: Spec, rows: Spec | None) -> Spec:
    if codes.dtype not in (int8, uint8) or not scales.dtype.is_floating_point:
        raise RuntimeError(
            f"expected int8 or uint8 codes and floating scales, got {codes.dtype.name} and "
            f"{scales.dtype.name}"
        )
    if codes.ndim != 3 or codes.shape[:2] != scales.shape:
        raise RuntimeError(
            f"codes of shape {list(codes.shape)} do not go with scales of {list(scales.shape)}"
        )
    if rows is not None and rows.dtype is not int64:
        raise RuntimeError(f"the indices must be int64, got {rows.dtype.name}; use long()")
    count, groups, size = codes.shape
    columns = groups * size * (2 if codes.dtype is uint8 else 1)
    return Spec.dense((*((count,) if rows is None else rows.shape), columns), scales.dtype)


def _dequantize(codes: Tensor, scales: Tensor, rows: Tensor | None) -> Tensor:
    if rows is not None:
        codes = call(EMBEDDING, codes.flatten(1), rows, -1).unflatten(-1, codes.shape[1:])
        scales = call(EMBEDDING, scales, rows, -1)
    numbers = codes.to(scales.dtype)
    if codes.dtype is uint8:
        high = (numbers / 16).floor()
        halves = [where(each < 8, each, each - 16) for each in (numbers - 16 * high, high)]
        numbers = stack(halves, -1).flatten(-2)
    return (numbers * scales.unsqueeze(-1)).flatten(-2).contiguous()


# The matrix with its filling, or the `rows` of it that an index tensor of any shape picks.
DEQUANTIZE = Operation(
    "dequantize(codes, scales, rows?)", _dequantize_rule, decomposition=_dequantize
)


def dequantize(codes: Tensor, scales: Tensor, columns: int, rows: Tensor | None = None) -> Tensor:
    """The matrix of `columns` columns that was encoded, or only the given `rows` of it."""
    filled = call(DEQUANTIZE, codes, scales, rows)
    return filled if filled.shape[-1] == columns else filled[..., :columns].contiguous()


def _linear_rule(input: Spec, codes: Spec, scales: Spec, bias: Spec | None, columns: int) -> Spec:
    rows, stored = _dequantize_rule(codes, scales, None).shape
    if not 0 <= columns <= stored:
        raise RuntimeError(f"the codes hold {stored} columns, not {columns}")
    return LINEAR.rule(input, Spec.dense((rows, columns), scales.dtype), bias)


def _linear(
    input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, columns: int
) -> Tensor:
    return call(LINEAR, input, dequantize(codes, scales, columns), bias)


# `linear`, with an encoded weight of `columns` columns.
QUANTIZED_LINEAR = Operation(
    "quantized_linear(input, codes, scales, bias?; columns)",
    _linear_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_linear,
    autocast=Precision.LOWER,
)
