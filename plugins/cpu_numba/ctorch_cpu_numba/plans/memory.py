"""Where a plan's arrays are while it runs.

A run has a list of *slots*: None, the workspace, the inputs, the outputs, the results of the
nodes that Python runs, and the kept copies of weights. Every other buffer lies in the workspace.
"""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ctorch import plan
from ctorch.dispatch import host_memory
from ctorch.dispatch.registry import key_for
from ctorch.plan import Plan, Value, passes

from ..kernels.loops.walks import Array
from ..runtime.layout import LINE_BYTES, Job
from ..runtime.memory import release_freed_pages
from ..runtime.sequences import NOWHERE, SCRATCH_OFFSET, WORKSPACE, Entry
from .copies import Keeper
from .recording import Recording, byte_strides
from .tape import Buffer, Place

Slots = list[Any]
Views = tuple[Any, ...]


class Workspaces:
    """A run needs its workspace only while it lasts, so all programs share these."""

    _shared: "weakref.ref[Workspaces] | None" = None

    def __init__(self) -> None:
        self.idle: list[Array] = []

    @classmethod
    def shared(cls) -> "Workspaces":
        """They are freed with the last program."""
        workspaces = (cls._shared and cls._shared()) or cls()
        cls._shared = weakref.ref(workspaces)
        return workspaces

    def release(self) -> None:
        if self.idle:
            self.idle.clear()
            release_freed_pages()

    def take(self, nbytes: int) -> Array:
        try:
            workspace = self.idle.pop()
            if workspace.nbytes >= nbytes:
                return workspace
            del workspace  # before its successor is made
        except IndexError:
            pass
        release_freed_pages()  # those of the capture, which would add to the peak
        memory = host_memory.empty((nbytes + LINE_BYTES) // 8 + 1, np.int64)
        return memory[-memory.ctypes.data % LINE_BYTES // 8 :]


class Location(NamedTuple):
    """How Python gets at a value: by `views` of `root`, which is a constant or in a slot."""

    root: Value
    slot: int
    offset: int
    constant: Array | None
    views: Views

    def array(self, slots: Slots) -> Array:
        root, array = self.root, slots[self.slot] if self.constant is None else self.constant
        if self.slot == WORKSPACE:
            array = np.ndarray(root.shape, root.dtype.numpy, array, self.offset, byte_strides(root))
        if self.views:
            return plan.viewed(array, key_for(root.device, root.dtype), self.views)
        return array


class MemoryMap:
    """A recording in terms of slots: its `entries`, and the `locations` of its values."""

    def __init__(self, lowered: Plan, recording: Recording) -> None:
        roots = _roots(lowered)
        foreign = recording.foreign
        outputs = [roots[each][0] for each in lowered.outputs]
        made = [each for each in outputs if each not in foreign]
        self._output_layouts = [(each.shape, each.dtype.numpy, byte_strides(each)) for each in made]
        slots = dict(enumerate([*lowered.inputs, *made, *foreign], WORKSPACE + 1))
        places = {recording.buffer_of(value): (slot, 0) for slot, value in slots.items()}
        self._keepers: list[Keeper] = []
        for slot, copy in enumerate(recording.tape.copies, WORKSPACE + 1 + len(slots)):
            input, weight = recording.tape.copies[copy]
            self._keepers.append(Keeper(places[input][0] - WORKSPACE - 1, weight))
            places[copy] = slot, 0
        self._unfilled = [None] * (len(foreign) + len(self._keepers))

        spans: dict[Buffer, list[int]] = {}
        last_users: dict[Buffer | None, int] = {}
        for moment, (position, buffers) in enumerate(_uses(recording)):
            for buffer in filter(None, buffers):
                spans.setdefault(buffer, [moment, moment])[1] = moment
                last_users[buffer] = position
        lifetimes = {
            buffer: passes.Lifetime(buffer.stand_in.nbytes, *span)
            for buffer, span in spans.items()
            if buffer not in places
        }
        offsets, size = passes.assign_offsets(lifetimes, LINE_BYTES)
        jobs = [step.job for step in recording.tape.steps if step.job is not None]
        first = SCRATCH_OFFSET + max((int(job[Job.SCRATCH_BYTES]) for job in jobs), default=0)
        places |= {buffer: (WORKSPACE, first + offset) for buffer, offset in offsets.items()}
        places[None] = NOWHERE, 0

        def slotted(place: Place) -> tuple[int, int]:
            slot, start = places[place.buffer]
            return slot, start + place.offset

        self.workspace_bytes = first + size
        self.entries = [
            Entry(job, list(map(slotted, operands)), places[unless][0])
            for job, operands, unless in recording.tape.steps
        ]
        self.locations: dict[Value, Location] = {}
        for value, (root, views) in roots.items():
            slot, offset = slotted(recording.tape.place_of(recording.arrays[root]))
            constant = recording.arrays[root] if slot == NOWHERE else None
            self.locations[value] = Location(root, slot, offset, constant, views)
        # For the slot of each temporary that Python makes, the last node that needs it.
        self.last_users = {
            self.locations[each].slot: last_users[recording.buffer_of(each)]
            for each in foreign
            if each not in outputs
        }

    def slots(self, workspace: Array, inputs: Any) -> Slots:
        outputs = [host_memory.empty(*layout) for layout in self._output_layouts]
        slots = [None, workspace, *inputs, *outputs, *self._unfilled]
        if keepers := self._keepers:
            slots[-len(keepers) :] = [each.copy_for(inputs[each.position]) for each in keepers]
        return slots


def _uses(recording: Recording) -> Iterator[tuple[int, list[Buffer | None]]]:
    """For each moment of a run, the position of the node and the buffers in use."""
    for position, (node, steps) in enumerate(recording.nodes):
        for step in steps or ():
            yield position, [place.buffer for place in recording.tape.steps[step].operands]
        # Operands outlast their node, so that Python can run it again if a check fails.
        values = *node.operands, *plan.values_in(node.results)
        yield position, list(map(recording.buffer_of, values))


def _roots(lowered: Plan) -> dict[Value, tuple[Value, Views]]:
    """For each value, the one whose memory it is in, and the views that lead from that."""
    roots: dict[Value, tuple[Value, Views]] = {}
    roots.update({each: (each, ()) for each in (*lowered.inputs, *lowered.constants)})
    for node in lowered.nodes:
        if node.is_view:
            root, views = roots[node.arguments[0]]
            roots[node.result] = root, (*views, (node.name, node.arguments[1:]))
        elif node.op.mutated:
            pairs = zip(plan.values_in(node.results), node.targets, strict=True)
            roots.update({result: roots[target] for result, target in pairs})
        else:
            roots.update({each: (each, ()) for each in plan.values_in(node.results)})
    return roots
