"""Pooling over image windows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.dispatch import FLOAT_DTYPES, Shape, Spec, int32, int64
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.limits import iinfo
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.size import SizeArgument, as_pair
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.indexed import put_
from ctorch.frontend.ops.nn.fused import call_on_numbers, check_saved
from ctorch.frontend.ops.nn.windows import NEAR, Pair, Windows
from ctorch.frontend.ops.pointwise.comparison import maximum, minimum, where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

INDEX_LIMIT = 2**31  # kernels count places in int32


def pooled_shape(input: Spec, windows: Windows) -> Shape:
    if input.ndim != 4 or 0 in input.shape[1:]:
        raise RuntimeError(
            "expected a non-empty input of [batch, channels, height, width], with or without the "
            f"batch, but got shape {list(input.shape)}"
        )
    if any(2 * pad > size for pad, size in zip(windows.padding, windows.size, strict=True)):
        raise RuntimeError(f"padding {windows.padding} is over half the kernel {windows.size}")
    if max(input.shape[2:]) + 2 * max(windows.padding) >= INDEX_LIMIT:
        raise RuntimeError(
            f"an image of {input.shape[2:]} with padding {windows.padding} has a side of 2**31 "
            "or more; pool it in parts"
        )
    return (*input.shape[:2], *windows.grid(input.shape[2:]))


def _max_pool_rule(input: Spec, *settings: Any) -> tuple[Spec, Spec]:
    shape = pooled_shape(input, Windows(*settings))
    return Spec.dense(shape, input.dtype), Spec.dense(shape, int32)


def _max_pool(input: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    windows = Windows(*settings)
    height, width = input.shape[2:]
    pixels = arange(height * width, dtype=int32, device=input.device).view(1, 1, height, width)
    least = -math.inf if input.is_floating_point() else iinfo(input.dtype).min
    values, positions = windows.gather(input, least), windows.gather(pixels, -1)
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
    computes_in_float32=True,
)
MAX_POOL2D_BACKWARD = Operation(
    "max_pool2d_backward(grad, indices; input_shape, kernel_size, stride, padding, dilation)",
    lambda grad, indices, input_shape, *_: Spec.dense(input_shape, grad.dtype),
    dtypes=FLOAT_DTYPES,
    decomposition=_max_pool_backward,
    computes_in_float32=True,
)


def _window(
    caller: str,
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None,
    padding: SizeArgument,
) -> tuple[Pair, Pair, Pair]:
    size = as_pair(caller, "kernel_size", kernel_size)
    steps = as_pair(caller, "stride", size if stride is None or stride in ((), []) else stride)
    margins = as_pair(caller, "padding", padding)
    if max(steps) > NEAR and input.ndim > 2:
        return Windows(size, steps, margins, (1, 1)).tightened(input.shape[-2:])[:3]
    return size, steps, margins


def max_pool2d(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    dilation: SizeArgument = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window of `input`, [batch?, channels, height, width].

    The sizes are each one number, or a pair for height and width.

    Args:
        kernel_size: The size of a window.
        stride: The distance from one window to the next; by default `kernel_size`.
        padding: A margin on each side that never wins, of at most half of `kernel_size`.
        dilation: The distance between the elements of a window.
        ceil_mode: Keeps a last window that hangs over the edge.
        return_indices: Also returns each element's position in its flattened image.
    """
    if math.prod(input.shape[-2:]) >= INDEX_LIMIT and (return_indices or input.requires_grad):
        raise RuntimeError(
            "max_pool2d: indices and gradients need a plane of under 2**31 elements, got shape "
            f"{list(input.shape)}; pool it in parts"
        )
    output, indices = call_on_numbers(
        MAX_POOL2D,
        input.unsqueeze(0) if input.ndim == 3 else input,
        *_window("max_pool2d", input, kernel_size, stride, padding),
        as_pair("max_pool2d", "dilation", dilation),
        bool(ceil_mode),
    )
    if input.ndim == 3:
        output, indices = as_base(output.squeeze(0)), indices.squeeze(0)
    output = in_layout_of(output, input)
    return (output, in_layout_of(indices.to(int64), input)) if return_indices else output


class _Averaging(NamedTuple):
    """The attributes of `avg_pool2d`."""

    kernel_size: Pair
    stride: Pair
    padding: Pair
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int | None

    @property
    def windows(self) -> Windows:
        return Windows(self.kernel_size, self.stride, self.padding, (1, 1), self.ceil_mode)

    def divided(self, totals: Tensor, image: Pair) -> Tensor:
        """`totals`, of [..., down, across], each over the size of its window."""
        rounding = None if totals.is_floating_point() else "trunc"
        if self.divisor_override is not None:
            return totals.div(self.divisor_override, rounding_mode=rounding)
        sizes = []
        for axis, count in enumerate(totals.shape[2:]):
            margin = self.padding[axis] * self.count_include_pad
            starts = arange(count, device=totals.device) * self.stride[axis] - self.padding[axis]
            ends = minimum(starts + self.kernel_size[axis], image[axis] + margin)
            sizes.append(ends - maximum(starts, -margin))
        return totals.div(sizes[0].unsqueeze(1) * sizes[1], rounding_mode=rounding)


def _avg_pool_rule(input: Spec, *settings: Any) -> Spec:
    averaging = _Averaging(*settings)
    if averaging.divisor_override == 0:
        raise RuntimeError("divisor_override cannot be 0; pass None to divide by the window's size")
    return Spec.dense(pooled_shape(input, averaging.windows), input.dtype)


def _avg_pool_backward_rule(grad: Spec, input_shape: Shape, *settings: Any) -> Spec:
    input = Spec.dense(input_shape, grad.dtype)
    check_saved([grad], [_avg_pool_rule(input, *settings)])
    return input


def _avg_pool(input: Tensor, *settings: Any) -> Tensor:
    averaging = _Averaging(*settings)
    totals = averaging.windows.gather(input, 0).sum(2)
    return averaging.divided(totals, input.shape[2:]).to(input.dtype)


def _avg_pool_backward(grad: Tensor, input_shape: Shape, *settings: Any) -> Tensor:
    averaging = _Averaging(*settings)
    shares = averaging.divided(grad, input_shape[2:]).unsqueeze(2)
    elements = math.prod(averaging.kernel_size)
    return averaging.windows.scatter_add(shares.expand(-1, -1, elements, -1, -1), input_shape)


def _avg_pool_gradient(
    grad: Tensor,
    input_shape: Shape,
    kernel_size: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    settings = (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return call(AVG_POOL2D_BACKWARD, grad, input_shape, *settings)


# Each window's sum over `divisor_override`, or if that is None over the number of its elements that
# lie in the image; with `count_include_pad`, in the padded image, which `ceil_mode` may overshoot.
_AVERAGING = ", ".join(_Averaging._fields)
AVG_POOL2D = Operation(
    f"avg_pool2d(input; {_AVERAGING})",
    _avg_pool_rule,
    dtypes=FLOAT_DTYPES,
    gradient=(_avg_pool_gradient,),
    decomposition=_avg_pool,
    computes_in_float32=True,
)
AVG_POOL2D_BACKWARD = Operation(
    f"avg_pool2d_backward(grad; input_shape, {_AVERAGING})",
    _avg_pool_backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_avg_pool_backward,
    computes_in_float32=True,
)


def avg_pool2d(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of `input`, [batch?, channels, height, width].

    `kernel_size`, `stride`, `padding` and `ceil_mode` are as for `max_pool2d`. The padding is
    zeros, which count among a window's elements only with `count_include_pad`. If
    `divisor_override` is given, each sum is divided by that instead.
    """
    batch = input.unsqueeze(0) if input.ndim == 3 else input
    window = _window("avg_pool2d", input, kernel_size, stride, padding)
    flags = bool(ceil_mode), bool(count_include_pad)
    output = call_on_numbers(AVG_POOL2D, batch, *window, *flags, divisor_override)
    return as_base(output.squeeze(0)) if input.ndim == 3 else in_layout_of(output, input)
