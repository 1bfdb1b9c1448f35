"""One launch for many small loops that do the same, such as the casts of a model's weights."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ctorch.dispatch import Op, Spec
from ctorch.plan import Node, Plan, Value, passes, values_in
from ctorch_cuda_cupy.generate.source import header
from ctorch_cuda_cupy.generate.tables import Tensors, TensorTable
from ctorch_cuda_cupy.kernels.copies import as_number
from ctorch_cuda_cupy.kernels.formulas import TARGET, Body
from ctorch_cuda_cupy.plans import forms
from ctorch_cuda_cupy.plans.moves import moving
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine

_MOST_BYTES = 1 << 24  # that one loop reads; beyond this, its launch is a small part of its time
_MOST_BATCH_BYTES = 1 << 27  # a batch's operands and results are all in memory at once
_MOST_ARRAYS = 8  # of one loop
_MOST_NUMBERS = 32  # which must fit among a launch's arguments, beside the table


class _Batch:
    """The kernel for groups with equal expressions. Each one's arrays all lie alike, gapless."""

    def __init__(self, groups: Sequence[Node]) -> None:
        self._bodies = [each.body for each in groups if each.body]
        self.specs = tuple(value.spec for each in self._bodies for value in each.outputs)
        self._routine: Routine | None = None

    def __call__(self, inputs: list[Array]) -> tuple[Array, ...]:
        self._routine = self._routine or self._plan()
        return self._routine(inputs)

    def _plan(self) -> Routine:
        first = self._bodies[0]
        expression, given = passes.express(first.nodes, first.inputs, first.outputs, TARGET)
        lists = {f"array{at}": Tensors(each.dtype) for at, each in enumerate(first.inputs)}
        body, reads, writes = Body(expression, list(lists)), len(lists), len(first.outputs)
        numbers = list(map(as_number, given, expression.inputs[reads:]))
        source = body.statements
        for at, (value, result) in enumerate(zip(first.outputs, body.results, strict=True)):
            lists[f"result{at}"] = Tensors(value.dtype, is_read=False, is_written=True)
            source += f"\nresult{at} = {result};"
        layouts = [dense(v.shape, v.dtype, v.order) for each in self._bodies for v in each.outputs]
        table = TensorTable([each.size for each in layouts[::writes]], lists)
        launch = table.each_element("fused_batch", source, body.operands, [header("arithmetic")])

        def routine(inputs: list[Array]) -> tuple[Array, ...]:
            results = tuple(map(empty, layouts))
            columns = [inputs[at::reads] for at in range(reads)]
            launch([*columns, *(results[at::writes] for at in range(writes))], *numbers)
            return results

        return routine


@lru_cache(maxsize=64)
def _mover(layouts: tuple[Layout, ...]) -> Routine:
    return moving(layouts)


def _write_all(targets: list[Array], sources: list[Array]) -> list[Array]:
    _mover(tuple(each.layout for each in targets))(sources, targets)
    return targets


def _specs(inputs: list[Spec], batch: _Batch) -> tuple[Spec, ...]:
    return batch.specs


_BATCH = Op("fused_batch(inputs[]; batch)", _specs)
_WRITE_ALL = Op("write_all(targets[]!, sources[])", lambda *arguments: None)
KERNELS = {_BATCH: lambda inputs, batch: batch(inputs), _WRITE_ALL: _write_all}


def _kind(node: Node) -> Hashable:
    """What a group shares with those that it can be launched with, or None."""
    body = node.body
    if body is None or not forms.is_plain(body):
        return None
    arrays = (*body.inputs, *body.outputs)
    is_flat = len({(each.shape, each.spec.strides) for each in arrays}) == 1 and arrays[0].is_dense
    if not is_flat or len(arrays) > _MOST_ARRAYS or _bytes_read(node) > _MOST_BYTES:
        return None
    expression, numbers = passes.express(body.nodes, body.inputs, body.outputs, TARGET)
    kind = repr(expression), repr(numbers)  # which tell 0.0 from -0.0
    return kind if len(numbers) <= _MOST_NUMBERS else None


def _bytes_read(node: Node) -> int:
    return sum(each.nbytes for each in node.operands)


@dataclass(eq=False)
class _Waiting:
    kind: Hashable
    groups: list[Node] = field(default_factory=list)
    views: list[Node] = field(default_factory=list)  # of the groups' results
    nbytes: int = 0


def batch_groups(plan: Plan) -> Plan:
    """Hold small groups back until one of them is needed, and then run all that are alike.

    Those that read only the plan's inputs wait from the start.
    """
    kinds = {node: kind for node in plan.nodes if (kind := _kind(node)) is not None}
    given, early = {*plan.inputs, *plan.constants}, set()
    for node in plan.nodes:
        if (node.is_view or node in kinds) and given.issuperset(node.operands):
            early.add(node)
            given.update([node.result] * node.is_view)
    nodes: list[Node] = []
    filling: dict[Hashable, _Waiting] = {}
    makers: dict[Value, _Waiting] = {}

    def release(batch: _Waiting) -> None:
        if filling.get(batch.kind) is batch:
            del filling[batch.kind]
        results = [each for group in batch.groups for each in values_in(group.results)]
        operands = [each for group in batch.groups for each in group.operands]
        joined = Node(_BATCH, (operands, _Batch(batch.groups)), tuple(results))
        nodes.extend([joined if len(batch.groups) > 1 else batch.groups[0], *batch.views])
        for value in (*results, *(view.result for view in batch.views)):
            del makers[value]

    for node in sorted(plan.nodes, key=lambda each: each not in early):
        if node.is_view and (batch := makers.get(node.operands[0])):
            batch.views.append(node)
            makers[node.result] = batch
            continue
        needed = [each for each in node.operands if each in makers]
        if targets := set(node.targets):  # a later read of the old contents would need a copy
            for batch in dict.fromkeys(makers.values()):
                if any(not targets.isdisjoint(group.operands) for group in batch.groups):
                    needed.append(batch.groups[0].result)
        for value in needed:
            if value in makers:
                release(makers[value])
        if node not in kinds:
            nodes.append(node)
            continue
        kind = kinds[node], node in early
        batch = filling.setdefault(kind, _Waiting(kind))
        batch.groups.append(node)
        batch.nbytes += _bytes_read(node)
        makers.update(dict.fromkeys(values_in(node.results), batch))
        if batch.nbytes > _MOST_BATCH_BYTES:
            del filling[kind]
            if node not in early:
                release(batch)
    while makers:
        release(next(iter(makers.values())))
    return replace(plan, nodes=tuple(nodes))


def batch_updates(plan: Plan) -> Plan:
    """Join the copies into the plan's state that `place_writes` has left at its end."""
    owners, nodes = passes.memory_of(plan.nodes), list(plan.nodes)
    writes: list[Node] = []
    while nodes and nodes[-1].name == "write":
        target, source, steps = nodes[-1].arguments
        is_apart = target in plan.updates and owners.get(source, source) not in plan.updates
        if steps or not is_apart or source.spec != target.spec:
            break
        writes.append(nodes.pop())
    if len(writes) < 2:
        return plan
    arguments = [each["target"] for each in writes], [each["source"] for each in writes]
    joined = Node(_WRITE_ALL, arguments, tuple(each.result for each in writes))
    return replace(plan, nodes=(*nodes, joined))
