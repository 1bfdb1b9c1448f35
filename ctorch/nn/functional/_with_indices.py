"""The spellings of max pooling that always return the indices, whatever `return_indices` says."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.frontend.core.size import SizeArgument
from ctorch.frontend.ops.nn.pooling import max_pool2d
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._fractional_pooling import fractional_max_pool2d, fractional_max_pool3d
from ctorch.nn.functional._pooling import (
    OutputSize,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    max_pool1d,
)
from ctorch.nn.functional._volumes import adaptive_max_pool3d, max_pool3d


def max_pool1d_with_indices(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    dilation: SizeArgument = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool1d` with the same arguments, and the position of each maximum."""
    values, indices = max_pool1d(input, kernel_size, stride, padding, dilation, ceil_mode, True)
    return values, indices


def max_pool2d_with_indices(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    dilation: SizeArgument = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool2d` with the same arguments, and the position of each maximum."""
    values, indices = max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode, True)
    return values, indices


def max_pool3d_with_indices(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    dilation: SizeArgument = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool3d` with the same arguments, and the position of each maximum."""
    values, indices = max_pool3d(input, kernel_size, stride, padding, dilation, ceil_mode, True)
    return values, indices


def adaptive_max_pool1d_with_indices(
    input: Tensor, output_size: SizeArgument, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`adaptive_max_pool1d` with the same arguments, and the position of each maximum."""
    values, indices = adaptive_max_pool1d(input, output_size, True)
    return values, indices


def adaptive_max_pool2d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`adaptive_max_pool2d` with the same arguments, and the position of each maximum."""
    values, indices = adaptive_max_pool2d(input, output_size, True)
    return values, indices


def adaptive_max_pool3d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`adaptive_max_pool3d` with the same arguments, and the position of each maximum."""
    values, indices = adaptive_max_pool3d(input, output_size, True)
    return values, indices


def fractional_max_pool2d_with_indices(
    input: Tensor,
    kernel_size: SizeArgument,
    output_size: SizeArgument | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`fractional_max_pool2d` with the same arguments, and the position of each maximum."""
    values, indices = fractional_max_pool2d(
        input, kernel_size, output_size, output_ratio, True, _random_samples
    )
    return values, indices


def fractional_max_pool3d_with_indices(
    input: Tensor,
    kernel_size: SizeArgument,
    output_size: SizeArgument | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`fractional_max_pool3d` with the same arguments, and the position of each maximum."""
    values, indices = fractional_max_pool3d(
        input, kernel_size, output_size, output_ratio, True, _random_samples
    )
    return values, indices
