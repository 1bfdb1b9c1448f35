"""One kernel for a group of pointwise nodes, which may end in a reduction."""

from __future__ import annotations

from math import prod
from typing import Any

from ctorch.plan import Node, Plan, passes
from ctorch_cuda_cupy.generate.loops import elementwise, reduction
from ctorch_cuda_cupy.generate.operands import Write, wide_type
from ctorch_cuda_cupy.generate.source import header
from ctorch_cuda_cupy.kernels.copies import as_number
from ctorch_cuda_cupy.kernels.formulas import TARGET, Body
from ctorch_cuda_cupy.kernels.reductions import RECIPES
from ctorch_cuda_cupy.runtime.arrays import Layout, dense
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned


def is_pointwise(node: Node) -> bool:
    # A group's kernel is planned from its operands, and `full` has none.
    return bool(node.operands) and passes.is_expressible(node, TARGET)


def is_reduction(node: Node) -> bool:
    return node.name in RECIPES


def _plan(body: Plan, *layouts: Layout) -> Routine:
    last, support = body.nodes[-1], [header("arithmetic")]
    nodes, output = body.nodes, last.result
    if is_reduction(last):
        nodes, output = nodes[:-1], last["input"]
    expression, given = passes.express(nodes, body.inputs, [output], TARGET)
    group = Body(expression, layouts)
    numbers = list(map(as_number, given, expression.inputs[len(layouts) :]))
    result = dense(last.result.shape, last.result.dtype, last.result.order)
    if not is_reduction(last):
        source = f"{group.statements}\nresult = {group.result};"
        launch = elementwise(
            "fused", result.shape, source, support, **group.operands, result=Write(result)
        )
    else:
        recipe, (input, dims, keepdim) = RECIPES[last.name], last.arguments
        launch = reduction(
            "fused_reduction",
            input.shape,
            dims,
            recipe.total.format(wide_type(input.dtype)),
            f"{group.statements}\nconst auto input = {group.result}; term = {recipe.term};",
            f"result = {recipe.result};",
            support,
            **group.operands,
            result=Write(result if keepdim else result.unsqueezed(*dims)),
            count=float(prod(input.shape[dim] for dim in dims)),
        )

    def with_numbers(body: Plan, *arrays: Any) -> None:
        launch(*arrays[:-1], *numbers, arrays[-1])

    return filling(with_numbers, 1 + len(layouts), result)


def fused_kernel() -> Routine:
    """A kernel that takes a group's body and then its operands. It keeps the bodies alive."""
    return planned(_plan)
