"""Pooling over image windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, Shape, Spec, int32, int64
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calls import call
from ctorch.frontend.ops.comparison import where
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexed import put_
from ctorch.frontend.ops.windows import Windows, in_layout_of
from ctorch.frontend.schema import Operation
from ctorch.frontend.size import as_pair

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def pooled_shape(input: Spec, windows: Windows) -> Shape:
    if input.ndim != 4 or 0 in input.shape[1:]:
        raise RuntimeError(
            "expected a non-empty input of [batch, channels, height, width], with or without the "
            f"batch, but got shape {list(input.shape)}"
        )
    if any(2 * pad > size for pad, size in zip(windows.padding, windows.size, strict=True)):
        raise RuntimeError(f"padding {windows.padding} is over half the kernel {windows.size}")
    return (*input.shape[:2], *windows.grid(input.shape[2:]))


def _max_pool_rule(input: Spec, *settings: Any) -> tuple[Spec, Spec]:
    shape = pooled_shape(input, Windows(*settings))
    return Spec.dense(shape, input.dtype), Spec.dense(shape, int32)


def _max_pool(input: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    windows = Windows(*settings)
    height, width = input.shape[2:]
    pixels = arange(height * width, dtype=int32, device=input.device).view(1, 1, height, width)
    values, positions = windows.gather(input, -math.inf), windows.gather(pixels, -1)
    best = values.amax(2)
    is_best = (values == best.unsqueeze(2)) & (positions >= 0)
    first_best = where(is_best, positions, height * width - 1).amin(2)
    last_nan = where(values.isnan(), positions, -1).amax(2)
    return best, where(last_nan >= 0, last_nan, first_best)


def _max_pool_backward(grad: Tensor, indices: Tensor, input_shape: Shape, *_: object) -> Tensor:
    batch, channels, height, width = input_shape
    planes = arange(batch * channels, device=grad.device).view(batch, channels, 1, 1)
    flat = (planes * (height * width) + indices).reshape(-1)
    totals = grad.new_zeros(math.prod(input_shape))
    put_("max_pool2d", totals, grad.reshape(-1), [flat], accumulate=True)
    return totals.view(input_shape)


# An index is `row * width + column`, of the first largest element or the last NaN.
MAX_POOL2D = Operation(
    "max_pool2d(input; kernel_size, stride, padding, dilation, ceil_mode) -> (result, indices)",
    _max_pool_rule,
    dtypes=FLOAT_DTYPES,
    gradient=(
        lambda grad, indices, input_shape, kernel_size, stride, padding, dilation: call(
            MAX_POOL2D_BACKWARD, grad, indices, input_shape, kernel_size, stride, padding, dilation
        ),
    ),
    decomposition=_max_pool,
    widen=True,
)
MAX_POOL2D_BACKWARD = Operation(
    "max_pool2d_backward(grad, indices; input_shape, kernel_size, stride, padding, dilation)",
    lambda grad, indices, input_shape, *_: Spec.dense(input_shape, grad.dtype),
    dtypes=FLOAT_DTYPES,
    decomposition=_max_pool_backward,
    widen=True,
)


def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window. The stride defaults to the window's size.

    With `return_indices`, also each element's position in its flattened image.
    """
    size = as_pair("max_pool2d", "kernel_size", kernel_size)
    output, indices = call(
        MAX_POOL2D,
        input.unsqueeze(0) if input.ndim == 3 else input,
        size,
        size if stride in (None, (), []) else as_pair("max_pool2d", "stride", stride),
        as_pair("max_pool2d", "padding", padding),
        as_pair("max_pool2d", "dilation", dilation),
        bool(ceil_mode),
    )
    if input.ndim == 3:
        output, indices = as_base(output.squeeze(0)), indices.squeeze(0)
    output = in_layout_of(output, input)
    return (output, indices.to(int64)) if return_indices else output
