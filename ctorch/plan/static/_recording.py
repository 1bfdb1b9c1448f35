"""Repeating a captured call: running its program, and doing what the function did around it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ctorch.frontend.autograd import graph
from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.calling import fastpaths
from ctorch.frontend.calling.mutation import check_write
from ctorch.frontend.core import deferral, handles, stand_ins
from ctorch.frontend.core.modes import inference_mode
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.plan._eager import key_of, viewed
from ctorch.plan._errors import refusal
from ctorch.plan._ir import Steps
from ctorch.plan._memory import Memory, known, learn, span_of, written_overlaps
from ctorch.plan._program import Program, run_program
from ctorch.plan.static._gradients import Backward, CompiledBackward
from ctorch.plan.static._keys import Sighting, tensors_key
from ctorch.plan.static._references import MADE, Reference, resolved
from ctorch.plan.static._watching import Surroundings

MOST_SIGHTINGS = 4

# Where a gradient goes: a fixed node, or one of the run's tensors and whether that is a leaf.
Edge: TypeAlias = graph.Node | tuple[Reference, bool]


class Place(NamedTuple):
    """A view of one of a run's tensors: the given ones, then the held ones, then the outputs."""

    position: int
    steps: Steps


class Effect(NamedTuple):
    """A change to a given tensor: `action(tensor, value)`, or with no action a new `grad`."""

    position: int
    action: Callable[[Tensor, Any], object] | None
    value: Any


class Trimmings(NamedTuple):
    """What a place's tensor has besides its values. `attributes` includes its `grad`."""

    place: int
    kind: type[Tensor]
    attributes: dict[str, Any]
    requires_grad: bool  # as a leaf

    def add(self, pools: Sequence[Sequence[Any]]) -> None:
        tensor = pools[MADE][self.place]
        attributes = dict(resolved(self.attributes, pools))
        tensor.__class__ = self.kind
        tensor._grad = attributes.pop("_grad", tensor._grad)
        vars(tensor).update(attributes)
        if self.requires_grad:
            tensor.requires_grad_()


class TrackedView(NamedTuple):
    """A place whose tensor is made by view ops that autograd sees."""

    place: int
    base: Reference
    steps: list[tuple[Any, tuple[Any, ...]]]

    def of(self, base: Tensor) -> Tensor:
        with inference_mode(False):
            for op, attributes in self.steps:
                base = fastpaths.view(op, base, *attributes)
        return base


class Gradients(NamedTuple):
    """How gradients flow through a run. `saved` and `results` name places."""

    backward: Backward
    edges: list[Edge]
    saved: list[int]
    results: list[int]

    def attach(self, pools: Sequence[Sequence[Any]]) -> None:
        edges, made = [_node(edge, pools) for edge in self.edges], pools[MADE]
        saved, results = [made[at] for at in self.saved], [made[at] for at in self.results]
        CompiledBackward(self.backward, edges, saved, results)


@dataclass(kw_only=True, eq=False)
class Recording:
    """Positions count as those of a `Place`, except for the lists that name places.

    The given tensors are the arguments, then those of the surroundings, then their gradients.
    """

    program: Program
    surroundings: Surroundings
    key: Hashable  # of the given tensors
    held: list[Tensor]  # what else the plan reads
    inputs: list[int]
    writes: dict[int, int]  # how often the function writes to each input that it does
    spare: list[int]  # the given tensors that a run does not need
    escaped: list[tuple[int, Tensor]]  # placeholders to fill
    places: list[Place]
    trimmings: list[Trimmings]
    gradients: Gradients | None
    views: list[TrackedView]
    effects: list[Effect]
    flags: list[tuple[Module, bool]]  # what the function sets `training` to
    result: Any
    objects: Sequence[Any]  # the arguments that count by identity, held so that their ids last
    obstacle: tuple[str, str] | None  # why this can be run only once, and what to do about it
    backward_passes: int = 0  # how many the function runs

    def __post_init__(self) -> None:
        plan = self.program.plan
        self._keys = list(map(key_of, plan.outputs))
        self.changes_state = bool(self.writes or self.effects or self.flags)
        self.draws = any("counter" in node.op.operands for node in plan.nodes)
        self._new_grads = [each.position for each in self.effects if each.action is None]
        self._are_written = [at in self.writes for at in self.inputs]
        self._sighting: Sighting | None = None
        self._sightings_left = MOST_SIGHTINGS

    def fits(self, arguments: list[Tensor], others: list[Tensor], given: list[Tensor]) -> bool:
        """Whether the tensors have this key. `given` has both lists, and gains their gradients."""
        if self._sighting and self._sighting.matches(arguments, others):
            return True
        if tensors_key(given) != self.key:
            return False
        # Where the tensors change with every call, a new sighting would only add to the time.
        if self._sightings_left:
            self._sightings_left -= 1
            self._sighting = Sighting.of(arguments, others)
        return True

    def run(self, tensors: list[Any]) -> Any:
        """What the function would return. `tensors` are the given ones, and are used up."""
        tensors += self.held
        if deferral.live:
            for at in self.inputs:
                stand_ins.catch_up(tensors[at], writes=at in self.writes)
                deferral.settle(tensors[at], writes=at in self.writes)
        inputs = [tensors[at]._handle for at in self.inputs]
        if self.writes:
            self._prepare_writes(tensors, inputs)
        for rate in self.surroundings.rates:
            value = rate.optimizer.param_groups[rate.group]["lr"]
            if value is not rate.value:
                rate.tensor.fill_(value)
                rate.value = value
        self._drop_old_gradients(tensors)
        outputs = run_program(self.program, inputs)
        passes_run[0] += self.backward_passes
        if stand_ins.live:
            stand_ins.refresh(tensors[at] for at in self.writes)
        tensors += map(handles.wrap, outputs, self._keys)
        pools = tensors, self._made(tensors)
        self._connect(pools)
        for position, action, value in self.effects:
            if action is None:
                tensors[position]._grad = resolved(value, pools)
            else:
                action(tensors[position], value)
        for module, training in self.flags:
            module.training = training
        return resolved(self.result, pools)

    def _prepare_writes(self, tensors: list[Tensor], inputs: list[Any]) -> None:
        memories = [
            known.get(id(handle)) or learn(handle, tensors[at]._key)
            for handle, at in zip(inputs, self.inputs, strict=True)
        ]
        is_usual = len({each.owner for each in memories if not each.is_foreign}) == len(inputs)
        if not is_usual and self._overlaps(tensors, memories):
            raise refusal(
                "compile: static=True cannot write to a tensor that overlaps another that it uses",
                "Pass a clone(), or leave out static=True",
            )
        # Only memory from another library, or a stand-in for a view, can be read-only.
        for position in self.writes if stand_ins.live or not is_usual else ():
            tensor = tensors[position]
            is_plain = type(tensor._version_counter) is list
            if not (is_plain and tensor._key.backend.is_writable(tensor._handle)):
                check_write("compile", tensor.detach(), False)
        for position, count in self.writes.items():
            tensors[position]._version_counter[0] += count

    def _overlaps(self, tensors: list[Tensor], memories: list[Memory]) -> bool:
        """Whether an input is written and overlaps another, which no plan allows for."""
        spans = [
            # Where there are no addresses, views of one tensor at least share a version counter.
            span_of(tensors[at]._handle, memory) or (id(tensors[at]._version_counter), 0, 1)
            for memory, at in zip(memories, self.inputs, strict=True)
        ]
        return written_overlaps(zip(spans, self._are_written, strict=True))

    def _drop_old_gradients(self, tensors: list[Any]) -> None:
        """Free the last step's gradients before this one's are made."""
        for position in self._new_grads:
            tensors[position]._grad = None
        for position in self.spare:
            tensors[position] = None

    def _made(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """A tensor for each place."""
        for position, placeholder in self.escaped:
            placeholder.copy_(tensors[position])
        made = []
        for position, steps in self.places:
            source = tensors[position]
            handle = viewed(source._handle, source._key, steps) if steps else source._handle
            made.append(handles.wrap(handle, source._key, source._version_counter))
        return made

    def _connect(self, pools: Sequence[Any]) -> None:
        """Give the tensors that were made their part in the graph."""
        for trimmings in self.trimmings:
            trimmings.add(pools)
        if self.gradients is not None:
            self.gradients.attach(pools)
        for view in self.views:
            pools[MADE][view.place] = view.of(resolved(view.base, pools))


def _node(edge: Edge, pools: Sequence[Sequence[Any]]) -> graph.Node | None:
    if not isinstance(edge, tuple):
        return edge
    tensor, is_leaf = resolved(edge[0], pools), edge[1]
    if is_leaf and tensor._accumulator is None:  # the function itself makes it require grad
        tensor._accumulator = graph.AccumulateGrad(tensor)
    return tensor._accumulator if is_leaf else node_of(tensor)
