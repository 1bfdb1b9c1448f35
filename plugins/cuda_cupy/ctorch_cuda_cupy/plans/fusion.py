"""One kernel for a group of pointwise nodes, which may end in a reduction."""

from __future__ import annotations

from math import prod
from typing import Any

from ctorch.plan import Node, Plan, Value
from ctorch_cuda_cupy.generate.loops import elementwise, reduction
from ctorch_cuda_cupy.generate.operands import C_TYPES, Number, Operand, Write, wide_type
from ctorch_cuda_cupy.generate.source import header
from ctorch_cuda_cupy.kernels.copies import as_number
from ctorch_cuda_cupy.kernels.formulas import DIVISION, FORMULAS, expression
from ctorch_cuda_cupy.kernels.reductions import RECIPES
from ctorch_cuda_cupy.runtime.arrays import Layout, dense
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned

_COPIES = ("cast", "clone", "contiguous")


def is_pointwise(node: Node) -> bool:
    return node.name in FORMULAS or node.name in _COPIES


def is_reduction(node: Node) -> bool:
    return node.name in RECIPES


class _Group:
    """The statements of a group's pointwise nodes, and the operands that they name."""

    def __init__(self, body: Plan, layouts: tuple[Layout, ...]) -> None:
        self.names = {value: f"value{place}" for place, value in enumerate(body.inputs)}
        self.operands: dict[str, Operand] = dict(zip(self.names.values(), layouts, strict=True))
        # Given at launch, so that groups which differ only in their numbers share a kernel.
        self.numbers: list[float] = []
        self.statements = "\n".join([self._statement(n) for n in body.nodes if is_pointwise(n)])
        if "by_zero" in self.statements:
            self.operands |= DIVISION

    def _statement(self, node: Node) -> str:
        element = node.operands[0].dtype
        arguments = dict(zip(node.op.operands + node.op.attributes, node.arguments, strict=True))
        formula = "input" if node.name in _COPIES else expression(node.name, element, arguments)
        scope = []
        for parameter, argument in arguments.items():
            if type(argument) is Value:
                scope.append(f"const auto {parameter} = {self.names[argument]};")
            elif isinstance(argument, int | float):
                number = f"number{len(self.numbers)}"
                self.operands[number] = Number(element)
                self.numbers.append(as_number(argument, element))
                scope.append(f"const auto {parameter} = {number};")
        result = node.result
        name = self.names[result] = f"value{len(self.names)}"
        # Each value is rounded to its dtype, as it would be on its way through memory.
        value = f"rounded<{C_TYPES[result.dtype]}>({formula})"
        return f"{wide_type(result.dtype)} {name}; {{ {' '.join(scope)} {name} = {value}; }}"


def _plan(body: Plan, *layouts: Layout) -> Routine:
    group, last, support = _Group(body, layouts), body.nodes[-1], [header("arithmetic")]
    result = dense(last.result.shape, last.result.dtype, last.result.order)
    if is_pointwise(last):
        source = f"{group.statements}\nresult = {group.names[last.result]};"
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
            f"{group.statements}\nconst auto input = {group.names[input]}; term = {recipe.term};",
            f"result = {recipe.result};",
            support,
            **group.operands,
            result=Write(result if keepdim else result.unsqueezed(*dims)),
            count=float(prod(input.shape[dim] for dim in dims)),
        )

    def with_numbers(body: Plan, *arrays: Any) -> None:
        launch(*arrays[:-1], *group.numbers, arrays[-1])

    return filling(with_numbers, 1 + len(layouts), result)


def fused_kernel() -> Routine:
    """A kernel that takes a group's body and then its operands. It keeps the bodies alive."""
    return planned(_plan)
