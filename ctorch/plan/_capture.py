"""Capturing one call of a function: its plan, and how that connects to the caller's tensors."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd import graph
from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import changed_mode, is_grad_enabled, uncaptured
from ctorch.frontend.ops.random.generator import Generator, default_generators
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.overriding import active_modes, overriding
from ctorch.plan import passes
from ctorch.plan._arguments import Arguments, containers_in, is_plain, map_leaves
from ctorch.plan._effects import Effects, Snapshot
from ctorch.plan._gradients import Backward, is_differentiable
from ctorch.plan._ir import Plan, Steps
from ctorch.plan._program import Program
from ctorch.plan._recording import (
    Edge,
    Gradients,
    Place,
    Recording,
    Setting,
    TrackedView,
    Trimmings,
)
from ctorch.plan._references import GIVEN, MADE, Reference
from ctorch.plan._surroundings import Surroundings
from ctorch.plan._tracer import Storage, Tracer


class Unplannable(Exception):
    """The call has to run eagerly. The message says why."""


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
    """`tensors` are those among the arguments and in the surroundings, with their gradients."""

    def __init__(
        self,
        arguments: Arguments,
        tensors: Sequence[Tensor],
        surroundings: Surroundings,
        compile: Callable[[Plan], Program],
    ) -> None:
        if active_modes() or overriding(tensors):
            raise Unplannable("a mode or a subclass of Tensor overrides its functions")
        self._arguments, self._tensors, self._compile = arguments, tensors, compile
        self._tracer = _CallTracer(surroundings)
        self._snapshot = Snapshot(surroundings, tensors, containers_in(arguments))
        self._first_argument = len(surroundings.containers)
        self._start = graph.next_order()
        backwards = list(enumerate(tensors))[::-1]  # so that the first position counts
        self._given = {id(each): position for position, each in backwards}
        self._positions = {id(each._handle): position for position, each in backwards}
        self._nodes = {node_of(each): position for position, each in enumerate(tensors)}
        # Those that need gradients, by their id and by that of their history.
        self._tracked = {
            id(name): each
            for each in tensors
            if each.requires_grad
            for name in (each, each._history)
        }
        # Each tensor that the call returns, stores or saves, and its storage and view steps.
        self._made: list[Tensor] = []
        self._made_places: dict[int, int] = {}
        self._places: list[tuple[Storage, Steps]] = []
        self._obstacle: str | None = None

    def record(self, function: Callable[..., Any]) -> Recording:
        """Call `function` on placeholders, and undo its effects. The recording repeats them."""
        try:
            with changed_mode(interceptor=None):
                result = map_leaves(self._reference, self._trace(function), self._snapshot.knows)
                effects = self._snapshot.take_effects().mapped(self._stored, self._snapshot.knows)
                recording = self._recording(result, effects)
            if recording.shares_memory(self._tensors, recording.inputs):
                raise Unplannable("it writes to a tensor that shares memory with another input")
        except BaseException:
            self._tracer.rewind_versions()
            self._snapshot.restore()
            raise
        return recording

    def _trace(self, function: Callable[..., Any]) -> Any:
        def note_outer_gradient(grad: Tensor) -> None:
            self._obstacle = "its backward pass leads into a graph that was made outside it"

        outer = [each for each in self._tensors if not each.is_leaf]
        watchers = [each.register_hook(note_outer_gradient) for each in outer]
        was_grad_enabled = is_grad_enabled()
        try:
            with self._tracer.recording():
                result = function(*self._arguments[0], **self._arguments[1])
        finally:
            for watcher in watchers:
                watcher.remove()
        if self._tracer.sets_up_state:
            self._obstacle = "it sets up state on first use (make optimizers and scalers outside)"
        if is_grad_enabled() != was_grad_enabled:
            self._obstacle = "it leaves gradients switched (use set_grad_enabled in a with block)"
        return result

    def _recording(self, result: Any, effects: Effects) -> Recording:
        tracer = self._tracer
        views = self._tracked_views()
        trimmings = self._trimmings()
        gradients = self._gradients(skipped={view.place for view in views})
        self._made.clear()
        counts = tracer.rewind_versions()

        strays = self._strays()
        left = {storage for storage, _ in self._places if not storage.is_input}
        outputs = sorted({*left, *strays}, key=lambda storage: storage.number)
        plan = passes.tidy(tracer.plan([storage.value for storage in outputs]))
        needed = {*plan.users(), *plan.kept, *plan.updates}
        inputs = [each for each in tracer.inputs if each.first in needed]
        held, where = self._arrangement(outputs)
        return Recording(
            program=self._compile(replace(plan, inputs=tuple(each.first for each in inputs))),
            given=len(self._tensors),
            held=held,
            random_state=_random_state(held, len(self._tensors)),
            inputs=[where[each] for each in inputs],
            writes={
                where[storage]: counts.get(id(tensor._version_counter), 1)
                for storage, tensor in zip(tracer.inputs, tracer.input_tensors, strict=True)
                if storage.first in plan.updates
            },
            settings=list(tracer.settings.values()),
            strays=[(where[each], handles.wrap(each.handle, each.key)) for each in strays],
            places=[Place(where[storage], steps) for storage, steps in self._places],
            trimmings=trimmings,
            views=views,
            gradients=gradients,
            effects=effects,
            result=result,
            objects=self._snapshot.objects,
            first_argument=self._first_argument,
            obstacle=effects.obstacle or self._obstacle,
        )

    def _strays(self) -> list[Storage]:
        """Placeholders that are still held were stored unseen, and the first run fills them."""
        if self._tracer.placeholders_in_use():
            gc.collect()
        if strays := self._tracer.placeholders_in_use():
            self._obstacle = self._obstacle or "it stores a tensor where compile cannot follow"
        return strays

    def _arrangement(self, outputs: Sequence[Storage]) -> tuple[list[Tensor], dict[Storage, int]]:
        """The inputs that the call does not bring, and where a run has each input and output."""
        tracer, given = self._tracer, len(self._tensors)
        held = [each for each in tracer.input_tensors if id(each._handle) not in self._positions]
        positions = self._positions | {id(each._handle): at for at, each in enumerate(held, given)}
        where = {storage: positions[id(storage.handle)] for storage in tracer.inputs}
        return held, where | {each: at for at, each in enumerate(outputs, given + len(held))}

    def _trimmings(self) -> list[Trimmings]:
        found = []
        for place, tensor in enumerate(self._made):  # a grad adds a place, which gets its turn
            if tensor._accumulator and tensor._accumulator.hooks:
                raise Unplannable("it gives a gradient hook to a new tensor that outlives the call")
            own = {name: each for name, each in vars(tensor).items() if name != "_accumulator"}
            is_tracked = tensor.requires_grad and tensor.is_leaf
            if own or is_tracked or type(tensor) is not Tensor:
                attributes = map_leaves(self._reference, own, self._snapshot.knows)
                found.append(Trimmings(place, type(tensor), attributes, is_tracked))
        return found

    def _tracked_views(self) -> list[TrackedView]:
        """A write to a view changes the history of its base, so autograd must know the two."""
        found = {}
        for place, tensor in enumerate(self._made):
            view = tensor._history
            steps: list[Any] = []
            if type(view) is View and tensor.requires_grad:
                while view.parent is not None and id(view.parent) not in self._tracked:
                    view, steps = view.parent, [(view.op, view.attributes), *steps]
                base = view.base if view.parent is None else self._tracked[id(view.parent)]
                found[place] = base, [(view.op, view.attributes), *steps]
        sharers = Counter([*self._made_places, *(id(base) for base, _ in found.values())])
        return [
            TrackedView(place, self._reference(base), steps)
            for place, (base, steps) in found.items()
            if id(base) in self._tracked
            or (sharers[id(base)] > 1 and not self._tracer.alias_of(base).storage.is_input)
        ]

    def _gradients(self, skipped: set[int]) -> Gradients | None:
        outputs = {
            place: each
            for place, each in enumerate(self._made)
            if place not in skipped and is_differentiable(each, self._start)
        }
        if not outputs:
            return None
        snapshot = self._snapshot.again()
        try:
            backward = Backward(list(outputs.values()), self._start, self._compile)
        except Exception as error:  # eager code meets it only if a backward pass does run
            raise Unplannable(f"its backward pass cannot be captured ({error})") from None
        effects = snapshot.take_effects()
        if effects.obstacle or effects.on_containers or effects.on_tensors:
            raise Unplannable("its backward pass changes Python state")
        edges = list(map(self._edge, backward.targets))
        saved = [self._made_for(each).position for each in backward.reads]
        backward.targets, backward.reads = [], []
        return Gradients(backward, edges, saved, list(outputs))

    def _edge(self, node: graph.Node) -> Edge:
        if not isinstance(node, graph.AccumulateGrad):
            return (Reference(GIVEN, self._nodes[node]), False) if node in self._nodes else node
        leaf = node.tensor()
        is_known = id(leaf) in self._given or id(leaf) in self._made_places
        return (self._reference(leaf), True) if is_known else node

    def _reference(self, value: Any) -> Any:
        """What stands for `value` among the things that the call returns or stores."""
        if self._snapshot.knows(value):
            return self._snapshot.reference(value)
        if isinstance(value, Tensor):
            position = self._given.get(id(value))
            return self._made_for(value) if position is None else Reference(GIVEN, position)
        if not is_plain(value):
            self._obstacle = f"it returns a new {type(value).__name__} (return its tensors)"
        return value

    def _stored(self, value: Any) -> Any:
        """`_reference` for what the call stores. State that was made for real cannot be reused."""
        if isinstance(value, Tensor):
            storage = self._tracer.alias_of(value).storage
            if storage.is_input and id(storage.handle) not in self._positions:
                self._obstacle = "it sets up state on first use"
        return self._reference(value)

    def _made_for(self, tensor: Tensor) -> Reference:
        if id(tensor) not in self._made_places:
            self._made_places[id(tensor)] = len(self._made)
            self._made.append(tensor)
            self._places.append(self._tracer.alias_of(tensor)[1:])
        return Reference(MADE, self._made_places[id(tensor)])


def _random_state(held: Sequence[Tensor], first: int) -> list[tuple[int, Generator, int]]:
    positions = {id(each._handle): position for position, each in enumerate(held, first)}
    return [
        (positions[id(tensor._handle)], generator, part)
        for generator in default_generators().values()
        for part, tensor in enumerate(generator._tensors or ())
        if id(tensor._handle) in positions
    ]
