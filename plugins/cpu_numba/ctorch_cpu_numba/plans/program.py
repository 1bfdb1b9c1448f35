"""A plan as runs of native launches, with Python between them only for ops that have no kernel."""

import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ctorch import plan
from ctorch.dispatch.registry import key_for
from ctorch.plan import Node, Plan, Value, passes

from ..kernels.walks import Array
from ..native import sequences
from ..native.layout import LINE_BYTES, Job
from ..native.sequences import NOWHERE, SCRATCH_OFFSET, WORKSPACE
from .lowering import lower
from .recording import Recorded, Recording, byte_strides
from .tape import Buffer, Place

Slots = list[Any]


class _Workspaces:
    """A run needs its workspace only while it lasts, so all programs share these."""

    _shared: "weakref.ref[_Workspaces] | None" = None

    def __init__(self) -> None:
        self.idle: list[Array] = []

    @classmethod
    def shared(cls) -> "_Workspaces":
        """They go with the last program."""
        workspaces = (cls._shared and cls._shared()) or cls()
        cls._shared = weakref.ref(workspaces)
        return workspaces

    def take(self, nbytes: int) -> Array:
        try:
            workspace = self.idle.pop()
            if workspace.nbytes >= nbytes:
                return workspace
            del workspace  # before its successor is made
        except IndexError:
            pass
        memory = np.empty((nbytes + LINE_BYTES) // 8 + 1, np.int64)
        return memory[-memory.ctypes.data % LINE_BYTES // 8 :]


class _Location(NamedTuple):
    """How Python gets at a value: as a view of a slot's array, a constant or some workspace."""

    root: Value
    slot: int
    offset: int
    constant: Array | None
    steps: tuple[Any, ...]

    def array(self, slots: Slots) -> Array:
        root, array = self.root, slots[self.slot] if self.constant is None else self.constant
        if self.slot == WORKSPACE:
            array = np.ndarray(root.shape, root.dtype.numpy, array, self.offset, byte_strides(root))
        if self.steps:
            return plan.viewed(array, key_for(root.device, root.dtype), self.steps)
        return array


class NativeProgram(plan.Program):
    def __init__(self, source: Plan, kernels: Mapping[str, Callable[..., Any]]) -> None:
        self.plan = lower(source)
        recording = Recording(self.plan, kernels)
        self._nodes, self._constants = recording.nodes, recording.tape.constants
        self.kernels = [_server(each) for each in self._nodes]
        self._workspaces = _Workspaces.shared()
        self._roots = _roots(self.plan)

        # Slots: nothing, the workspace, the inputs, the outputs, and the results of Python's nodes.
        foreign = [
            each
            for node, steps in self._nodes
            if steps is None and not node.op.mutated
            for each in plan.values_in(node.results)
        ]
        made = [self._roots[each][0] for each in self.plan.outputs]
        made = [each for each in made if each not in foreign]
        self._layouts = [
            (each.shape, each.dtype.numpy, None, 0, byte_strides(each)) for each in made
        ]
        self._unfilled = [None] * len(foreign)
        for slot, value in enumerate([*self.plan.inputs, *made, *foreign], WORKSPACE + 1):
            buffer = recording.buffer_of(value)
            assert buffer is not None
            buffer.slot = slot

        self._lay_out(recording)
        self._outputs = [self._locations[each] for each in self.plan.outputs]
        runs = groupby(
            range(len(self._nodes)), lambda at: at if self._nodes[at].steps is None else None
        )
        self._stages = [self._stage(list(positions)) for _, positions in runs]

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._run(inputs, self._stages)

    def run_timed(
        self, inputs: Sequence[Array]
    ) -> tuple[Sequence[Array], list[tuple[str, str, float]]]:
        parts: list[tuple[str, str, float]] = []

        def timed(position: int) -> Callable[[Slots], None]:
            def run(slots: Slots) -> None:
                start = time.perf_counter()
                stages[position](slots)
                if self._nodes[position].steps is None or self._nodes[position].steps:
                    title = self._nodes[position].node.title
                    parts.append((title, self.kernels[position], time.perf_counter() - start))

            return run

        stages = self._stages_by_node
        return self._run(inputs, list(map(timed, range(len(stages))))), parts

    @cached_property
    def _stages_by_node(self) -> list[Callable[[Slots], None]]:
        return [self._stage([position]) for position in range(len(self._nodes))]

    def _run(
        self, inputs: Sequence[Array], stages: Sequence[Callable[[Slots], None]]
    ) -> list[Array]:
        workspace = self._workspaces.take(self.workspace_bytes)
        try:
            outputs = [np.ndarray(*layout) for layout in self._layouts]
            slots = [None, workspace, *inputs, *outputs, *self._unfilled]
            for stage in stages:
                stage(slots)
            return [each.array(slots) if each.steps else slots[each.slot] for each in self._outputs]
        finally:
            self._workspaces.idle.append(workspace)

    def _lay_out(self, recording: Recording) -> None:
        """Place the buffers, and put the tape and the values in terms of slots."""
        steps = recording.tape.steps
        # Time counts nodes and steps. A node's operands outlast it, to run it again if it fails.
        spans: dict[Buffer, list[int]] = {}
        self._last_uses: dict[int, int] = {}  # of each slot, by node
        moment = 0
        for position, (node, recorded) in enumerate(self._nodes):
            touched = [[each.buffer for each in steps[at].operands] for at in recorded or ()]
            touched.append(
                [
                    recording.buffer_of(each)
                    for each in (*node.operands, *plan.values_in(node.results))
                ]
            )
            for buffers in touched:
                moment += 1
                for buffer in filter(None, buffers):
                    if buffer.slot is None:
                        spans.setdefault(buffer, [moment, moment])[1] = moment
                    else:
                        self._last_uses[buffer.slot] = position
        offsets, size = passes.assign_offsets(
            {each: passes.Lifetime(each.stand_in.nbytes, *span) for each, span in spans.items()},
            LINE_BYTES,
        )
        scratch = max(
            (int(job[Job.SCRATCH_BYTES]) for job, _ in steps if job is not None), default=0
        )
        first = SCRATCH_OFFSET + scratch
        self.workspace_bytes = first + size

        def slotted(place: Place) -> tuple[int, int]:
            buffer, offset = place
            if buffer is None:
                return NOWHERE, offset
            return (
                (WORKSPACE, first + offsets[buffer] + offset)
                if buffer.slot is None
                else (buffer.slot, offset)
            )

        self._entries = [sequences.Entry(job, list(map(slotted, places))) for job, places in steps]
        self._locations = {}
        for value, (root, views) in self._roots.items():
            slot, offset = slotted(recording.tape.place_of(recording.arrays[root]))
            constant = recording.arrays[root] if slot == NOWHERE else None
            self._locations[value] = _Location(root, slot, offset, constant, views)

    def _stage(self, positions: list[int]) -> Callable[[Slots], None]:
        """What runs these nodes: either one that Python runs, or any number of others."""
        recorded = [self._nodes[at] for at in positions]
        kept = {each.slot for each in self._outputs}
        first_foreign = WORKSPACE + 1 + len(self.plan.inputs) + len(self._layouts)
        dead = [
            slot
            for slot, position in self._last_uses.items()
            if slot >= first_foreign
            and slot not in kept
            and positions[0] <= position <= positions[-1]
        ]
        locations = self._locations
        if recorded[0].steps is None:
            return _PythonStage(recorded[0].node, locations, dead)
        pairs = [(node, self._entries[at]) for node, steps in recorded for at in steps or ()]
        return _NativeStage(pairs, locations, dead)


class _PythonStage:
    def __init__(self, node: Node, locations: Mapping[Value, _Location], dead: list[int]) -> None:
        self._node, self._dead = node, dead
        self._operands = [locations[each] for each in node.operands]
        self._results = [
            None if node.op.mutated or not each else locations[each].slot for each in node.results
        ]

    def __call__(self, slots: Slots) -> None:
        results = plan.run_node(self._node, [each.array(slots) for each in self._operands])
        for slot, result in zip(self._results, results, strict=True):
            if slot is not None:
                slots[slot] = result
        for slot in self._dead:
            slots[slot] = None


class _NativeStage:
    def __init__(
        self,
        entries: list[tuple[Node, sequences.Entry]],
        locations: Mapping[Value, _Location],
        dead: list[int],
    ) -> None:
        self._nodes, self._locations, self._dead = [node for node, _ in entries], locations, dead
        self._launch = sequences.bind([entry for _, entry in entries])

    def __call__(self, slots: Slots) -> None:
        self._launch(*slots)
        if (failed := slots[WORKSPACE][0]) >= 0:
            node = self._nodes[failed]
            plan.run_node(node, [self._locations[each].array(slots) for each in node.operands])
            raise RuntimeError(f"{node.name}: its operands changed while the plan ran")
        for slot in self._dead:
            slots[slot] = None


def _server(recorded: Recorded) -> str:
    if recorded.steps is None:
        return "eager"
    return "cpu_numba" if recorded.steps else "no work"


def _roots(lowered: Plan) -> dict[Value, tuple[Value, tuple[Any, ...]]]:
    """For each value, the one whose memory it is in, and the views that lead from that."""
    roots: dict[Value, tuple[Value, tuple[Any, ...]]] = {
        each: (each, ()) for each in (*lowered.inputs, *lowered.constants)
    }
    for node in lowered.nodes:
        if node.is_view:
            root, steps = roots[node.arguments[0]]
            roots[node.result] = root, (*steps, (node.name, node.arguments[1:]))
        elif node.op.mutated:
            pairs = zip(plan.values_in(node.results), node.targets, strict=True)
            roots.update({result: roots[target] for result, target in pairs})
        else:
            roots.update({each: (each, ()) for each in plan.values_in(node.results)})
    return roots
