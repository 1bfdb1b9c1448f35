"""The table of lowerings, and the dtypes that they compute in."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from ctorch.dispatch import OPS, Spec, bool_, dtype, float16, float32, int32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.onnx._graph import Graph, Value

# Takes the graph, the spec of the op's first result, and the op's arguments with a `Value` for each
# tensor. Gives the name of the result, or of the first few. If it gives `NotImplemented`, or too
# few for the plan, the op is decomposed instead.
Lowering: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)

LOWERINGS: dict[str, Lowering] = {}

_FLOAT16_MAX = 65504


def moves(name: str) -> Callable[[Function], Function]:
    """Register the lowering of an op that runtimes carry out on any dtype."""

    def register(lowering: Function) -> Function:
        LOWERINGS[name] = lowering
        return lowering

    return register


def computes(name: str, *, in_float16: bool = True) -> Callable[[Function], Function]:
    """Register a lowering that needs its operands in one dtype which runtimes have kernels for.

    It gets numbers as constants, and a result spec in that dtype.
    """

    def register(lowering: Function) -> Function:
        def widening(graph: Graph, result: Spec, *arguments: Any) -> Any:
            count = len(OPS[name].operands)
            operands, attributes = arguments[:count], arguments[count:]
            own = next(each.dtype for each in operands if isinstance(each, Value))
            wide = _working_dtype(own, operands, in_float16)
            converted = [_converted(graph, each, own, wide) for each in operands]
            if wide is own or result.dtype is not own:
                return lowering(graph, result, *converted, *attributes)
            made = lowering(graph, result._replace(dtype=wide), *converted, *attributes)
            if made is NotImplemented:
                return made
            return [graph.cast(each, own) for each in ([made] if isinstance(made, str) else made)]

        LOWERINGS[name] = widening
        return lowering

    return register


def _working_dtype(own: dtype, operands: tuple[Any, ...], in_float16: bool) -> dtype:
    if not own.is_floating_point:
        return int32 if own.itemsize < int32.itemsize else own
    if own is float16 and in_float16 and not any(map(_exceeds_float16, operands)):
        return own
    return accumulation_dtype(own)


def _exceeds_float16(operand: Any) -> bool:
    if isinstance(operand, Value):
        return operand.dtype is float32
    is_number = isinstance(operand, int | float) and math.isfinite(operand)
    return is_number and operand != 0 and not 1 / _FLOAT16_MAX < abs(operand) <= _FLOAT16_MAX


def _converted(graph: Graph, operand: Any, own: dtype, wide: dtype) -> Any:
    if isinstance(operand, int | float):
        return Value(graph.constant(bool(operand) if own is bool_ else operand, wide), (), wide)
    if not isinstance(operand, Value) or operand.dtype is wide:
        return operand
    if operand.dtype is own or (operand.dtype.is_floating_point and own.is_floating_point):
        return Value(graph.cast(operand, wide), operand.shape, wide)
    return operand
