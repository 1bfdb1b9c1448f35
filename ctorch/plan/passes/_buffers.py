"""Sharing one workspace among values that are never needed at the same time."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from ctorch.plan._ir import Node, Plan, Value, values_in

Buffer = TypeVar("Buffer", bound=Hashable)


class Lifetime(NamedTuple):
    """Some memory is needed from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int


def memory_of(nodes: Iterable[Node]) -> dict[Value, Value]:
    """For each view and each result of a write in place, the value whose memory it lies in."""
    owners: dict[Value, Value] = {}
    for node in nodes:
        sources = node.operands if node.is_view else node.targets
        for result, source in zip(values_in(node.results), sources, strict=False):
            owners[result] = owners.get(source, source)
    return owners


def lifetimes(plan: Plan) -> dict[Value, Lifetime]:
    """When the temporaries need their memory, by node position. Run `place_writes` first."""
    owners = memory_of(plan.nodes)
    outside = {*plan.inputs, *plan.constants, *(owners.get(each, each) for each in plan.outputs)}
    found: dict[Value, Lifetime] = {}
    for position, node in enumerate(plan.nodes):
        for value in (*node.operands, *values_in(node.results)):
            owner = owners.get(value, value)
            if owner not in outside:
                first = found[owner].first if owner in found else position
                found[owner] = Lifetime(owner.nbytes, first, position)
    return found


def spare_operands(plan: Plan) -> dict[Node, Value]:
    """For each node that has one, a temporary that fits its result and that it is the last to read.

    A pointwise node may write its result over that. Run `place_writes` first.
    """
    owners, ends = memory_of(plan.nodes), lifetimes(plan)
    spares = {}
    for position, node in enumerate(plan.nodes):
        sharing = [owners.get(each, each) for each in dict.fromkeys(node.operands)]
        layouts = [each.spec for each in values_in(node.results)]
        for operand in reversed(node.operands):
            is_dead = operand in ends and ends[operand].last == position
            if is_dead and layouts == [operand.spec] and sharing.count(operand) == 1:
                spares[node] = operand
    return spares


def assign_offsets(
    buffers: Mapping[Buffer, Lifetime], alignment: int = 64
) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in one workspace, and the size of that.

    The largest go first, each into the lowest gap among those that it coexists with.
    """
    offsets: dict[Buffer, int] = {}
    placed: list[tuple[int, int, int, int]] = []  # start, end, first, last
    for buffer in sorted(buffers, key=lambda each: -buffers[each].nbytes):
        nbytes, first, last = buffers[buffer]
        size, offset = -(-nbytes // alignment) * alignment, 0
        for start, end in sorted([(a, b) for a, b, c, d in placed if c <= last and first <= d]):
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[buffer] = offset
        placed.append((offset, offset + size, first, last))
    return offsets, max((end for _, end, _, _ in placed), default=0)
