"""A plan as runs of native launches, with Python between them only for ops that have no kernel."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from ctorch import plan
from ctorch.plan import Node, Plan

from ..kernels.loops.walks import Array
from ..runtime import sequences
from .lowering import lower
from .memory import MemoryMap, Slots, Workspaces
from .recording import Recorded, Recording

Stage = Callable[[Slots], None]


class NativeProgram(plan.Program):
    def __init__(self, source: Plan, kernels: Mapping[str, Callable[..., Any]]) -> None:
        self.plan = replace(
            lower(source),
            is_inference=source.is_inference,
            rounds_like_eager=source.rounds_like_eager,
        )
        recording = Recording(self.plan, kernels)
        self._nodes, self._constants = recording.nodes, recording.tape.constants
        self._memory, self._workspaces = MemoryMap(self.plan, recording), Workspaces.shared()
        self.kernels = list(map(_server, self._nodes))
        self.workspace_bytes = self._memory.workspace_bytes
        self._outputs = [self._memory.locations[each] for each in self.plan.outputs]
        runs = groupby(enumerate(self._nodes), lambda pair: pair[1].steps is None and pair[0] + 1)
        self._stages = [
            stage for _, run in runs for stage in self._stages_for([at for at, _ in run])
        ]

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._run(inputs, self._stages)

    def release(self) -> None:
        self._workspaces.release()

    def run_timed(
        self, inputs: Sequence[Array]
    ) -> tuple[Sequence[Array], list[tuple[str, str, float]]]:
        parts = []

        def timed(recorded: Recorded, stages: list[Stage], slots: Slots) -> None:
            start = time.perf_counter()
            for stage in stages:
                stage(slots)
            if recorded.steps is None or recorded.steps:
                parts.append((recorded.node.title, _server(recorded), time.perf_counter() - start))

        pairs = zip(self._nodes, self._stages_by_node, strict=True)
        return self._run(inputs, [partial(timed, *pair) for pair in pairs]), parts

    @cached_property
    def _stages_by_node(self) -> list[list[Stage]]:
        return [self._stages_for([position]) for position in range(len(self._nodes))]

    def _run(self, inputs: Sequence[Array], stages: Sequence[Stage]) -> list[Array]:
        workspace = self._workspaces.take(self.workspace_bytes)
        try:
            slots = self._memory.slots(workspace, inputs)
            for stage in stages:
                stage(slots)
            return [each.array(slots) if each.views else slots[each.slot] for each in self._outputs]
        finally:
            self._workspaces.idle.append(workspace)

    def _stages_for(self, positions: list[int]) -> list[Stage]:
        """What runs these nodes: either one that Python runs, or any number of others."""
        memory, recorded = self._memory, [self._nodes[at] for at in positions]
        if recorded[0].steps is None:
            work: Stage = partial(_run_in_python, memory, recorded[0].node)
        else:
            work = _NativeRun(memory, recorded)
        dead = [
            slot
            for slot, last in memory.last_users.items()
            if positions[0] <= last <= positions[-1]
        ]
        return [work, partial(_release, dead)] if dead else [work]


class _NativeRun:
    """Runs the launches of several nodes in one call.

    If a kernel's check of its data fails, Python runs that node instead, which raises the error or
    takes another method, and the launches go on after it.
    """

    def __init__(self, memory: MemoryMap, recorded: list[Recorded]) -> None:
        self._memory, self._recorded = memory, recorded
        steps = [(at, step) for at, each in enumerate(recorded) for step in each.steps or ()]
        self._launch = sequences.bind([memory.entries[step] for _, step in steps])
        self._positions = [at for at, _ in steps]
        self._remainders: dict[int, _NativeRun] = {}

    def __call__(self, slots: Slots) -> None:
        run, locations = self, self._memory.locations
        while True:
            run._launch(*slots)
            if (failed := slots[sequences.WORKSPACE][0]) < 0:
                return
            at = len(self._recorded) - len(run._recorded) + run._positions[failed]
            node = self._recorded[at].node
            results = plan.run_node(node, [locations[each].array(slots) for each in node.operands])
            for value, result in zip(node.results, results, strict=True):
                if value is not None and not node.op.mutated:
                    locations[value].array(slots)[...] = result
            if at not in self._remainders:
                self._remainders[at] = _NativeRun(self._memory, self._recorded[at + 1 :])
            run = self._remainders[at]


def _run_in_python(memory: MemoryMap, node: Node, slots: Slots) -> None:
    results = plan.run_node(node, [memory.locations[each].array(slots) for each in node.operands])
    for value, result in zip(node.results, results, strict=True):
        if value is not None and not node.op.mutated:
            slots[memory.locations[value].slot] = result


def _release(dead: list[int], slots: Slots) -> None:
    for slot in dead:
        slots[slot] = None


def _server(recorded: Recorded) -> str:
    if recorded.steps is None:
        return "eager"
    return "cpu_numba" if recorded.steps else "no work"
