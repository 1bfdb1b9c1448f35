"""Capturing one call of a function: its plan, and how that connects to the caller's tensors."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from traceback import clear_frames
from typing import Any, NamedTuple

from ctorch.frontend.autograd import graph
from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.autograd.tracking import requires_grad_
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import changed_mode, is_grad_enabled
from ctorch.frontend.ops.random.generator import Generator, default_generators
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.overriding import active_modes, overriding
from ctorch.plan import passes
from ctorch.plan._arguments import leaves_of, map_leaves
from ctorch.plan._capture import compute_escaped
from ctorch.plan._compiler import Compiler
from ctorch.plan._eager import viewed
from ctorch.plan._errors import CaptureError, refusal
from ctorch.plan._ir import Plan
from ctorch.plan._memory import learn
from ctorch.plan._snapshots import TensorState
from ctorch.plan._tracer import TracedStorage
from ctorch.plan._translator import Alias, needed_inputs
from ctorch.plan.static._gradients import Backward, is_differentiable
from ctorch.plan.static._keys import is_plain, tensors_key
from ctorch.plan.static._recording import (
    Edge,
    Effect,
    Gradients,
    Place,
    Recording,
    TrackedView,
    Trimmings,
)
from ctorch.plan.static._references import MADE, Reference
from ctorch.plan.static._watching import (
    WITHOUT_STATIC,
    Surroundings,
    Watched,
    WatchingTracer,
    options_of,
)

_STORES = (
    "it stores a tensor outside itself, which a replay would not do",
    "Return the tensor, write it into one that exists with copy_, or leave out static=True",
)
_WRITES_AN_ARRAY = (
    "it makes a tensor on NumPy's memory and writes to it",
    "Copy the array with ctorch.tensor(), make the tensor outside, or leave out static=True",
)
_SETS_UP = (
    "it sets up state, as a new optimizer or scaler does, in every call",
    "Make those outside, or leave out static=True",
)


class ArgumentUsedOutside(Exception):
    """The function also reaches an argument by another way, so that a stand-in will not do."""


class _Ending(NamedTuple):
    """A watched tensor as the call left it."""

    watched: Watched
    alias: Alias
    kind: type[Tensor]
    requires_grad: bool
    grad: Reference | None
    has_new_grad: bool


def _refusal(cause: str, advice: str = WITHOUT_STATIC) -> CaptureError:
    return refusal(f"compile: static=True cannot replay this function, because {cause}", advice)


class Capture:
    """One call on placeholders. `tensors` are those among the arguments, and `objects` the rest.

    With `stands_in`, the function gets aliases of its arguments. That tells their uses from those
    of the same tensors in its closure, which a later call with other arguments leaves as they are.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        objects: Sequence[Any],
        compile: Compiler,
        *,
        stands_in: bool,
    ) -> None:
        if active_modes() or overriding(tensors):
            raise _refusal("a mode or a subclass of Tensor overrides its functions")
        self._originals, self._objects, self._compile = tensors, objects, compile
        self._stands_in = stands_in
        self._arguments = _stand_ins(tensors) if stands_in else list(tensors)
        self._tracer = WatchingTracer()
        self._start = graph.next_order()
        # Each tensor that the call makes and then returns or saves, and where its memory is.
        self._made: list[Tensor] = []
        self._made_places: dict[int, int] = {}
        self._places: list[Alias] = []
        self._referenced: dict[Watched, Tensor | None] = {}  # held until the undoing
        self._flags_after: list[tuple[Any, bool]] = []

    def record(
        self, function: Callable[..., Any], arguments: Any, known: Iterable[Tensor]
    ) -> Recording:
        """Call `function`, and undo its effects on tensors and flags. The recording repeats them.

        `known` are tensors that earlier captures have found, to be noted before anything changes.
        """
        tracer = self._tracer
        for tensor in self._arguments:
            tracer.watch(tensor, is_used=True)
        for tensor in known:
            tracer.watch(tensor, is_used=False)
        self._holders = self._count_holders()
        with changed_mode(interceptor=None):
            try:
                result = map_leaves(self._reference, self._trace(function, arguments))
                self._check_surroundings()
                endings = self._endings()
                views = self._tracked_views()
                trimmings = self._trimmings()
                gradients = self._gradients(skipped={view.place for view in views})
            except BaseException as error:
                clear_frames(error.__traceback__)  # what only they hold needs no computing
                self._undo()
                compute_escaped(tracer)
                raise
            writes = self._undo()
            return self._recording(result, endings, views, trimmings, gradients, writes)

    def lookalikes(self) -> list[Tensor]:
        """The outside tensors that the call may have swapped, in the order of use."""
        skipped = {id(each) for each in (*self._arguments, *self._originals)}
        return self._tracer.lookalikes(skipped)

    def abandon(self) -> None:
        """Give values to the tensors that the function has stored, since no run will."""
        compute_escaped(self._tracer)

    def _trace(self, function: Callable[..., Any], arguments: Any) -> Any:
        remaining = iter(self._arguments)
        given = map_leaves(lambda x: next(remaining) if isinstance(x, Tensor) else x, arguments)
        leaves, was_grad_enabled = leaves_of(given), is_grad_enabled()
        with changed_mode(grad=was_grad_enabled), self._tracer.recording():
            result = function(*given[0], **given[1])
            if is_grad_enabled() != was_grad_enabled:
                raise _refusal("it leaves gradients switched", "Switch them in a with block")
        if list(map(id, leaves_of(given))) != list(map(id, leaves)):
            raise _refusal(
                "it changes a container among its arguments",
                "Return the new contents, write to its tensors in place, or leave out static=True",
            )
        return result

    def _check_surroundings(self) -> None:
        tracer = self._tracer
        if tracer.has_changed_arrays():
            raise _refusal("it changes a NumPy array that an op has read", "Use a new array")
        for reference, options in tracer.options:
            if (optimizer := reference()) and options_of(optimizer) != options:
                raise _refusal("it changes an optimizer's options", "Step the scheduler outside")
        if overriding([tensor for each, tensor in self._alive() if each.is_used]):
            raise _refusal("a subclass of Tensor overrides its functions")
        for original in self._originals if self._stands_in else ():
            watched = tracer.watched.get(id(original))
            if watched is not None and watched.is_used and watched.tensor() is original:
                raise ArgumentUsedOutside

    def _alive(self) -> list[tuple[Watched, Tensor]]:
        pairs = [(each, each.tensor()) for each in self._tracer.watched.values()]
        return [(each, tensor) for each, tensor in pairs if tensor is not None]

    def _endings(self) -> list[_Ending]:
        endings = []
        for watched, tensor in self._alive():
            before, after = watched.state, TensorState.of(tensor)
            if after.handle is not before.handle:
                raise _refusal("it gives a tensor other memory", "Write to it with copy_")
            histories = before.history, after.history
            if after.history is not before.history:
                if not all(isinstance(each, graph.AccumulateGrad | None) for each in histories):
                    raise _refusal("it writes to an outside tensor that is part of a graph")
                watched.is_used = True
            has_new_grad = after.grad is not before.grad
            if watched.is_used or has_new_grad:
                alias = self._tracer.alias_of(tensor)
                is_leaf = type(after.history) is graph.AccumulateGrad
                grad = None if after.grad is None else self._reference(after.grad)
                endings.append(_Ending(watched, alias, type(tensor), is_leaf, grad, has_new_grad))
        return endings

    def _undo(self) -> dict[int, int]:
        """Put tensors and flags back. Returns the number of writes, by version counter's id."""
        self._made.clear()
        self._referenced = dict.fromkeys(self._referenced)
        for watched, tensor in self._alive():
            watched.state.restore(tensor)
        for reference, before in self._tracer.flags:
            if (module := reference()) is not None and module.training != before:
                self._flags_after.append((module, module.training))
                module.training = before
        return self._tracer.rewind_versions()

    def _recording(
        self,
        result: Any,
        endings: list[_Ending],
        views: list[TrackedView],
        trimmings: list[Trimmings],
        gradients: Gradients | None,
        writes: dict[int, int],
    ) -> Recording:
        tracer = self._tracer
        escaped = tracer.escaped()
        stores = bool(escaped) or self._stores_an_argument()
        getters, given = self._outside_tensors()
        key = tensors_key([*self._originals, *given[len(self._originals) :]])
        tensors_key(given)  # which appends the gradients
        effects = self._effects(endings, given, trimmings)

        left = {alias.storage for alias in self._places} - set(tracer.inputs)
        outputs = sorted({*left, *escaped}, key=lambda storage: storage.number)  # type: ignore[attr-defined]
        plan = passes.tidy(tracer.plan([storage.value for storage in outputs]))
        inputs = [tracer.inputs[at] for at in needed_inputs(plan)]
        positions = {id(each._handle): at for at, each in reversed(list(enumerate(given)))}
        held = [each for each in tracer.input_tensors if id(each._handle) not in positions]
        positions |= {id(each._handle): at for at, each in enumerate(held, len(given))}
        where: dict[Any, int] = {each: positions[id(each.handle)] for each in tracer.inputs}
        where |= {each: at for at, each in enumerate(outputs, len(given) + len(held))}
        flags = [(module, flag) for each, flag in tracer.flags if (module := each()) is not None]
        optimizers = [optimizer for each, _ in tracer.options if (optimizer := each())]
        needed = {where[each] for each in inputs} | {where[each] for each, _ in self._places}
        needed.update(each.position for each in effects)
        needed.update(each.reference.position for each in self._referenced)
        has_gradients = bool(gradients) or any(each.has_new_grad for each in endings)
        return Recording(
            program=self._compile(
                replace(plan, inputs=tuple(each.first for each in inputs)),
                has_gradients=has_gradients,
            ),
            surroundings=Surroundings(getters, flags, optimizers, list(tracer.rates.values())),
            key=key,
            held=held,
            inputs=[where[each] for each in inputs],
            writes={
                where[storage]: writes.get(id(tensor._version_counter), 1)
                for storage, tensor in zip(tracer.inputs, tracer.input_tensors, strict=True)
                if storage.first in plan.updates
            },
            spare=[at for at in range(len(given)) if at not in needed],
            escaped=[(where[each], _tensor_on(each)) for each in escaped],
            places=[Place(where[storage], steps) for storage, steps in self._places],
            trimmings=trimmings,
            views=views,
            gradients=gradients,
            effects=effects,
            flags=self._flags_after,
            result=result,
            objects=self._objects,
            obstacle=_STORES if stores else self._lasting_state(held, plan),
        )

    def _count_holders(self) -> list[int]:
        """How many references there are to each stand-in, its handle and views of it."""
        tracer, counts = self._tracer, []
        for tensor in self._arguments if self._stands_in else ():
            views = tracer.storage_of(tensor).views
            own = sum(each.state.handle is tensor._handle for each in tracer.all_watched)
            counts.append(sys.getrefcount(tensor) + sys.getrefcount(tensor._handle) + views - own)
        return counts

    def _stores_an_argument(self) -> bool:
        if self._count_holders() == self._holders:
            return False
        gc.collect()
        self._tracer.escaped()  # which forgets the views that are gone
        return self._count_holders() != self._holders

    def _lasting_state(self, held: list[Tensor], plan: Plan) -> tuple[str, str] | None:
        """The obstacle, if the call makes real tensors whose contents would carry over."""
        tracer = self._tracer
        written = {id(each.handle) for each in tracer.inputs if each.first in plan.updates}
        if any(id(each._handle) in written and _is_foreign(each) for each in held):
            return _WRITES_AN_ARRAY
        return _SETS_UP if tracer.sets_up_state else None

    def _outside_tensors(self) -> tuple[list[Callable[[], Any]], list[Tensor]]:
        """How later calls find the lasting tensors, and those after the arguments as a list."""
        used = [(each, tensor) for each, tensor in self._alive() if each.is_used]
        skipped = {id(tensor._grad) for _, tensor in used}  # these are found through their leaves
        if self._stands_in:
            skipped.update(map(id, self._arguments))
        # `checkpoint` and others swap a default generator's tensors.
        random_state: dict[int, Callable[[], Any]] = {
            id(tensor): partial(_part_of_state, generator, part)
            for generator in default_generators().values()
            for part, tensor in enumerate(generator._tensors or ())
        }
        lasting = [(each, tensor) for each, tensor in used if id(tensor) not in skipped]
        getters = [random_state.get(id(tensor), each.tensor) for each, tensor in lasting]
        return getters, [*self._arguments, *(tensor for _, tensor in lasting)]

    def _effects(
        self, endings: list[_Ending], given: list[Tensor], trimmings: list[Trimmings]
    ) -> list[Effect]:
        """What a run does to the given tensors. A passing alias becomes one that a run makes."""
        positions = {id(each): at for at, each in reversed(list(enumerate(given)))}
        by_watched = {each.watched: each for each in endings}
        effects = []
        for watched in {**by_watched, **self._referenced}:
            tensor, ending = watched.tensor(), by_watched.get(watched)
            if id(tensor) in positions:
                watched.reference.position = position = positions[id(tensor)]
                was_leaf = type(watched.state.history) is graph.AccumulateGrad
                if ending and ending.requires_grad != was_leaf:
                    effects.append(Effect(position, requires_grad_, ending.requires_grad))
                if ending and ending.has_new_grad:
                    effects.append(Effect(position, None, ending.grad))
            elif watched in self._referenced:
                watched.reference.pool, watched.reference.position = MADE, len(self._places)
                self._places.append(self._tracer.alias_of_handle(watched.state.handle))
                if ending:
                    attributes = {"_grad": ending.grad} if ending.grad else {}
                    place = watched.reference.position
                    trimmings.append(
                        Trimmings(place, ending.kind, attributes, ending.requires_grad)
                    )
        return effects

    def _trimmings(self) -> list[Trimmings]:
        found = []
        for place, tensor in enumerate(self._made):  # a grad adds a place, which gets its turn
            if tensor._accumulator and tensor._accumulator.hooks:
                raise _refusal("it gives a gradient hook to a new tensor that outlives the call")
            own = {name: each for name, each in vars(tensor).items() if name != "_accumulator"}
            own |= {} if tensor._grad is None else {"_grad": tensor._grad}
            is_tracked = tensor.requires_grad and tensor.is_leaf
            if own or is_tracked or type(tensor) is not Tensor:
                attributes = map_leaves(self._reference, own)
                found.append(Trimmings(place, type(tensor), attributes, is_tracked))
        return found

    def _tracked_views(self) -> list[TrackedView]:
        """A write to a view changes the history of its base, so autograd must know the two."""
        # The outside tensors that need gradients, by their id and by that of their history.
        tracked = {
            id(name): tensor
            for _, tensor in self._alive()
            if tensor.requires_grad
            for name in (tensor, tensor._history)
        }
        found = {}
        for place, tensor in enumerate(self._made):
            view = tensor._history
            steps: list[Any] = []
            if type(view) is View and tensor.requires_grad:
                while view.parent is not None and id(view.parent) not in tracked:
                    view, steps = view.parent, [(view.op, view.attributes), *steps]
                base = view.base if view.parent is None else tracked[id(view.parent)]
                steps = [(view.op, view.attributes), *steps]
                if not any(op.retype for op, _ in steps):  # in a plan, those steps copy
                    found[place] = base, steps
        sharers = Counter([*self._made_places, *(id(base) for base, _ in found.values())])
        return [
            TrackedView(place, self._reference(base), steps)
            for place, (base, steps) in found.items()
            if id(base) in tracked
            or (sharers[id(base)] > 1 and not self._tracer.storage_of(base).is_input)
        ]

    def _gradients(self, skipped: set[int]) -> Gradients | None:
        outputs = {
            place: each
            for place, each in enumerate(self._made)
            if place not in skipped and is_differentiable(each, self._start)
        }
        if not outputs:
            return None
        try:
            backward = Backward(list(outputs.values()), self._start, self._compile)
        except Exception as error:
            raise _refusal(f"its backward pass cannot be captured ({error})") from None
        owners = {node_of(tensor): tensor for _, tensor in reversed(self._alive())}
        edges = [self._edge(node, owners) for node in backward.targets]
        saved = [self._made_for(each).position for each in backward.reads]
        backward.targets, backward.reads = [], []
        return Gradients(backward, edges, saved, list(outputs))

    def _edge(self, node: graph.Node, owners: dict[graph.Node | None, Tensor]) -> Edge:
        if not isinstance(node, graph.AccumulateGrad):
            return (self._reference(owners[node]), False) if node in owners else node
        leaf = node.tensor()
        is_known = node in owners or id(leaf) in self._made_places
        return (self._reference(leaf), True) if is_known else node

    def _reference(self, value: Any) -> Any:
        """What stands for `value` among the things that the call returns or gives to a tensor."""
        if isinstance(value, Tensor):
            watched = self._tracer.watch(value, is_used=True)
            if watched is None:
                return self._made_for(value)
            self._tracer.alias_of(value)
            self._referenced[watched] = value
            return watched.reference
        if not (is_plain(value) or any(value is each for each in self._objects)):
            raise _refusal(
                f"it returns a {type(value).__name__}",
                "Return tensors and plain values in tuples, lists, dicts and dataclasses",
            )
        return value

    def _made_for(self, tensor: Tensor) -> Reference:
        if id(tensor) not in self._made_places:
            self._made_places[id(tensor)] = len(self._made)
            self._made.append(tensor)
            self._places.append(self._tracer.alias_of(tensor))
        return Reference(MADE, self._made_places[id(tensor)])


def _stand_ins(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors like these in every way, with handles of their own on the same memory."""
    new_handles = {
        id(each._handle): viewed(
            each._handle, each._key, (("permute", (tuple(range(each.ndim)),)),)
        )
        for each in tensors
    }
    made = {}
    for tensor in tensors:
        twin = handles.wrap(new_handles[id(tensor._handle)], tensor._key, tensor._version_counter)
        twin.__class__ = type(tensor)
        vars(twin).update(vars(tensor))
        twin._grad, twin._accumulator = tensor._grad, None
        twin._history = node_of(tensor)
        if tensor._accumulator is not None:
            twin._accumulator = graph.AccumulateGrad(twin)
            twin._accumulator.hooks = tensor._accumulator.hooks
            twin._history = twin._history and twin._accumulator
        made[id(tensor)] = twin
    return [made[id(each)] for each in tensors]


def _is_foreign(tensor: Tensor) -> bool:
    return learn(tensor._handle, tensor._key).is_foreign and tensor.device is HOST


def _tensor_on(storage: TracedStorage) -> Tensor:
    return handles.wrap(storage.handle, storage.key)


def _part_of_state(generator: Generator, part: int) -> Tensor:
    return generator._state()[part]
