"""Products, convolutions, pooling, normalisation and attention."""

from __future__ import annotations

import math
from typing import Any

from ctorch.dispatch import Shape, Spec
from ctorch.frontend.ops.nn.windows import Pair
from ctorch.onnx._graph import Graph, Value
from ctorch.onnx._lowerings.table import computes


@computes("matmul")
def _matmul(graph: Graph, result: Spec, input: Value, other: Value) -> str:
    return graph.op("MatMul", input, other)


@computes("linear")
def _linear(graph: Graph, result: Spec, input: Value, weight: Value, bias: Value | None) -> str:
    if weight.ndim != 2 or not result.dtype.is_floating_point:
        return NotImplemented
    if input.ndim == 2:
        return graph.op("Gemm", input, weight, bias, transB=1)
    product = graph.op("MatMul", input, graph.transpose(weight.name, (1, 0)))
    return product if bias is None else graph.op("Add", product, bias)


def _convolving(
    weight: Value, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> dict[str, Any]:
    return {
        "kernel_shape": weight.shape[2:],
        "strides": stride,
        "pads": padding * 2,
        "dilations": dilation,
        "group": groups,
    }


@computes("conv2d")
def _conv2d(
    graph: Graph, result: Spec, input: Value, weight: Value, bias: Value | None, *settings: Any
) -> str:
    return graph.op("Conv", input, weight, bias, **_convolving(weight, *settings))


def _overhang(image: Shape, grid: Shape, size: Shape, *settings: Pair) -> list[int]:
    """How far the last window reaches beyond the padded image, along each axis. May be negative."""
    stride, padding, dilation = settings
    return [
        (grid[2 + i] - 1) * stride[i] + (size[i] - 1) * dilation[i] + 1 - image[2 + i] - 2 * pad
        for i, pad in enumerate(padding)
    ]


@computes("conv2d_backward_input")
def _conv_transpose(
    graph: Graph, result: Spec, input: Value, weight: Value, shape: Shape, *settings: Any
) -> str:
    unreached = [-each for each in _overhang(shape, input.shape, weight.shape[2:], *settings[:3])]
    attributes = _convolving(weight, *settings)
    return graph.op("ConvTranspose", input, weight, output_padding=unreached, **attributes)


def _pooling_pads(
    size: Pair, stride: Pair, padding: Pair, dilation: Pair, ceil_mode: bool
) -> Shape:
    """Padding that stands for `ceil_mode`, on which runtimes disagree, at every size of image."""
    if not ceil_mode:
        return padding * 2
    # There is room for one more window, unless that would start beyond the image.
    ends = (min(padding[i] + stride[i] - 1, (size[i] - 1) * dilation[i]) for i in (0, 1))
    return (*padding, *ends)


@computes("max_pool2d")
def _max_pool2d(
    graph: Graph,
    result: Spec,
    input: Value,
    size: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    ceil_mode: bool,
) -> str:
    pads = _pooling_pads(size, stride, padding, dilation, ceil_mode)
    if any(pad >= length for pad, length in zip(pads[2:], size, strict=True)):
        return NotImplemented
    window = {"kernel_shape": size, "strides": stride, "pads": pads, "dilations": dilation}
    return graph.op("MaxPool", input, **window)


@computes("avg_pool2d")
def _avg_pool2d(
    graph: Graph,
    result: Spec,
    input: Value,
    size: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> str:
    pads = _pooling_pads(size, stride, padding, (1, 1), ceil_mode)
    counts_padding = count_include_pad and any(padding)
    if counts_padding and divisor is None and pads[2:] != padding:
        return NotImplemented  # ONNX would count the overhang too
    counted = int(counts_padding or divisor is not None)
    window = {"kernel_shape": size, "strides": stride, "pads": pads}
    mean = graph.op("AveragePool", input, count_include_pad=counted, **window)
    if divisor is None:
        return mean
    return graph.op("Mul", mean, graph.constant(math.prod(size) / divisor, result.dtype))


@computes("batch_norm_inference")
def _batch_norm(
    graph: Graph,
    result: Spec,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    eps: float,
) -> str:
    scale = weight or graph.full(mean.shape, 1, result.dtype)
    shift = bias or graph.full(mean.shape, 0, result.dtype)
    return graph.op("BatchNormalization", input, scale, shift, mean, variance, epsilon=float(eps))


@computes("layer_norm")
def _layer_norm(
    graph: Graph, result: Spec, input: Value, weight: Value | None, bias: Value | None, eps: float
) -> str:
    scale = weight or graph.full(input.shape[-1:], 1, result.dtype)
    return graph.op("LayerNormalization", input, scale, bias, axis=-1, epsilon=float(eps))


@computes("attention")
def _attention(
    graph: Graph,
    result: Spec,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    is_causal: bool,
    scale: float,
) -> str:
    if graph.has("Attention") and mask is None and scale > 0:
        return graph.op(
            "Attention", query, key, value, is_causal=int(is_causal), scale=float(scale)
        )
    # This is the pattern that runtimes recognise and fuse.
    zero, never = (graph.constant(each, result.dtype) for each in (0, -math.inf))
    scaled = graph.op("Mul", query, graph.constant(scale, result.dtype))
    scores = graph.op("MatMul", scaled, graph.transpose(key.name, (0, 1, 3, 2)))
    bias = mask and mask.name
    if is_causal:
        rows, columns = (graph.arange(each.shape[2]) for each in (query, key))
        future = graph.op("Where", graph.op("Less", graph.unsqueeze(rows, 1), columns), never, zero)
        bias = future if bias is None else graph.op("Add", bias, future)
    if mask is None:
        scores = scores if bias is None else graph.op("Add", scores, bias)
        return graph.op("MatMul", graph.op("Softmax", scores, axis=-1), value)
    # A query with every key masked gives zeros, where a plain softmax would give NaN.
    sees = graph.cast(graph.op("Greater", bias, never), result.dtype)
    sees_any = graph.reduce("ReduceMax", sees, (3,), True)
    bias = graph.op("Where", graph.op("Greater", sees_any, zero), bias, zero)
    weights = graph.op("Softmax", graph.op("Add", scores, bias), axis=-1)
    return graph.op("Mul", graph.op("MatMul", weights, value), sees_any)
