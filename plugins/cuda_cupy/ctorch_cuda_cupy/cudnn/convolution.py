"""Convolution in its three directions. Groups follow from the weight's shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, OPS, Kernel, Shape, Spec
from ctorch_cuda_cupy.cudnn import graphs
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Update
from ctorch_cuda_cupy.kernels.copies import converting
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, declined, planned


def _convolving(
    node: Callable[..., Any], first: Layout, second: Layout, shape: Shape, settings: tuple[Any, ...]
) -> tuple[Layout, Routine]:
    """All three arrays are channels-last if either operand is, since cuDNN wants them alike."""
    order = first.image_order or second.image_order
    *operands, result = (
        dense(each, first.dtype, order) for each in (first.shape, second.shape, shape)
    )
    if not (first.size and second.size and result.size and graphs.is_usable()):
        return result, declined
    window = dict(zip(("stride", "padding", "dilation"), map(list, settings[:3]), strict=True))
    launch = graphs.build(lambda graph, a, b: [node(graph, a, b, window)], operands, [result])
    if launch is None:
        return result, declined
    take_first, take_second = map(converting, (first, second), operands)

    def routine(first: Array, second: Array, *_: object) -> Array:
        out = empty(result)
        launch(take_first(first), take_second(second), out)
        return out

    return result, routine


def plan_forward(input: Layout, weight: Layout, bias: Layout | None, *settings: Any) -> Routine:
    def node(graph: Any, input: Any, weight: Any, window: dict[str, Any]) -> Any:
        return graph.conv_fprop(image=input, weight=weight, **window)

    specs = (Spec(each.shape, each.dtype, each.strides) for each in (input, weight))
    shape = OPS["conv2d"].rule(*specs, None, *settings).shape
    result, convolve = _convolving(node, input, weight, shape, settings)
    if bias is None or convolve is declined:
        return convolve
    add = elementwise("bias", shape, "out += bias;", out=Update(result), bias=bias.unsqueezed(1, 2))

    def routine(input: Array, weight: Array, bias: Array, *_: object) -> Array:
        out = convolve(input, weight)
        add(out, bias)
        return out

    return routine


def plan_backward_input(grad: Layout, weight: Layout, shape: Shape, *settings: Any) -> Routine:
    def node(graph: Any, grad: Any, weight: Any, window: dict[str, Any]) -> Any:
        return graph.conv_dgrad(loss=grad, filter=weight, **window)

    return _convolving(node, grad, weight, shape, settings)[1]


def plan_backward_weight(grad: Layout, input: Layout, shape: Shape, *settings: Any) -> Routine:
    def node(graph: Any, grad: Any, input: Any, window: dict[str, Any]) -> Any:
        return graph.conv_wgrad(image=input, loss=grad, **window)

    return _convolving(node, grad, input, shape, settings)[1]


KERNELS = [
    Kernel("conv2d", planned(plan_forward), FLOAT_DTYPES),
    Kernel("conv2d_backward_input", planned(plan_backward_input), FLOAT_DTYPES),
    Kernel("conv2d_backward_weight", planned(plan_backward_weight), FLOAT_DTYPES),
]
