"""Repeating a captured call: running its program, and doing what the function did around it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ctorch.frontend import core
from ctorch.frontend.autograd import graph
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.mutation import check_write
from ctorch.frontend.tensor import Tensor
from ctorch.plan._eager import key_of, viewed
from ctorch.plan._effects import Effects
from ctorch.plan._gradients import Backward, CompiledBackward
from ctorch.plan._ir import Steps
from ctorch.plan._nests import leaves_of, map_nest
from ctorch.plan._program import Program, run_program

# Where a gradient goes: a fixed node, or one of the call's tensors and whether that is a leaf.
Edge: TypeAlias = graph.Node | tuple[int, bool]


@dataclass(frozen=True, slots=True)
class Given:
    """Stands for the very tensor that the call has at this position."""

    position: int


@dataclass(frozen=True, slots=True)
class Made:
    """Stands for a new tensor, on the memory of the place with this number."""

    position: int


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


@dataclass(kw_only=True)
class Recording:
    """Positions count as those of a `Place`, except for the lists that name places."""

    program: Program
    held: list[Tensor]  # what the plan reads that the call does not bring
    inputs: list[int]
    writes: dict[int, int]  # how often the function writes to each input that it does
    settings: list[Setting]
    strays: list[tuple[int, Tensor]]  # blanks to fill
    places: list[Place]
    leaves: list[int]  # places whose tensors require grad and have no history
    backward: Backward | None
    differentiable: list[int]  # places
    edges: list[Edge]
    saved: list[int]  # places
    effects: Effects
    result: Any
    obstacle: str | None  # why this can be run only once, if so

    def __post_init__(self) -> None:
        self._keys = list(map(key_of, self.program.plan.outputs))
        self._replaced_grads = [
            each.subject for each in self.effects.on_tensors if each.key == "_grad"
        ]
        stored = [each.value for each in (*self.effects.on_tensors, *self.effects.on_containers)]
        self._used = {*self.inputs, *(place.position for place in self.places)}
        self._used.update(each.subject for each in self.effects.on_tensors)
        self._used.update(edge[0] for edge in self.edges if isinstance(edge, tuple))
        leaves = leaves_of([self.result, stored])
        self._used.update(each.position for each in leaves if type(each) is Given)

    def shares_memory(self, tensors: Sequence[Tensor]) -> bool:
        """Whether an input that is written overlaps another, which a plan does not allow for."""
        pool = [*tensors, *self.held]
        spans = sorted(
            (*_span(pool[at]), at in self.writes) for at in self.inputs if pool[at].numel()
        )
        reach = written_reach = ("", 0)
        for start, end, is_written in spans:
            if start < (reach if is_written else written_reach):
                return True
            reach = max(reach, end)
            written_reach = max(written_reach, end) if is_written else written_reach
        return False

    def may_share_memory(self, tensors: Sequence[Tensor]) -> bool:
        """Whether inputs of a later call could overlap, since they are views of the same memory."""
        pool = [*tensors, *self.held]
        cells = [id(pool[at]._writes) for at in self.inputs]
        return any(cells.count(id(pool[at]._writes)) > 1 for at in self.writes)

    def run(self, tensors: list[Any], containers: Sequence[Any]) -> Any:
        """What the function would return. `tensors` is used up."""
        for position in self._replaced_grads:
            tensors[position]._grad = None
        # So that the last step's gradients are freed before this one's are made.
        tensors[:] = [each if at in self._used else None for at, each in enumerate(tensors)]
        tensors += self.held
        for setting in self.settings:
            value = containers[setting.container][setting.name]
            if value is not setting.value:
                setting.tensor.fill_(value)
                setting.value = value
        for position, count in self.writes.items():
            tensor = tensors[position]
            if type(tensor._writes) is not list or not tensor._key.backend.is_writable(
                tensor._handle
            ):
                check_write("compile", tensor.detach(), False)
            tensor._writes[0] += count

        outputs = run_program(self.program, [tensors[at]._handle for at in self.inputs])
        tensors += map(core.wrap, outputs, self._keys)
        for position, blank in self.strays:
            blank.copy_(tensors[position])
        made = []
        for position, steps in self.places:
            source = tensors[position]
            handle = viewed(source._handle, source._key, steps) if steps else source._handle
            made.append(core.wrap(handle, source._key, source._writes))
        for place in self.leaves:
            made[place].requires_grad_()

        def resolved(value: Any) -> Any:
            kind = type(value)
            if kind is Made:
                return made[value.position]
            return tensors[value.position] if kind is Given else value

        def filled(nest: Any) -> Any:
            return made[nest.position] if type(nest) is Made else map_nest(resolved, nest)

        if self.backward is not None:
            edges = [_node(edge, tensors) for edge in self.edges]
            saved, results = (
                [made[at] for at in each] for each in (self.saved, self.differentiable)
            )
            CompiledBackward(self.backward, edges, saved, results)
        for subjects, effects in (
            (tensors, self.effects.on_tensors),
            (containers, self.effects.on_containers),
        ):
            for action, subject, key, value in effects:
                action(subjects[subject], key, filled(value))
        return filled(self.result)


def _node(edge: Edge, tensors: Sequence[Tensor]) -> graph.Node | None:
    if not isinstance(edge, tuple):
        return edge
    tensor, is_leaf = tensors[edge[0]], edge[1]
    if is_leaf and tensor._accumulator is None:  # the function itself makes it require grad
        tensor._accumulator = graph.AccumulateGrad(tensor)
    return tensor._accumulator if is_leaf else node_of(tensor)


def _span(tensor: Tensor) -> tuple[tuple[str, int], tuple[str, int]]:
    """Where a tensor's memory starts and ends, as a device and an address."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    where, start = str(tensor.device), tensor.data_ptr()
    size = (last + 1) * tensor.dtype.itemsize * tensor._key.backend.holds_values
    return (where, start), (where, start + size)
