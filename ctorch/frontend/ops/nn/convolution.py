"""Two-dimensional convolution in its three directions, each of which is the others' gradient."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Shape, Spec
from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.rules import holomorphic
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.size import as_pair
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.nn.fused import call_on_numbers, check_saved
from ctorch.frontend.ops.nn.windows import NEAR, Pair, Windows
from ctorch.frontend.ops.shape.joining import pad_constant

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _conv_rule(
    input: Spec,
    weight: Spec,
    bias: Spec | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Spec:
    check_same_dtype(input, weight, bias)
    if input.ndim != 4 or weight.ndim != 4:
        raise RuntimeError(
            "expected an input of [batch, channels, height, width], with or without the batch, and "
            f"a 4-D weight, but got shapes {list(input.shape)} and {list(weight.shape)}"
        )
    filters, channels = weight.shape[:2]
    if groups < 1 or filters % groups:
        raise RuntimeError(f"{filters} output channels cannot be divided into {groups} groups")
    if input.shape[1] != channels * groups:
        raise RuntimeError(
            f"a weight of shape {list(weight.shape)} in {groups} group(s) needs an input with "
            f"{channels * groups} channels, but its shape is {list(input.shape)}"
        )
    if bias is not None and bias.shape != (filters,):
        raise RuntimeError(f"the bias has shape {list(bias.shape)}, not [{filters}]")
    grid = Windows(weight.shape[2:], stride, padding, dilation).grid(input.shape[2:])
    return Spec.dense((input.shape[0], filters, *grid), input.dtype)


def _by_group(images: Tensor, groups: int) -> Tensor:
    """[batch, ..., down, across] as matrices: [batch, group, row, pixel]."""
    batch, *rows, down, across = images.shape
    return images.reshape(batch, groups, prod(rows) // groups, down * across)


def _filter_rows(weight: Tensor, groups: int) -> Tensor:
    return weight.reshape(groups, weight.shape[0] // groups, prod(weight.shape[1:]))


def _conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    windows = Windows(weight.shape[2:], stride, padding, dilation).gather(input, 0)
    product = _filter_rows(weight, groups) @ _by_group(windows, groups)
    output = product.view(input.shape[0], weight.shape[0], *windows.shape[3:])
    return output if bias is None else output + bias.view(len(bias), 1, 1)


def _conv_backward_input(
    grad: Tensor,
    weight: Tensor,
    input_shape: Shape,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    product = _filter_rows(weight, groups).mT @ _by_group(grad, groups)
    windows = product.view(*input_shape[:2], prod(weight.shape[2:]), *grad.shape[2:])
    return Windows(weight.shape[2:], stride, padding, dilation).scatter_add(windows, input_shape)


def _conv_backward_weight(
    grad: Tensor,
    input: Tensor,
    weight_shape: Shape,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    windows = Windows(weight_shape[2:], stride, padding, dilation).gather(input, 0)
    return (_by_group(grad, groups) @ _by_group(windows, groups).mT).sum(0).view(weight_shape)


def _backward_input_rule(grad: Spec, weight: Spec, input_shape: Shape, *settings: Any) -> Spec:
    input = Spec.dense(input_shape, grad.dtype)
    check_saved([grad], [_conv_rule(input, weight, None, *settings)])
    return input


def _backward_weight_rule(grad: Spec, input: Spec, weight_shape: Shape, *settings: Any) -> Spec:
    weight = Spec.dense(weight_shape, grad.dtype)
    check_saved([grad], [_conv_rule(input, weight, None, *settings)])
    return weight


CONV2D = Operation(
    "conv2d(input, weight, bias?; stride, padding, dilation, groups)",
    _conv_rule,
    dtypes=INEXACT_DTYPES,
    gradient=(
        holomorphic(
            lambda grad, weight, input_shape, stride, padding, dilation, groups: call(
                CONV2D_BACKWARD_INPUT, grad, weight, input_shape, stride, padding, dilation, groups
            )
        ),
        holomorphic(
            lambda grad, input, weight_shape, stride, padding, dilation, groups: call(
                CONV2D_BACKWARD_WEIGHT, grad, input, weight_shape, stride, padding, dilation, groups
            )
        ),
        lambda grad: grad.sum((0, 2, 3)),
    ),
    decomposition=_conv,
    autocast=Precision.LOWER,
    computes_in_float32=True,
)
CONV2D_BACKWARD_INPUT = Operation(
    "conv2d_backward_input(grad, weight; input_shape, stride, padding, dilation, groups)",
    _backward_input_rule,
    dtypes=INEXACT_DTYPES,
    gradient=(
        holomorphic(
            lambda images, weight, stride, padding, dilation, groups: call(
                CONV2D, images, weight, None, stride, padding, dilation, groups
            )
        ),
        holomorphic(
            lambda images, grad, weight_shape, stride, padding, dilation, groups: call(
                CONV2D_BACKWARD_WEIGHT,
                grad,
                images,
                weight_shape,
                stride,
                padding,
                dilation,
                groups,
            )
        ),
    ),
    decomposition=_conv_backward_input,
    autocast=Precision.LOWER,
    computes_in_float32=True,
)
CONV2D_BACKWARD_WEIGHT = Operation(
    "conv2d_backward_weight(grad, input; weight_shape, stride, padding, dilation, groups)",
    _backward_weight_rule,
    dtypes=INEXACT_DTYPES,
    gradient=(
        holomorphic(
            lambda filters, input, stride, padding, dilation, groups: call(
                CONV2D, input, filters, None, stride, padding, dilation, groups
            )
        ),
        holomorphic(
            lambda filters, grad, input_shape, stride, padding, dilation, groups: call(
                CONV2D_BACKWARD_INPUT, grad, filters, input_shape, stride, padding, dilation, groups
            )
        ),
    ),
    decomposition=_conv_backward_weight,
    computes_in_float32=True,
)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Slide the filters `weight`, [out, in / groups, h, w], over `input`, [batch, in, h, w].

    The batch may be left out. `stride`, `padding` and `dilation` are each one number, or a pair for
    height and width. A side of the result is
    `(side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1`.

    Args:
        bias: A number to add to each output channel, [out].
        stride: The distance from one window to the next.
        padding: The number of zeros on each side, "valid" for none, or "same" to keep the size,
            which needs a stride of 1.
        dilation: The distance between the elements that a filter reads.
        groups: The number of equal parts that the channels are cut into. Each part of the output
            sees only its own part of the input.
    """
    if input.ndim == 3:
        batch = conv2d(input.unsqueeze(0), weight, bias, stride, padding, dilation, groups)
        return as_base(batch.squeeze(0))
    stride, dilation = as_pair("conv2d", "stride", stride), as_pair("conv2d", "dilation", dilation)
    padded = input
    if isinstance(padding, str):
        totals = _named_padding(padding, weight.shape[2:], stride, dilation)
        padded = pad_constant(input, [(0, total % 2) for total in totals], 0)
        padding = [total // 2 for total in totals]
    padding = as_pair("conv2d", "padding", padding)
    if max(*stride, *padding, *dilation) > NEAR and padded.ndim == weight.ndim == 4:
        windows = Windows(weight.shape[2:], stride, padding, dilation).tightened(padded.shape[2:])
        if windows.skips_padding(padded.shape[2:]):
            padded, windows = windows.tile(padded, 0), windows.tiled()
        _, stride, padding, dilation, _ = windows
    output = call_on_numbers(CONV2D, padded, weight, bias, stride, padding, dilation, groups)
    return in_layout_of(output, input, weight)


def transposed_conv2d(
    input: Tensor, weight: Tensor, shape: Shape, windows: Windows, groups: int
) -> Tensor:
    """The gradient of `conv2d` over `windows` of an input of `shape`, given its result's."""
    windows = windows.tightened(shape[2:])
    if windows.skips_padding(shape[2:]):
        tiles_shape = windows.tiles_shape(shape)
        tiles = transposed_conv2d(input, weight, tiles_shape, windows.tiled(), groups)
        return as_base(windows.untile(tiles, shape[2:]))
    output: Tensor = call_on_numbers(
        CONV2D_BACKWARD_INPUT, input, weight, shape, *windows[1:4], groups
    )
    return output


def _named_padding(name: str, kernel: Pair, stride: Pair, dilation: Pair) -> list[int]:
    """The total padding along each axis."""
    if name == "valid":
        return [0, 0]
    if name != "same":
        raise RuntimeError(f"conv2d: padding must be numbers, 'valid' or 'same', got {name!r}")
    if stride != (1, 1):
        raise RuntimeError(
            "conv2d: padding='same' needs a stride of 1; give the padding as numbers"
        )
    return [(size - 1) * gap for size, gap in zip(kernel, dilation, strict=False)]
