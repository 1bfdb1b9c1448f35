"""Capturing one call of a function: its plan, and how that connects to the caller's tensors."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

from ctorch.dispatch.registry import Key
from ctorch.frontend import core
from ctorch.frontend.autograd import graph
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.modes import uncaptured
from ctorch.frontend.tensor import Tensor
from ctorch.plan import passes
from ctorch.plan._effects import Snapshot
from ctorch.plan._gradients import Backward, is_differentiable
from ctorch.plan._ir import Plan
from ctorch.plan._nests import containers_in, map_nest
from ctorch.plan._program import Program
from ctorch.plan._recording import Edge, Given, Made, Place, Recording, Setting
from ctorch.plan._surroundings import Surroundings
from ctorch.plan._tracer import Storage, Tracer


class _Unplannable(Exception):
    pass


class _CallTracer(Tracer):
    """Makes an input of each learning rate that only its optimizer reads."""

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__()
        self._surroundings = surroundings
        self.settings: dict[Hashable, Setting] = {}

    def setting(self, settings: MutableMapping[str, Any], name: str, key: Key) -> Tensor:
        if id(settings) not in self._surroundings.free_rates:
            return super().setting(settings, name, key)
        position = list(map(id, self._surroundings.containers)).index(id(settings))
        if (position, name, key) not in self.settings:
            with uncaptured():
                tensor = super().setting(settings, name, key)
            self.settings[position, name, key] = Setting(position, name, settings[name], tensor)
        return self.settings[position, name, key].tensor


class Capture:
    """Calls `function` on blanks, and leaves all as it was. `finish` gives what repeats the call.

    `tensors` are those among the arguments and in the surroundings, with their gradients.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        tensors: Sequence[Tensor],
        surroundings: Surroundings,
        compile: Callable[[Plan], Program],
    ) -> None:
        self._tensors, self._compile = tensors, compile
        self._tracer = tracer = _CallTracer(surroundings)
        self._given = {id(each): position for position, each in reversed([*enumerate(tensors)])}
        self._positions = {id(tensors[at]._handle): at for at in reversed(range(len(tensors)))}
        self._nodes = {node_of(each): position for position, each in enumerate(tensors)}
        self._made: dict[int, tuple[Made, Tensor]] = {}
        self._obstacle: str | None = None
        # The storage and the view steps of each tensor that the call returns, stores or saves.
        self._places: list[tuple[Storage, Any]] = []

        self._snapshot = Snapshot(surroundings, tensors, containers_in(arguments))
        self._start = graph.next_order()
        outer = [each for each in tensors if not each.is_leaf]
        watchers = [each.register_hook(self._note_outer_gradient) for each in outer]
        try:
            with tracer.recording():
                result = function(*arguments[0], **arguments[1])
        except BaseException:
            self.abandon()
            raise
        finally:
            for watcher in watchers:
                watcher.remove()
        self._effects = self._snapshot.take_effects().mapped(self._stored)
        self._result = map_nest(self._reference, result)

    def abandon(self) -> None:
        self._tracer.rewind_versions()
        self._snapshot.restore()

    def finish(self) -> tuple[Recording | None, str]:
        """The recording, or None and the reason why the call has to run eagerly."""
        try:
            recording = self._recording()
        except _Unplannable as error:
            self.abandon()
            return None, str(error)
        except BaseException:
            self.abandon()
            raise
        if recording.shares_memory(self._tensors):
            self.abandon()
            return None, "it writes to a tensor that shares memory with another of its inputs"
        return recording, ""

    def _recording(self) -> Recording:
        tracer = self._tracer
        made = [tensor for _, tensor in self._made.values()]
        differentiable = [
            at for at, each in enumerate(made) if is_differentiable(each, self._start)
        ]
        leaves = [at for at, each in enumerate(made) if each.requires_grad and each.is_leaf]
        backward = self._trace_backward([made[at] for at in differentiable])
        edges, saved = [], []
        if backward is not None:
            edges = list(map(self._edge, backward.targets))
            saved = [self._made_for(each).position for each in backward.reads]
            backward.targets, backward.reads = [], []
        made.clear()
        self._made.clear()
        counts = tracer.rewind_versions()

        # Blanks that are still held were stored out of sight, and the first run fills them.
        if tracer.blanks_in_use():
            gc.collect()
        strays = tracer.blanks_in_use()
        obstacle = self._effects.obstacle or self._obstacle
        if strays:
            obstacle = obstacle or "it stores a tensor where compile cannot follow"
        left = {storage for storage, _ in self._places if not storage.is_input}
        outputs = sorted({*left, *strays}, key=lambda storage: storage.number)
        plan = passes.tidy(tracer.plan([storage.value for storage in outputs]))

        needed = {*plan.users(), *plan.kept, *plan.updates}
        inputs = [each for each in tracer.inputs if each.first in needed]
        held = [each for each in tracer.input_tensors if id(each._handle) not in self._positions]
        first_output = len(self._tensors) + len(held)
        positions = self._positions | {
            id(each._handle): at for at, each in enumerate(held, len(self._tensors))
        }
        where = {storage: positions[id(storage.handle)] for storage in tracer.inputs}
        where |= {storage: at for at, storage in enumerate(outputs, first_output)}
        cells = dict(zip(tracer.inputs, tracer.input_tensors, strict=True))
        return Recording(
            program=self._compile(replace(plan, inputs=tuple(each.first for each in inputs))),
            held=held,
            inputs=[where[each] for each in inputs],
            writes={
                where[each]: counts.get(id(cells[each]._writes), 1)
                for each in inputs
                if each.first in plan.updates
            },
            settings=list(tracer.settings.values()),
            strays=[(where[each], core.wrap(each.handle, each.key)) for each in strays],
            places=[Place(where[storage], steps) for storage, steps in self._places],
            leaves=leaves,
            backward=backward,
            differentiable=differentiable,
            edges=edges,
            saved=saved,
            effects=self._effects,
            result=self._result,
            obstacle=obstacle,
        )

    def _trace_backward(self, outputs: list[Tensor]) -> Backward | None:
        if not outputs:
            return None
        snapshot = self._snapshot.again()
        try:
            backward = Backward(outputs, self._start, self._compile)
        except Exception as error:  # eager code meets it only if a backward pass does run
            raise _Unplannable(f"its backward pass cannot be captured ({error})") from None
        effects = snapshot.take_effects()
        if effects.obstacle or effects.on_containers or effects.on_tensors:
            raise _Unplannable("its backward pass changes Python state")
        return backward

    def _note_outer_gradient(self, grad: Tensor) -> None:
        self._obstacle = "its backward pass leads into a graph that was made outside it"

    def _reference(self, value: Any) -> Any:
        """What stands for `value` among the things that the call returns or stores."""
        if not isinstance(value, Tensor):
            return value
        if id(value) in self._given:
            return Given(self._given[id(value)])
        return self._made_for(value)

    def _stored(self, value: Any) -> Any:
        """`_reference` for what the call stores. State that was made for real cannot be reused."""
        if isinstance(value, Tensor):
            storage = self._tracer.alias_of(value).storage
            if storage.is_input and id(storage.handle) not in self._positions:
                self._obstacle = "it sets up state on first use"
        return self._reference(value)

    def _made_for(self, tensor: Tensor) -> Made:
        if id(tensor) not in self._made:
            self._made[id(tensor)] = Made(len(self._places)), tensor
            self._places.append(self._tracer.alias_of(tensor)[1:])
        return self._made[id(tensor)][0]

    def _edge(self, node: graph.Node) -> Edge:
        if isinstance(node, graph.AccumulateGrad):
            position = self._given.get(id(node.tensor()))
            return node if position is None else (position, True)
        return (self._nodes[node], False) if node in self._nodes else node
