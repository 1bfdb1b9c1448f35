"""Moving slices, transposes and `cat` out from between pointwise nodes, which can then fuse.

A view of a pointwise result becomes the same nodes on views of their operands. Pointwise nodes on a
`cat` become a `cat` of those nodes on each piece, which its loops write in place.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from ctorch.dispatch import OPS, Shape, Spec
from ctorch.plan import Builder, Node, Plan, Value, map_values, passes
from ctorch_cuda_cupy.plans import forms

Steps = tuple[tuple[str, tuple[object, ...]], ...]

_VIEWS = ("permute", "slice", "select")
_MOST_COPIES = 8  # of one node: the views of its result, or the pieces of its operand


def join(plan: Plan) -> Plan:
    for move in (_lift_views, _sink_cats):
        plan = passes.remove_dead_code(replace(plan, nodes=move(plan)))
    return passes.merge_duplicates(plan)


class _Uses:
    """Which values a plan must have in memory, and which nodes serve only one of them."""

    def __init__(self, plan: Plan) -> None:
        self.users, self._producers, self._kept = plan.users(), plan.producers(), plan.kept
        self._places = {node: place for place, node in enumerate(plan.nodes)}
        self.pointwise = set(filter(forms.is_pointwise, plan.nodes))

    def is_loop(self, node: Node) -> bool:
        return node in self.pointwise or forms.is_reduction(node) or node.name == "cat"

    def is_stored(self, value: Value) -> bool:
        is_computed = self._producers.get(value) in self.pointwise and value not in self._kept
        return not is_computed or not all(map(self.is_loop, self.users[value]))

    def views(self, value: Value, steps: Steps = ()) -> dict[Value, Steps] | None:
        """The views of `value` that loops read, or None if anything else needs its memory."""
        found: dict[Value, Steps] = {}
        for user in self.users[value]:
            if steps and self.is_loop(user):
                found[value] = steps
                continue
            if user.name not in _VIEWS:
                return None
            further = self.views(user.result, (*steps, (user.name, user.arguments[1:])))
            if further is None:
                return None
            found |= further
        return None if value in self._kept else found

    def region(self, root: Node) -> tuple[list[Node], list[Node]]:
        """In order, the pointwise nodes and the `cat`s that serve only `root`, in its shape.

        There are none if moving them would put another such value in memory.
        """
        members, cats, seen = set[Node](), [], {root}
        waiting = [(-self._places[root], root)]
        while waiting:
            node = heapq.heappop(waiting)[1]
            value = node.result
            is_own = value not in self._kept and members.issuperset(self.users[value])
            if node is not root and node.name == "cat" and is_own:
                cats.append(node)
            elif node is root or (node in self.pointwise and (is_own or self._is_free(node))):
                members.add(node)
                for operand in node.operands:
                    source = self._producers.get(operand)
                    if source and source not in seen and operand.shape == root.result.shape:
                        seen.add(source)
                        heapq.heappush(waiting, (-self._places[source], source))
            elif not self.is_stored(value):
                return [], []
        return sorted(members, key=self._places.__getitem__), cats[::-1]

    def _is_free(self, node: Node) -> bool:
        """Whether it only widens what is in memory, so that each reader may as well do that."""
        source = node.operands[0]
        return node.name == "cast" and self.is_stored(source) and source.nbytes < node.result.nbytes


def _repeated(
    builder: Builder,
    nodes: Sequence[Node],
    steps: Steps,
    spec: Spec,
    known: Mapping[Value, Value],
    new: Mapping[Value, Value],
) -> Value:
    """Add `nodes` again, for the part of their results that `steps` lead to.

    That part has the shape and order of `spec`. It is `known` for some operands, and is otherwise a
    view of the operand, or of the `new` value in its place.
    """
    whole, parts = nodes[-1].result, dict(known)

    def part(value: Value) -> Value:
        if value not in parts:
            view = new.get(value, value)
            if view.shape:
                is_whole = view.shape == whole.shape
                for name, attributes in steps if is_whole else (("expand", (whole.shape,)), *steps):
                    view = builder.call(name, view, *attributes)
            parts[value] = view
        return parts[value]

    for node in nodes:
        result = Value(spec._replace(dtype=node.result.dtype), whole.device)
        builder.add(Node(node.op, map_values(part, node.arguments), (result,)))
        parts[node.result] = result
    return parts[whole]


def _lift_views(plan: Plan) -> tuple[Node, ...]:
    uses, builder, new = _Uses(plan), Builder(), dict[Value, Value]()
    for node in plan.nodes:
        arguments = map_values(lambda each: new.get(each, each), node.arguments)
        builder.add(node if node.is_view else Node(node.op, arguments, node.results))
        views = uses.views(node.result) if node in uses.pointwise else None
        if not views or len(views) > _MOST_COPIES or not all(each.nbytes for each in views):
            continue
        if sum(each.nbytes for each in views) <= node.result.nbytes:
            nodes, _ = uses.region(node)
            for view, steps in views.items() if nodes else ():
                spec = Spec.dense(view.shape, view.dtype, view.order)
                new[view] = _repeated(builder, nodes, steps, spec, {}, new)
    return tuple(builder.nodes)


def _division(cat: Node) -> tuple[int, Shape]:
    return cat["dim"], tuple(each.shape[cat["dim"]] for each in cat.operands)


def _sink_cats(plan: Plan) -> tuple[Node, ...]:
    uses, builder = _Uses(plan), Builder()
    for node in plan.nodes:
        is_end = node in uses.pointwise and uses.is_stored(node.result) and node.result.nbytes
        nodes, cats = uses.region(node) if is_end else ([], [])
        if not cats or len(cats[0].operands) > _MOST_COPIES:
            builder.add(node)
            continue
        (dim, sizes), whole, pieces = _division(cats[0]), node.result, []
        alike = [each for each in cats if _division(each) == (dim, sizes)]
        for at, (start, stop) in enumerate(pairwise(accumulate(sizes, initial=0))):
            known = {each.result: each.operands[at] for each in alike}
            spec = Spec.dense(cats[0].operands[at].shape, whole.dtype, whole.order)
            steps = (("slice", (dim, start, stop, 1)),)
            pieces.append(_repeated(builder, nodes, steps, spec, known, {}))
        builder.add(Node(OPS["cat"], (pieces, dim), (whole,)))
    return tuple(builder.nodes)
