"""Pooling. Going back, each pixel collects from its windows, so nothing needs an atomic."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, OPS, Kernel, Shape, Spec, int32
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Counter, Operand, Whole, Write
from ctorch_cuda_cupy.runtime.arrays import Layout, dense
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned

# For the window at (y, x), each pixel (row, column) of it that lies in the image.
_FOR_PIXELS = """
    for (Index i = 0; i < size_y; ++i) for (Index j = 0; j < size_x; ++j)
    if (const Index row = y * stride_y - pad_y + i * gap_y,
            column = x * stride_x - pad_x + j * gap_x;
        0 <= row && row < image_y && 0 <= column && column < image_x)"""
# For the pixel at (y, x), each window (row, column) whose extent covers it.
_FOR_WINDOWS = """
    const Index before_y = y + pad_y - (size_y - 1) * gap_y;
    const Index before_x = x + pad_x - (size_x - 1) * gap_x;
    const Index first_y = before_y > 0 ? (before_y - 1) / stride_y + 1 : 0;
    const Index first_x = before_x > 0 ? (before_x - 1) / stride_x + 1 : 0;
    const Index last_y = smaller<Index>((y + pad_y) / stride_y, grid_y - 1);
    const Index last_x = smaller<Index>((x + pad_x) / stride_x, grid_x - 1);
    for (Index row = first_y; row <= last_y; ++row)
    for (Index column = first_x; column <= last_x; ++column)"""
_DIVISOR = """
    const auto length = [&](Index start, Index size, Index pad, Index image) {
        const Index margin = counts_padding ? pad : 0;
        return smaller<Index>(start + size, image + margin) - larger<Index>(start, -margin);
    };
    const auto divisor = [&](Index down, Index across) {
        if (fixed_divisor) return Real(fixed_divisor);
        return Real(length(down * stride_y - pad_y, size_y, pad_y, image_y)
            * length(across * stride_x - pad_x, size_x, pad_x, image_x));
    };"""


def _at(name: str) -> str:
    """The element (row, column) of this element's image in the array `name`."""
    return f"widen({name}[{name}_start + row * {name}_down + column * {name}_across])"


_MAX = f"""
    result = -infinity();
    indices = -1;
    {_FOR_PIXELS} {{
        const Real value = {_at("input")};
        if (indices < 0 || value > result || value != value) {{
            result = value;
            indices = row * image_x + column;
        }}
    }}
    if (indices < 0) indices = image_y * image_x - 1;"""
_MAX_BACKWARD = f"""
    result = 0;
    {_FOR_WINDOWS} if ({_at("indices")} == y * image_x + x) result += {_at("grad")};"""
_AVERAGE = f"""{_DIVISOR}
    result = 0;
    {_FOR_PIXELS} result += {_at("input")};
    result /= divisor(y, x);"""
_AVERAGE_BACKWARD = f"""{_DIVISOR}
    result = 0;
    {_FOR_WINDOWS} result += {_at("grad")} / divisor(row, column);"""


def _operands(
    image: Shape, grid: Shape, settings: tuple[Shape, ...], **arrays: Layout
) -> dict[str, Operand]:
    operands: dict[str, Operand] = {"y": Counter.along(2, 4), "x": Counter.along(3, 4)}
    for name, layout in arrays.items():
        operands[name], operands[f"{name}_start"] = (
            Whole(layout),
            Counter((*layout.strides[:2], 0, 0)),
        )
        operands[f"{name}_down"], operands[f"{name}_across"] = layout.strides[2:]
    names = ("image", "grid", "size", "stride", "pad", "gap")
    for name, pair in zip(names, (image[2:], grid[2:], *settings), strict=True):
        operands[f"{name}_y"], operands[f"{name}_x"] = pair
    return operands


def _pooled(name: str, input: Layout, *attributes: Any) -> Layout:
    specs = OPS[name].rule(Spec(input.shape, input.dtype, input.strides), *attributes)
    shape = specs.shape if isinstance(specs, Spec) else specs[0].shape
    return dense(shape, input.dtype, input.image_order)


@planned
def _max_pool(input: Layout, *attributes: Any) -> Routine:
    result = _pooled("max_pool2d", input, *attributes)
    indices = dense(result.shape, int32, input.image_order)
    operands = _operands(input.shape, result.shape, attributes[:4], input=input)
    operands |= {"result": Write(result), "indices": Write(indices)}
    return filling(elementwise("max_pool", result.shape, _MAX, **operands), 1, result, indices)


@planned
def _max_pool_backward(grad: Layout, indices: Layout, shape: Shape, *settings: Shape) -> Routine:
    result = dense(shape, grad.dtype, indices.image_order)
    operands = _operands(shape, grad.shape, settings, grad=grad, indices=indices)
    launch = elementwise(
        "max_pool_backward", shape, _MAX_BACKWARD, **operands, result=Write(result)
    )
    return filling(launch, 2, result)


def _averaging(
    image: Shape, grid: Shape, attributes: tuple[Any, ...], **arrays: Layout
) -> dict[str, Operand]:
    *settings, _, counts_padding, divisor = attributes
    operands = _operands(image, grid, (*settings, (1, 1)), **arrays)
    return operands | {"counts_padding": int(counts_padding), "fixed_divisor": int(divisor or 0)}


@planned
def _avg_pool(input: Layout, *attributes: Any) -> Routine:
    result = _pooled("avg_pool2d", input, *attributes)
    operands = _averaging(input.shape, result.shape, attributes, input=input)
    launch = elementwise("avg_pool", result.shape, _AVERAGE, **operands, result=Write(result))
    return filling(launch, 1, result)


@planned
def _avg_pool_backward(grad: Layout, shape: Shape, *attributes: Any) -> Routine:
    result = dense(shape, grad.dtype, grad.image_order)
    operands = _averaging(shape, grad.shape, attributes, grad=grad) | {"result": Write(result)}
    return filling(
        elementwise("avg_pool_backward", shape, _AVERAGE_BACKWARD, **operands), 1, result
    )


KERNELS = [
    Kernel("max_pool2d", _max_pool, FLOAT_DTYPES),
    Kernel("max_pool2d_backward", _max_pool_backward, FLOAT_DTYPES),
    Kernel("avg_pool2d", _avg_pool, FLOAT_DTYPES),
    Kernel("avg_pool2d_backward", _avg_pool_backward, FLOAT_DTYPES),
]
