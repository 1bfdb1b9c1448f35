"""Dividing a plan's pointwise nodes and reductions into groups, each of which is one loop.

A pointwise value is stored only if it must be: until then, each group that reads it computes it.
A group starts from a node whose result is needed in memory. It then takes in later such nodes that
use the same arrays, so it may have several results. A `cat` has loops of its own, for its pieces.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate

from ctorch.dispatch import OPS, Shape, Spec
from ctorch.plan import Node, Plan, Value, passes, values_in
from ctorch_cuda_cupy.plans import forms
from ctorch_cuda_cupy.plans.fusion import CAT, Cat

# Each array takes registers, and its strides take room among a launch's arguments.
_MOST_ARRAYS = 16  # that a group reads, and that it may have to write
_MOST_FULL_INPUTS = 8
_MOST_SINKS = 8  # that a group takes in besides its first
_MOST_NODES = 96
_MOST_REPEATED_NODES = 16  # that are computed again rather than stored
_HORIZON = 100  # nodes; to compute later ones early would keep their results for too long
# With one array and a number, these cost so little that a broadcast value is not worth a launch.
_TRIVIAL = ("cast", "clone", "neg", "add", "sub", "mul")


def group(plan: Plan) -> Plan:
    nodes = tuple(each for node in plan.nodes for each in _with_own_pieces(node))
    return replace(plan, nodes=tuple(_Schedule(replace(plan, nodes=nodes)).nodes))


def _is_cat(node: Node) -> bool:
    return node.name == "cat" and bool(node.result.nbytes)


def _with_own_pieces(node: Node) -> list[Node]:
    """Put a copy before each piece of a `cat`. It stands for the write to that piece's place."""
    if not _is_cat(node):
        return [node]
    whole, copies = node.result, []
    for piece in node.operands:
        if piece.nbytes:
            copy = Value(Spec.dense(piece.shape, whole.dtype, whole.order), whole.device)
            copies.append(Node(OPS["cast"], (piece, whole.dtype), (copy,)))
    return [*copies, Node(node.op, ([each.result for each in copies], node["dim"]), node.results)]


def _inputs(nodes: Iterable[Node]) -> list[Value]:
    nodes = list(nodes)
    made = {node.result for node in nodes}
    return list(dict.fromkeys(each for node in nodes for each in node.operands if each not in made))


def _looped(node: Node) -> Value:
    """The value whose shape and order are those of the node's loop."""
    return node["input"] if node.name in forms.RECIPES else node.result


class _Schedule:
    """`nodes` are the plan's nodes and groups, in an order in which they can run."""

    def __init__(self, plan: Plan) -> None:
        self.nodes: list[Node] = []
        self._users, self._producers, self._kept = plan.users(), plan.producers(), plan.kept
        self._places = {node: place for place, node in enumerate(plan.nodes)}
        self._pointwise = set(filter(forms.is_pointwise, plan.nodes))
        self._looping = self._pointwise | set(filter(forms.is_reduction, plan.nodes))
        cats = filter(_is_cat, plan.nodes)
        self._pieces = {self._producers[each] for cat in cats for each in cat.operands}
        # How many other kernels have run by each place.
        self._stretches = list(
            accumulate(not (n in self._looping or n.is_view) for n in plan.nodes)
        )
        self._stored: set[Value] = set()
        self._done: set[Node] = set()  # those that no later group will compute
        self._note_stored([*plan.inputs, *plan.constants])
        self._now = 0
        for place, node in enumerate(plan.nodes):
            self._now = place
            if node in self._done:
                continue
            if _is_cat(node):
                self._join(node)
                continue
            if node not in self._looping:
                self._emit(node, node.results)
                continue
            shape = _looped(node).shape
            if not self._has_room(self._cone(node, set()) or set(), shape):
                for operand in node.operands:
                    self._store(operand)
            if self._is_sink(node):
                self._store(node.result)

    def _is_sink(self, node: Node) -> bool:
        """Whether the node's result must be in memory, unless only its own group reads it."""
        if node in self._pieces:
            return False
        horizon = self._places[node] + _HORIZON  # a later `cat` would hold all that it is made from
        is_read = any(
            user not in self._looping or (user in self._pieces and self._places[user] > horizon)
            for user in self._users[node.result]
        )
        return is_read or node.result in self._kept or node not in self._pointwise

    def _has_room(self, nodes: set[Node], shape: Shape) -> bool:
        inputs = _inputs(nodes)
        full = sum(each.shape == shape for each in inputs)
        shown = sum(
            e.result in self._kept or not nodes.issuperset(self._users[e.result]) for e in nodes
        )
        has_arrays = max(len(inputs), shown) <= _MOST_ARRAYS and full <= _MOST_FULL_INPUTS
        return has_arrays and len(nodes) <= _MOST_NODES

    def _emit(self, node: Node, results: Iterable[Value | None]) -> None:
        self.nodes.append(node)
        self._done.add(node)
        self._note_stored(list(values_in(results)))

    def _note_stored(self, values: list[Value]) -> None:
        """Views cost nothing, so each is taken as soon as it can be."""
        for value in values:
            self._stored.add(value)
            for user in self._users[value]:
                if user.is_view:
                    self.nodes.append(user)
                    self._done.add(user)
                    values.append(user.result)

    def _in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._places.__getitem__)

    def _cone(self, node: Node, members: set[Node]) -> set[Node] | None:
        """`node`, and the other nodes that a group of `members` needs for it, if it can run now."""
        found, waiting = {node}, [node]
        while waiting:
            for operand in waiting.pop().operands:
                if operand in self._stored:
                    continue
                source = self._producers[operand]
                if source in members or source in found:
                    continue
                if source not in self._pointwise:
                    return None
                found.add(source)
                waiting.append(source)
        return found

    def _store(self, value: Value) -> None:
        root = self._producers.get(value)
        if root is None or root in self._done:
            return
        shape, order = _looped(root).shape, _looped(root).order
        self._store_broadcasts(root)
        members = self._cone(root, set()) or set()

        def is_alike(node: Node) -> bool:
            return self._is_sink(node) and (_looped(node).shape, _looped(node).order) == (
                shape,
                order,
            )

        def is_finishing(node: Node) -> bool:
            reduced = forms.reduced_values(self._in_order(members)).intersection(node.operands)
            shapes = {each.shape for each in reduced} - {shape}
            is_free = node in self._pointwise and node not in self._pieces
            return is_free and node.result.shape in shapes

        self._grow(members, shape, is_alike)
        if not members <= self._pointwise:
            self._grow(members, shape, is_finishing)
        self._spare_reads(members, shape)
        nodes = self._in_order(members)
        results = self._choose_results(nodes, root, shape)
        body = Plan(tuple(_inputs(nodes)), tuple(nodes), tuple(results))
        self._emit(passes.make_group(passes.remove_dead_code(body).nodes, results), results)

    def _join(self, cat: Node) -> None:
        """Pieces of one shape share a loop, as far as it has room."""
        pieces = [self._producers[each] for each in cat.operands]
        for piece in pieces:
            self._store_broadcasts(piece)
        loops: dict[Shape, list[set[Node]]] = {}
        for piece in pieces:
            shape, cone = piece.result.shape, self._cone(piece, set()) or set()
            alike = loops.setdefault(shape, [])
            larger = alike[-1] | cone if alike else cone
            if (
                alike
                and len(larger & self._pieces) <= _MOST_SINKS
                and self._has_room(larger, shape)
            ):
                alike[-1] = larger
            else:
                alike.append(cone)
        bodies = []
        for nodes in (self._in_order(members) for alike in loops.values() for members in alike):
            results = tuple(each.result for each in nodes if each in self._pieces)
            bodies.append(Plan(tuple(_inputs(nodes)), tuple(nodes), results))
        kernel = Cat(cat, bodies)
        self._emit(Node(CAT, (kernel.inputs, kernel), cat.results), cat.results)
        self._done.add(cat)
        for node in reversed(self._in_order({each for body in bodies for each in body.nodes})):
            if self._done.issuperset(self._users[node.result]) and node.result not in self._kept:
                self._done.add(node)

    def _store_broadcasts(self, root: Node) -> None:
        while (broadcast := self._costly_broadcast(root)) is not None:
            self._store(broadcast)

    def _costly_broadcast(self, root: Node) -> Value | None:
        """The last value that the loop of `root` should not compute again for each element."""
        for node in reversed(self._in_order(self._cone(root, set()) or ())):
            is_trivial = node.name in _TRIVIAL and len(node.operands) == 1
            if node is not root and node.result.shape != _looped(root).shape and not is_trivial:
                return node.result
        return None

    def _grow(self, members: set[Node], shape: Shape, is_wanted: Callable[[Node], bool]) -> None:
        """Add the nearby nodes that `is_wanted`, among those that use the group's arrays."""
        waiting: list[tuple[int, Node]] = []
        seen = set(members)

        def follow(nodes: Iterable[Node], values: Iterable[Value] = ()) -> None:
            for value in (*values, *(node.result for node in nodes)):
                for user in self._users[value]:
                    is_open = user in self._looping and user not in self._done
                    if is_open and user not in seen and self._places[user] <= self._now + _HORIZON:
                        seen.add(user)
                        heapq.heappush(waiting, (self._places[user], user))

        follow(members, [each for each in _inputs(members) if each.shape == shape])
        room = _MOST_SINKS
        while waiting and room:
            node = heapq.heappop(waiting)[1]
            if (cone := self._cone(node, members)) is None:
                continue
            if node not in members and is_wanted(node):
                larger = members | cone
                if not (
                    self._has_room(larger, shape) and forms.form_of(self._in_order(larger), shape)
                ):
                    continue
                members |= cone
                room -= self._is_sink(node)
                follow(cone)
            follow([node])

    def _spare_reads(self, members: set[Node], shape: Shape) -> None:
        """Compute an input again if the group reads all that it was made from anyway.

        The gradient of a norm and an activation reads the norm's input, so it needs no output.
        """
        for value in _inputs(members):
            source = self._producers.get(value)
            if source not in self._pointwise or source is None or value.shape != shape:
                continue
            cone = self._cone(source, members)
            if cone is None or len(cone) > _MOST_REPEATED_NODES:
                continue
            larger = members | cone
            added = set(_inputs(larger)) - set(_inputs(members))
            is_light = all(each.nbytes * 8 <= value.nbytes for each in added)
            if (
                is_light
                and self._has_room(larger, shape)
                and forms.form_of(self._in_order(larger), shape)
            ):
                members |= cone

    def _choose_results(self, nodes: list[Node], root: Node, shape: Shape) -> list[Value]:
        """The values to store. Later groups compute again any other that they need."""
        members, reduced = set(nodes), forms.reduced_values(nodes)
        firm: set[Node] = set()  # those that are stored if a later node needs them
        sources: dict[Value, set[Value]] = {}  # of the others: the full arrays that they come from
        costs: dict[Value, int] = {}
        for node in nodes:
            value = node.result
            if value in self._stored:
                continue
            read = {
                e for each in node.operands for e in sources.get(each, [each]) if e.shape == shape
            }
            cost = 1 + sum(costs.get(each, 0) for each in node.operands)
            if node is root or node not in self._pointwise:
                is_firm = True
            elif value.shape != shape:
                is_firm = value in reduced
            else:
                later = [e for e in self._users[value] if e not in members and e not in self._done]
                is_dear = cost > _MOST_REPEATED_NODES or not self._is_cheap(value, read, later)
                is_firm = self._is_sink(node) or (bool(later) and is_dear)
            if is_firm:
                firm.add(node)
            else:
                sources[value], costs[value] = read, cost
        results = []
        for node in reversed(nodes):
            value = node.result
            is_needed = value in self._kept or not self._done.issuperset(self._users[value])
            if is_needed and node in firm:
                results.append(value)
            if node in firm or not is_needed:
                self._done.add(node)
        return results[::-1]

    def _is_cheap(self, value: Value, sources: set[Value], readers: list[Node]) -> bool:
        """Whether to read `sources` again moves less than to store `value`, and holds no more.

        Readers that come before the next other kernel hold nothing for long.
        """
        now = self._stretches[self._now]
        is_soon = all(self._stretches[self._places[each]] <= now for each in readers)
        return sum(each.nbytes for each in sources) <= value.nbytes * (1 + is_soon)
