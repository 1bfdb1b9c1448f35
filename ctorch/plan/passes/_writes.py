"""Passes about writing in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from ctorch.plan._builder import Builder, Results, rewrite
from ctorch.plan._ir import WRITE, Node, Plan, Steps, Value, map_values, values_in
from ctorch.plan.passes._buffers import memory_of
from ctorch.plan.passes._cleanup import remove_dead_code


def add_in_place(plan: Plan) -> Plan:
    """Add the gradient of a slice to that slice of the total, without padding it with zeros."""
    users = plan.users()

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if node.name != "add" or [each.spec for each in node.operands] != [node.result.spec] * 2:
            return None
        total, part = arguments
        write = builder.producers.get(part)
        if write is None or write.op is not WRITE or len(users[node["other"]]) > 1:
            return None
        padding, (_, source, steps) = builder.producers.get(write["target"]), write.arguments
        is_zero = padding is not None and padding.name == "full" and padding["value"] == 0
        if not is_zero or source.dtype is not total.dtype or total.spec != part.spec:
            return None
        view = total
        for name, attributes in steps:
            view = builder.call(name, view, *attributes)
        return builder.emit(WRITE, total, builder.call("add", view, source), steps)

    return remove_dead_code(rewrite(plan, visit))


def place_writes(plan: Plan) -> Plan:
    """Add the copies that make it right to run the nodes in order, each writing in place.

    The updates are then in their inputs' memory, and each output has memory of its own. This must
    be the last pass, because the order of the nodes now matters.
    """
    builder = Builder()
    viewed, last_read = _last_reads(plan)
    positions = {node: position for position, node in enumerate(plan.nodes)}
    untouchable = {*plan.constants, *plan.inputs} - plan.updates.keys()
    write_backs = _write_backs(plan)
    written: dict[Node, Value | None] = {}  # for a write-back, what holds its source already

    def visit(builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results | None:
        if not node.op.mutated:
            return None
        if written.get(node) is arguments[0] and node.op is WRITE:
            return arguments[:1]
        readers = Counter(viewed.get(each, each) for each in node.operands)
        write = write_backs.get(node)
        last = write or node  # The two count as one write to the whole.
        olds = iter(last.targets)

        def writable(new: Value) -> Value:
            old = next(olds)
            is_needed = readers[old] > 1 or last_read[viewed.get(old, old)] > positions[last]
            if is_needed or old in viewed or old in untouchable:
                return builder.call("clone", new)
            if write:
                written[write] = _base(builder.producers, new, write["steps"])
            return new

        changed = list(arguments)
        for position in node.op.mutated:
            (changed[position],) = map_values(writable, [arguments[position]])
        return builder.copy(node, tuple(changed))

    new = builder.include(plan, plan.inputs, visit)
    memory = memory_of(builder.nodes)
    taken = {*plan.constants, *plan.inputs}

    def separate(value: Value) -> Value:
        owner = memory.get(value, value)
        if owner in taken or not value.is_dense or value.nbytes != owner.nbytes:
            return builder.call("clone", value)
        taken.add(owner)
        return value

    outputs = tuple(separate(new[each]) for each in plan.outputs)
    updates = {state: new[value] for state, value in plan.updates.items()}
    viewing = {each for node in builder.nodes if node.is_view for each in values_in(node.results)}
    # A value in the memory of some state is saved before any of them is overwritten.
    pending = {
        state: builder.call("clone", value) if memory.get(value, value) in updates else value
        for state, value in updates.items()
        if memory.get(value, value) is not state or value in viewing
    }
    for state, value in pending.items():
        updates[state] = builder.call(WRITE, state, value, ())
    return Plan(plan.inputs, tuple(builder.nodes), outputs, updates, builder.constants)


def _write_backs(plan: Plan) -> dict[Node, Node]:
    """For each op that writes to a view, such as a row of a cache, the write that puts it back."""
    users, kept, producers = plan.users(), plan.kept, plan.producers()
    return {
        node: write
        for node, write in pairwise(plan.nodes)
        if write.op is WRITE
        and len(node.targets) == 1
        and write["source"] is node.result
        and users[node.result] == [write]
        and node.result not in kept
        and _base(producers, node.targets[0], write["steps"]) is write["target"]
    }


def _base(producers: Mapping[Value, Node], view: Value, steps: Steps) -> Value | None:
    """The value from which `steps` lead to `view`, if they are what made it."""
    for name, attributes in reversed(steps):
        node = producers.get(view)
        if node is None or (node.name, node.arguments[1:]) != (name, tuple(attributes)):
            return None
        view = node.arguments[0]
    return view


def _last_reads(plan: Plan) -> tuple[dict[Value, Value], dict[Value, int]]:
    """What each view shows, and the last position at which a value or a view of it is read."""
    viewed: dict[Value, Value] = {}
    last_read: dict[Value, int] = {}
    for position, node in enumerate(plan.nodes):
        for operand in node.operands:
            last_read[viewed.get(operand, operand)] = position
        if node.is_view:
            viewed[node.result] = viewed.get(node.arguments[0], node.arguments[0])
    for value in plan.kept:
        last_read[viewed.get(value, value)] = len(plan.nodes)
    return viewed, last_read
