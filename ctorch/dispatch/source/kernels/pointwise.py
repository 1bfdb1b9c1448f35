"""Kernels for scalar expressions: that of one pointwise op, or of a fused group."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import dtype
from ctorch.dispatch.expression import NUMBER_TYPES, Expression
from ctorch.dispatch.op import Op
from ctorch.dispatch.source.kernels.copies import apart_from
from ctorch.dispatch.source.loops import Loop, Operand
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import FAULT, PLANS_KEPT, Runtime
from ctorch.dispatch.source.scalars import divides_integers, loaded, statements, stored
from ctorch.dispatch.spec import broadcast_shapes


class GeneratedKernel(Kernel):
    """A kernel of ctorch's own, which a plan may fuse. A vendor's is always called."""


def dtypes_of(runtime: Runtime, op: Op) -> list[dtype]:
    return [each for each in runtime.dialect.dtypes if each in op.dtypes]


class Evaluation:
    """A loop that computes an expression and stores it in `result`.

    `layouts` has those of the expression's first inputs, with None for a number. The rest are
    numbers too.
    """

    def __init__(
        self,
        runtime: Runtime,
        label: str,
        expression: Expression,
        layouts: Sequence[Layout | None],
        result: Layout,
    ) -> None:
        operands: dict[str, Operand] = {}
        inputs = []
        for place, element in enumerate(expression.inputs):
            name, layout = f"input{place}", layouts[place] if place < len(layouts) else None
            operands[name] = layout or element
            inputs.append(loaded(f"*{name}", element) if layout else name)
        operands["result"] = result
        self._can_fail = any(map(divides_integers, expression.terms))
        if self._can_fail:
            operands["fault"] = FAULT
        body = f"{statements(expression, inputs)}\n*result = {stored('value', result.dtype)};"
        self._loop = Loop(runtime, label, body, result.shape, operands, order=result.order)
        self._runtime, self._result = runtime, result

    def __call__(
        self,
        arrays: Sequence[SourceArray],
        numbers: Sequence[float],
        out: SourceArray | None = None,
    ) -> SourceArray:
        runtime = self._runtime
        out = out or runtime.empty(self._result)
        if not self._can_fail:
            self._loop(*arrays, out, numbers=numbers)
            return out
        flag = runtime.take_flag()
        self._loop(*arrays, out, flag, numbers=numbers)
        if runtime.is_raised(flag):
            raise RuntimeError("ZeroDivisionError: integer division by zero")
        return out


@lru_cache(PLANS_KEPT)
def _plan(
    runtime: Runtime, op: Op, out: Layout | None, *arguments: Any
) -> tuple[Evaluation, tuple[float, ...]] | None:
    signature = [each.dtype if type(each) is Layout else each for each in arguments]
    derivation = runtime.target.derive(op, *signature)
    if derivation is None:
        return None
    expression = derivation.expression
    if out and any(map(divides_integers, expression.terms)):
        return None  # so that an error leaves `out` as it was
    given = [each for each in arguments[: len(op.operands)] if each is not None]
    layouts = [each if type(each) is Layout else None for each in given]
    shape = broadcast_shapes(*[each.shape for each in layouts if each])
    order = next((each.order for each in layouts if each and each.shape == shape), None)
    result = out or Layout.dense(shape, expression.dtypes[expression.outputs[0]], order)
    return Evaluation(runtime, "pointwise", expression, layouts, result), derivation.numbers


def derive_kernel(runtime: Runtime, op: Op) -> Kernel:
    """The kernel of any pointwise op. It declines one that has no expression."""
    count = len(op.operands)

    def kernel(*arguments: Any, out: SourceArray | None = None) -> Any:
        arrays, numbers = [], []
        signature = list(arguments)
        for place, operand in enumerate(arguments[:count]):
            if type(operand) is SourceArray:
                arrays.append(apart_from(runtime, out, operand) if out else operand)
                signature[place] = arrays[-1].layout
            elif type(operand) in NUMBER_TYPES:
                numbers.append(operand)
                signature[place] = type(operand)
        plan = _plan(runtime, op, out and out.layout, *signature)
        return plan[0](arrays, [*numbers, *plan[1]], out) if plan else NotImplemented

    return GeneratedKernel(op.name, kernel, dtypes_of(runtime, op), accepts_out=True)
