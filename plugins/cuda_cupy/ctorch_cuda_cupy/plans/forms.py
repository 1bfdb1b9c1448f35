"""Which nodes one kernel can compute together, and by which of the generated loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from math import prod

from ctorch.dispatch import Op, Shape
from ctorch.plan import Node, Plan, Value, passes, values_in
from ctorch_cuda_cupy.generate.loops import WARP
from ctorch_cuda_cupy.generate.rows import MOST_SUMMED_COLUMNS
from ctorch_cuda_cupy.kernels import reductions
from ctorch_cuda_cupy.kernels.formulas import TARGET

RECIPES = {**reductions.RECIPES, "var": reductions.VARIANCE}
_MOST_TOTALS = 4  # of one pass, each of which takes registers for every lane
# A row has one block at most, so a few long rows would leave the device idle.
_LONGEST_LONE_ROW, _ENOUGH_ROWS = 1 << 14, 128

# These occur only within groups, whose passes give the specs of their results.
POOL = Op("pool(input; window)", lambda *arguments: None)
UNPOOL = Op("unpool(grad, places; window)", lambda *arguments: None)
PACK = Op("pack(input)", lambda *arguments: None)  # a bit for each element: whether it is not 0
UNPACK = Op("unpack(bits)", lambda *arguments: None)  # 1 or 0, in the place of what was packed


class Form(Enum):
    ELEMENTS = auto()
    REDUCTION = auto()  # along the same dimensions, and then pointwise nodes on the results
    ROWS = auto()  # along the last dimension, with results that any node may use, and column sums


def is_pointwise(node: Node) -> bool:
    return bool(node.operands) and passes.is_expressible(node, TARGET)


def is_reduction(node: Node) -> bool:
    if node.name not in RECIPES:
        return False
    return bool(node["keepdim"] and node["dims"] and node["input"].nbytes)


def reduced_values(nodes: Iterable[Node]) -> set[Value]:
    """The results of the reductions among `nodes`, and of the nodes that depend on them."""
    found: set[Value] = set()
    for node in nodes:
        if node.name in RECIPES or not found.isdisjoint(node.operands):
            found.add(node.result)
    return found


def is_plain(body: Plan) -> bool:
    """Whether all of a group's nodes are pointwise."""
    return not any(e.name in RECIPES or e.op in (POOL, UNPOOL, PACK, UNPACK) for e in body.nodes)


def pools(body: Plan) -> bool:
    """Whether the group ends by pooling what its other nodes compute."""
    return body.nodes[-1].op is POOL


def shape_of(body: Plan) -> Shape:
    """The shape that a group loops over."""
    inputs = [node["input"] for node in body.nodes if node.name in RECIPES or node.op is PACK]
    return [*inputs, body.outputs[0]][0].shape


def with_first(group: Node, node: Node) -> Node:
    """`group`, computing the result of `node` instead of reading it."""
    assert group.body is not None
    return passes.make_group([node, *group.body.nodes], list(values_in(group.results)))


def form_of(nodes: Sequence[Node], shape: Shape) -> Form | None:
    """The loop over `shape` that computes `nodes`, which are in order, if there is one."""
    totals = [node for node in nodes if node.name in RECIPES]
    if not totals:
        return Form.ELEMENTS
    reduced, kept = reduced_values(nodes), {node.result.shape for node in totals}
    is_last = all(node["input"] not in reduced for node in totals)
    if is_last and len({each.shape for each in reduced}) == 1:
        return Form.REDUCTION if len(totals) <= _MOST_TOTALS else None

    *leading, columns = shape
    row, column = (*leading, 1), (*[1] * len(leading), columns)
    sums = [node for node in totals if node.result.shape != row]
    read = {each for node in nodes for each in node.operands}
    has_rows = row in kept and columns >= WARP and len(totals) - len(sums) <= _MOST_TOTALS
    is_wide = columns <= _LONGEST_LONE_ROW or prod(leading) >= _ENOUGH_ROWS
    lie_in_rows = all(
        node["input"].dtype.is_floating_point and node["input"].order[-1] == len(leading)
        for node in totals
    )
    sums_fit = len(sums) <= _MOST_TOTALS and all(
        (node.name, node.result.shape) == ("sum", column)
        and node.result not in read
        and columns <= MOST_SUMMED_COLUMNS
        for node in sums
    )
    return Form.ROWS if has_rows and is_wide and lie_in_rows and sums_fit else None
