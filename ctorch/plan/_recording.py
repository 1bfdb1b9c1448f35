"""Repeating a captured call: running its program, and doing what the function did around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ctorch.frontend.autograd import graph
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.calling import fastpaths
from ctorch.frontend.calling.mutation import check_write
from ctorch.frontend.core import handles, stand_ins
from ctorch.frontend.core.modes import enable_grad
from ctorch.frontend.core.storage import byte_range
from ctorch.frontend.ops.random.generator import Generator
from ctorch.frontend.tensor import Tensor
from ctorch.plan._arguments import Arguments, containers_in, leaves_of
from ctorch.plan._eager import key_of, viewed
from ctorch.plan._effects import Effects
from ctorch.plan._gradients import Backward, CompiledBackward
from ctorch.plan._ir import Steps
from ctorch.plan._program import Program, run_program
from ctorch.plan._references import CONTAINER, GIVEN, MADE, Reference, resolved

# Where a gradient goes: a fixed node, or one of the run's tensors and whether that is a leaf.
Edge: TypeAlias = graph.Node | tuple[Reference, bool]


class Place(NamedTuple):
    """A view of one of a run's tensors: the given ones, then the held ones, then the outputs."""

    position: int
    steps: Steps


@dataclass
class Setting:
    """A number in one of the surroundings' dicts, and the tensor that the plan reads it from."""

    container: int
    name: str
    value: Any
    tensor: Tensor


class Trimmings(NamedTuple):
    """What a place's tensor has besides its values. `attributes` includes its `grad`."""

    place: int
    kind: type[Tensor]
    attributes: dict[str, Any]
    requires_grad: bool  # as a leaf

    def add(self, pools: Sequence[Sequence[Any]]) -> None:
        tensor = pools[MADE][self.place]
        tensor.__class__ = self.kind
        vars(tensor).update(resolved(self.attributes, pools))
        if self.requires_grad:
            tensor.requires_grad_()


class TrackedView(NamedTuple):
    """A place whose tensor is made by view ops that autograd sees."""

    place: int
    base: Reference
    steps: list[tuple[Any, tuple[Any, ...]]]

    def of(self, base: Tensor) -> Tensor:
        with enable_grad():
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


@dataclass(kw_only=True)
class Recording:
    """Positions count as those of a `Place`, except for the lists that name places."""

    program: Program
    given: int  # how many tensors the call brings
    held: list[Tensor]  # what the plan reads that the call does not bring
    # The held tensors that are a generator's key or counter, which `checkpoint` and others swap.
    random_state: list[tuple[int, Generator, int]]
    inputs: list[int]
    writes: dict[int, int]  # how often the function writes to each input that it does
    settings: list[Setting]
    strays: list[tuple[int, Tensor]]  # placeholders to fill
    places: list[Place]
    trimmings: list[Trimmings]
    gradients: Gradients | None
    views: list[TrackedView]
    effects: Effects
    result: Any
    objects: list[Any]
    first_argument: int  # where the containers among the arguments follow those in the surroundings
    obstacle: str | None  # why this can be run only once, if so

    def __post_init__(self) -> None:
        self._keys = list(map(key_of, self.program.plan.outputs))
        self._replaced_grads = [
            each.subject for each in self.effects.on_tensors if each.key == "_grad"
        ]
        on_tensors, on_containers = self.effects.on_tensors, self.effects.on_containers
        trees = [self.result, *(each.value for each in (*on_tensors, *on_containers))]
        trees += [each.attributes for each in self.trimmings]
        trees += [each.base for each in self.views]
        trees += self.gradients.edges if self.gradients else ()
        references = [each for each in leaves_of(trees) if type(each) is Reference]
        used = {*self.inputs, *(place.position for place in self.places)}
        used.update(each.subject for each in on_tensors)
        used.update(each.position for each in references if each.pool == GIVEN)
        self._unused = [at for at in range(self.given) if at not in used]
        containers = [each.position for each in references if each.pool == CONTAINER]
        containers += [each.subject for each in on_containers]
        self._needs_arguments = any(at >= self.first_argument for at in containers)

    def shares_memory(self, tensors: Sequence[Tensor], among: Sequence[int]) -> bool:
        """Whether one of these inputs is written and overlaps another, which no plan allows for."""
        pool = [*tensors, *self.held]
        spans = sorted((*_span(pool[at]), at in self.writes) for at in among if pool[at].numel())
        reach = written_reach = ("", 0)
        for start, end, is_written in spans:
            if start < (reach if is_written else written_reach):
                return True
            reach = max(reach, end)
            written_reach = max(written_reach, end) if is_written else written_reach
        return False

    def suspects(self, tensors: Sequence[Tensor], arguments: int) -> list[int]:
        """The inputs that could overlap in a later call. The first `arguments` are its arguments.

        Views of one tensor tell that they are. Those from `data` or NumPy do not.
        """
        pool = [*tensors, *self.held]
        cells = Counter(id(pool[at]._version_counter) for at in self.inputs)
        found = [
            at for at in self.inputs if at < arguments or cells[id(pool[at]._version_counter)] > 1
        ]
        return found if len(found) > 1 and not self.writes.keys().isdisjoint(found) else []

    def run(self, tensors: list[Any], containers: Sequence[Any], arguments: Arguments) -> Any:
        """What the function would return. `tensors` is used up."""
        if self._needs_arguments:
            containers = [*containers, *containers_in(arguments)]
        self._prepare(tensors, containers)
        outputs = run_program(self.program, [tensors[at]._handle for at in self.inputs])
        if stand_ins.live:
            stand_ins.refresh(tensors[at] for at in self.writes)
        tensors += map(handles.wrap, outputs, self._keys)
        pools = tensors, self._made(tensors), containers, self.objects
        self._connect(pools)
        for action, subject, key, value in self.effects.on_tensors:
            action(tensors[subject], key, resolved(value, pools))
        for action, subject, key, value in self.effects.on_containers:
            action(containers[subject], key, resolved(value, pools))
        return resolved(self.result, pools)

    def _prepare(self, tensors: list[Any], containers: Sequence[Any]) -> None:
        # So that the last step's gradients are freed before this one's are made.
        for position in self._replaced_grads:
            tensors[position]._grad = None
        for position in self._unused:
            tensors[position] = None
        tensors += self.held
        for position, generator, part in self.random_state:
            tensors[position] = generator._state()[part]
        for setting in self.settings:
            value = containers[setting.container][setting.name]
            if value is not setting.value:
                setting.tensor.fill_(value)
                setting.value = value
        for position, count in self.writes.items():
            tensor = tensors[position]
            cell = tensor._version_counter
            if type(cell) is not list or not tensor._key.backend.is_writable(tensor._handle):
                check_write("compile", tensor.detach(), False)
            cell[0] += count

    def _made(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """A tensor for each place."""
        for position, placeholder in self.strays:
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


def _span(tensor: Tensor) -> tuple[tuple[str, int], tuple[str, int]]:
    """Where a tensor's memory starts and ends, as a device and an address."""
    where, memory = str(tensor.device), byte_range(tensor)
    if memory is None:  # views of one tensor at least share their version counter
        start = id(tensor._version_counter)
        memory = range(start, start + tensor._key.backend.holds_values)
    return (where, memory.start), (where, memory.stop)
