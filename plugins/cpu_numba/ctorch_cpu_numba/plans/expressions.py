"""A fused group of pointwise nodes, as one formula on vectors."""

from collections.abc import Sequence

import numpy as np

from ctorch import plan
from ctorch.plan import passes

from ..kernels.elementwise.formulas import TARGET, VectorFormula

DIVISIONS = ("floor_divide", "fmod", "remainder")


def is_expressible(node: plan.Node) -> bool:
    """Whether a node can be part of a formula."""
    # A loop cannot raise for a division by zero.
    is_integral = node.name in DIVISIONS and not node.result.dtype.is_floating_point
    if is_integral and (isinstance(node["other"], plan.Value) or not node["other"]):
        return False
    return passes.is_expressible(node, TARGET) and node.result.nbytes > 0


def express(
    nodes: Sequence[plan.Node], outputs: Sequence[plan.Value], first: Sequence[plan.Value] = ()
) -> tuple[VectorFormula, list[plan.Value | np.ndarray]]:
    """The formula for `outputs`, and its inputs: `first`, other values, and numbers.

    Numbers are rank-0 arrays that the code reads, so that it serves other numbers too.
    """
    made = {node.result for node in nodes}
    outer = [each for node in nodes for each in node.operands] + list(outputs)
    values = list(dict.fromkeys([*first, *(each for each in outer if each not in made)]))
    expression, numbers = passes.express(nodes, values, outputs, TARGET)
    dtypes = [each.numpy for each in expression.inputs[len(values) :]]
    with np.errstate(over="ignore"):
        return VectorFormula(expression), [*values, *map(np.asarray, numbers, dtypes)]
