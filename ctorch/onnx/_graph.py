"""An ONNX graph under construction, in plain Python so that it is easy to compare and rewrite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import defs, helper

from ctorch.dispatch import HostArray, Shape, bfloat16, float32, int64
from ctorch.dispatch import dtype as DType
from ctorch.frontend.ops.shape.views import replaced

# The dtype of a constant that holds ONNX's INT4, two to a byte along its last dimension.
INT4_PAIR = np.dtype([("int4_pair", np.uint8)])


class ExportError(RuntimeError):
    """A model cannot be expressed in ONNX."""


class Node(NamedTuple):
    op_type: str
    inputs: tuple[str, ...]  # "" stands for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    source: str  # the ctorch op that it came from


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the plan, under its name in the graph. `origin` is the call that made it."""

    name: str
    shape: Shape
    dtype: DType
    origin: tuple[str, Sequence[Any]] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)


Operand: TypeAlias = Value | str | None


@dataclass
class Graph:
    """Nodes in order, and constants by name.

    Whatever may depend on an input's size must be a constant and not an attribute, and no lowering
    may look at such a size: that is what lets `_open_sizes` compute it.

    `state` holds the initial values of the tensors that a run writes to. The last outputs are new
    values, one for each state or input in `written`. `shapes` are those of the plan's tensors, and
    `unrounded` holds each number as it was before it became a constant of some dtype.
    """

    opset: int
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, HostArray] = field(default_factory=dict)
    state: dict[str, HostArray] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    unrounded: dict[str, float] = field(default_factory=dict)
    source: str = "export"
    draws: count[int] = field(default_factory=count)
    _numbers: count[int] = field(default_factory=count)
    _transposed: dict[str, tuple[str, Shape]] = field(default_factory=dict)

    def fresh_name(self, stem: str) -> str:
        return f"/{stem}_{next(self._numbers)}"

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node, and give its output."""
        return self.op_giving(1, op_type, *inputs, **attributes)[0]

    def op_giving(
        self, outputs: int, op_type: str, *inputs: Operand, **attributes: Any
    ) -> tuple[str, ...]:
        """Add a node, and give its first few outputs."""
        if not self.has(op_type):
            raise ExportError(
                f"export: op {self.source} needs ONNX's {op_type}, which opset {self.opset} "
                "lacks; raise opset_version"
            )
        names = [each.name if isinstance(each, Value) else each or "" for each in inputs]
        while names and not names[-1]:
            names.pop()
        results = tuple(self.fresh_name(op_type) for _ in range(outputs))
        self.nodes.append(Node(op_type, tuple(names), results, attributes, self.source))
        return results

    def has(self, op_type: str) -> bool:
        return defs.has(op_type, self.opset, "")

    def constant(self, values: Any, dtype: DType = int64) -> str:
        name = self.fresh_name("constant")
        if isinstance(values, int | float):
            self.unrounded[name] = values
        with np.errstate(all="ignore"):  # like a kernel, this wraps and overflows in silence
            self.constants[name] = np.asarray(values).astype(dtype.numpy, copy=False)
        return name

    def full(self, shape: Shape, value: float, dtype: DType) -> str:
        # ONNX Runtime skips an Expand from 1 to 0, and OpenVINO reads an empty constant as rank 0.
        if 0 in shape:
            dim = shape.index(0)
            return self.slice(self.full(replaced(shape, dim, 1), value, dtype), dim, 0, 0)
        return self.expand(self.constant(value, dtype), shape, dtype)

    def arange(self, stop: int, start: int = 0, step: int = 1) -> str:
        return self.op("Range", *map(self.constant, (start, stop, step)))

    def cast(self, input: Operand, dtype: DType) -> str:
        if isinstance(input, Value) and input.dtype is dtype:
            return input.name
        if dtype is bfloat16:
            input = self.round_significand(self.cast(input, float32), bits=8)
        return self.op("Cast", input, to=element_type(dtype))

    def round_significand(self, input: str, bits: int) -> str:
        """Round float32 values to `bits` significant bits, ties to even, by Veltkamp's splitting.

        A Cast alone is not enough: where a processor lacks a narrow type, OpenVINO keeps such
        tensors in float32 and drops the rounding. Values below 2 ** -100 pass unchanged.
        """
        factor, tiny = (self.constant(2.0**power, float32) for power in (bits - 24, -100))
        scaled = self.op("Mul", input, factor)
        total = self.op("Add", input, scaled)
        rounded = self.op("Div", self.op("Sub", total, self.op("Sub", total, scaled)), factor)
        # OpenVINO's Cast rounds a NaN's bits like a number's, which only the usual NaN survives.
        nan = self.constant(np.nan, float32)
        kept = self.op("Where", self.op("Equal", input, input), input, nan)
        # Infinities have become NaN, and tiny values may have underflowed.
        return self.op("Where", self.op("Less", tiny, self.op("Abs", rounded)), rounded, kept)

    def reshape(self, input: Operand, shape: Shape) -> str:
        # Without `allowzero`, a 0 would stand for the input's size.
        return self.op("Reshape", input, self.constant(shape), allowzero=1)

    def transpose(self, input: str, dims: Shape) -> str:
        # A plan changes layouts with pairs of these, which cancel here.
        if input in self._transposed:
            input, earlier = self._transposed[input]
            dims = tuple(earlier[dim] for dim in dims)
        if list(dims) == sorted(dims):
            return input
        result = self.op("Transpose", input, perm=list(dims))
        self._transposed[result] = input, dims
        return result

    def slice(self, input: Operand, dim: int, start: int, stop: int, step: int = 1) -> str:
        return self.op("Slice", input, *(self.constant([x]) for x in (start, stop, dim, step)))

    def flip(self, input: str, shape: Shape, dims: Shape) -> str:
        # Intel's NPU compiler ends the process on a Slice that steps backwards, and ONNX Runtime
        # turns a Gather at a Range that counts down into an empty Slice.
        for dim in dims:
            positions = self.op("Sub", self.constant(shape[dim] - 1), self.arange(shape[dim]))
            input = self.op("Gather", input, positions, axis=dim)
        return input

    def from_the_front(self, index: Value, size: int) -> str:
        """`index`, with negative entries out of range. ONNX would count those from the end."""
        if index.name in self.constants and self.constants[index.name].min(initial=0) == 0:
            return index.name
        is_negative = self.op("Less", index, self.constant(0, index.dtype))
        return self.op("Where", is_negative, self.constant(size, index.dtype), index)

    def expand(self, input: str, shape: Shape, dtype: DType) -> str:
        if dtype is bfloat16:  # which ONNX Runtime cannot expand
            expanded = self.expand(self.cast(input, float32), shape, float32)
            return self.op("Cast", expanded, to=element_type(dtype))
        return self.op("Expand", input, self.constant(shape)) if shape else input

    def unsqueeze(self, input: Operand, dim: int) -> str:
        return self.op("Unsqueeze", input, self.constant([dim]))

    def squeeze(self, input: Operand, dim: int) -> str:
        return self.op("Squeeze", input, self.constant([dim]))

    def reduce(self, op_type: str, input: Operand, dims: Shape, keepdim: bool) -> str:
        if not dims:  # to ONNX, no axes means all of them
            return self.op("Identity", input)
        if self.opset < 18 and op_type != "ReduceSum":
            return self.op(op_type, input, axes=list(dims), keepdims=int(keepdim))
        return self.op(op_type, input, self.constant(dims), keepdims=int(keepdim))


def element_type(dtype: DType) -> int:
    """ONNX's code for a dtype."""
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)
