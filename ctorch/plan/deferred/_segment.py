"""The ops between two graph breaks: recording them, and giving their results to the tensors."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, cast
from weakref import ref

from ctorch.dispatch import Handle, HostArray, Spec, float32, float64, int32, int64
from ctorch.dispatch.op import VIEWS
from ctorch.dispatch.registry import Key
from ctorch.frontend.calling.calls import infer
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core import storage
from ctorch.frontend.core.deferral import Pending, live
from ctorch.frontend.core.wrappers import WrapperKey
from ctorch.frontend.ops.conversion import TRANSFER
from ctorch.frontend.ops.creation import FULL
from ctorch.frontend.tensor import Tensor
from ctorch.plan._eager import key_of, viewed
from ctorch.plan._ir import Node, Value, values_in
from ctorch.plan._memory import Memory, Span, backend_of, known, learn, span_of, written_overlaps
from ctorch.plan._translator import targets_of
from ctorch.plan.deferred import _failures
from ctorch.plan.deferred._backends import Lost
from ctorch.plan.deferred._tape import Step

_new = object.__new__
_NUMBER = "a number"  # in a token, for one whose value is kept apart
# A kernel rounds a number to these dtypes, so a rank-0 tensor can take the number's place.
_HOLD_NUMBERS = (float32, float64, int32, int64)
_MOST_ATTRIBUTE_CHANGES = 2


class CannotWait(Exception):
    """An op has to run at once. Its argument says why, or is None if that breaks no graph."""


class Segment:
    """Follows the tree of tapes from `start`, and adds the steps that it lacks.

    `copy_of` copies an operand whose memory another library shares, and `watch` is told the keys
    of new steps. The caller holds the lock of all recordings for whatever changes a segment.
    """

    def __init__(
        self, start: Step, copy_of: Callable[[Tensor], Tensor], watch: Callable[[Key], None]
    ) -> None:
        self.step = start
        self.size = 0  # the number of ops
        self.handles: list[Handle] = []  # of the inputs
        self.numbers: list[Any] = []
        self.leaves: list[Any] = []  # the accumulators of the inputs that have one
        self.departure: Step | None = None  # the first step that was new to the tree
        self.is_closed = self.is_done = False
        self.running = threading.RLock()
        self._copy_of, self._watch = copy_of, watch
        self._inputs: dict[int, Value] = {}  # by the handle's id
        self._memories: list[Memory] = []
        self._owners: set[int] = set()
        self._written: set[Value] = set()
        self._pendings: list[ref[Pending]] = []

    # Recording. `add` runs for every op of every call, so it is written for speed.

    def add(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        """Record `op` and return its pending results, or raise `CannotWait`."""
        parts: list[Any] = [op, *arguments]
        numbers: tuple[int, ...] = ()
        if op.mutated:
            self._prepare_targets(targets_of(op, arguments))
        for position in op.positions:
            operand = arguments[position]
            if isinstance(operand, Tensor):
                handle = operand._handle
                if type(handle) is Pending and handle.segment is self:
                    parts[position + 1] = handle.value
                else:
                    parts[position + 1] = self._inputs.get(id(handle)) or self._input(operand, op)
            elif type(operand) is list and position in op.lists:
                parts[position + 1] = tuple([self._value_of(each, op) for each in operand])
            elif operand is not None:
                arguments, parts[position + 1] = _number_token(op, arguments, position)
                if parts[position + 1] is _NUMBER:
                    numbers += (position,)
        if op is FULL:
            parts[2] = _NUMBER if arguments[1] else repr(arguments[1])  # -0.0 equals 0.0
            numbers = (1,) if arguments[1] else ()
        token = tuple(parts)
        step = self.step.children.get(token) or self._new_step(token, arguments, numbers)
        if step.may_raise and not _failures.is_safe(cast(Node, step.node), self):
            raise CannotWait(f"{op.name} may raise an error for the values that it gets")
        self.step.children[token] = self.step = step
        self.size += 1
        for position in numbers:
            self.numbers.append(arguments[position])
        if step.written:
            self._written.update(step.written)
            for target in targets_of(op, arguments):
                target._version_counter[0] += 1

        tensors: list[Tensor | None] = []
        for result in step.results:
            if result is None:
                tensors.append(None)
                continue
            tensor = _new(Tensor)
            tensor._handle = pending = _new(Pending)
            pending.value, tensor._key = result
            tensor._history = None
            tensor._version_counter = [0]
            pending.shape = result[0].spec.shape
            pending.holders = [ref(tensor)]
            pending.outcome = pending.base = None
            pending.segment = self
            pending.step = step
            if step.views:
                source = arguments[0]._handle
                is_view = type(source) is Pending and source.base is not None
                pending.base = source.base if is_view else source
            self._pendings.append(ref(pending))
            tensors.append(tensor)
        return tensors[0] if len(tensors) == 1 else tuple(tensors) or None

    def _value_of(self, tensor: Tensor, op: Operation) -> Value:
        handle = tensor._handle
        if type(handle) is Pending and handle.segment is self:
            return handle.value
        return self._inputs.get(id(handle)) or self._input(tensor, op)

    def _input(self, tensor: Tensor, op: Operation) -> Value:
        """Make an input of a tensor that this segment meets for the first time."""
        if len(live) > 1 or type(tensor._handle) is Pending:
            self._settle_others(tensor, writes=False)
        handle = tensor._handle
        memory = known.get(id(handle)) or self._memory_of(tensor)
        if memory.is_foreign or memory.owner in storage.lent:
            if isinstance(op, ViewOperation):
                raise CannotWait(None)
            tensor = self._copy_of(tensor)  # NumPy could change it before the op runs
            handle, memory = tensor._handle, self._memory_of(tensor)
        step = self.step.children.get(memory.layout)
        if step is None:
            key, shape, strides = memory.layout
            step = self.step.children[memory.layout] = self._branch(memory.layout)
            step.results = [(Value(Spec(shape, key.dtype, strides), key.device), key)]
            self._watch(key)
        self.step = step
        self.handles.append(handle)
        self._memories.append(memory)
        self._owners.add(memory.owner)
        if tensor._accumulator is not None:
            self.leaves.append(tensor._accumulator)
        value = self._inputs[id(handle)] = step.results[0][0]  # type: ignore[index]
        return value

    def _memory_of(self, tensor: Tensor) -> Memory:
        if type(tensor._key) is WrapperKey:
            raise CannotWait(None)
        return known.get(id(tensor._handle)) or learn(tensor._handle, tensor._key)

    def _prepare_targets(self, targets: list[Tensor]) -> None:
        for tensor in targets:
            handle = tensor._handle
            if type(handle) is Pending and handle.segment is self:
                if len(live) > 1 and handle.base is not None and type(handle.base) is not Pending:
                    self._settle_others_on(handle.base, tensor._key, writes=True)
                continue
            if len(live) > 1 or type(handle) is Pending:
                self._settle_others(tensor, writes=True)
            memory = known.get(id(tensor._handle)) or self._memory_of(tensor)
            if memory.is_foreign or memory.owner in storage.lent:
                raise CannotWait("it writes to memory that NumPy or DLPack shares")

    def _settle_others(self, tensor: Tensor, writes: bool) -> None:
        self._settle_others_on(tensor._handle, tensor._key, writes)

    def _settle_others_on(self, handle: Handle, key: Key, writes: bool) -> None:
        for watcher in live.copy():
            if getattr(watcher, "segment", None) is not self:
                watcher.settle(handle, key, writes)

    def _branch(self, token: Any) -> Step:
        step = Step(self.step, token)
        self.departure = self.departure or step
        return step

    def _new_step(self, token: Any, arguments: tuple[Any, ...], numbers: tuple[int, ...]) -> Step:
        op: Operation = token[0]
        key, specs = infer(op, arguments)
        if op is TRANSFER or (isinstance(op, ViewOperation) and not _aliases(op, key)):
            raise CannotWait(None)
        if op.mutated and op.attributes:
            # An optimizer whose momentum follows a schedule would spoil the whole step's tape.
            alike = [each for each in self.step.children.values() if each.node]
            if sum(each.node.op is op for each in alike) >= _MOST_ATTRIBUTE_CHANGES:  # type: ignore[union-attr]
                raise CannotWait(f"the settings of {op.name} keep changing")
        operands = [
            part if type(part) is Value else list(part) if type(given) is list else given
            for part, given in zip(token[1:], arguments, strict=True)
        ]
        values = tuple([spec and Value(spec, key.device) for spec in specs])
        step = self._branch(token)
        step.node = Node(op, tuple(operands), values)
        step.results = [None if each is None else (each, key_of(each)) for each in values]
        step.numbers, step.may_raise = numbers, _failures.may_raise(step.node)
        if op.name in VIEWS:
            source = arguments[0]._handle
            earlier = source.step.views if type(source) is Pending else ()
            step.root, step.views = self._root_of(arguments[0]), (*earlier, (op.name, token[2:]))
        step.written = tuple(map(self._root_of, targets_of(op, arguments)))
        for value in values_in(values):
            self._watch(key_of(value))
        return step

    def _root_of(self, tensor: Tensor) -> Value:
        """The value that owns the memory of an operand."""
        handle = tensor._handle
        if type(handle) is Pending:
            return cast(Value, handle.step.root or handle.value)
        return self._inputs[id(handle)]

    # What is known before it runs

    def touches(self, handle: Handle, key: Key, writes: bool) -> bool:
        """Whether these ops must run before `handle` is read, or with `writes` is written."""
        if self.is_done or type(key) is WrapperKey:
            return False
        if type(handle) is Pending:
            return handle.segment is self
        owner = (known.get(id(handle)) or learn(handle, key)).owner
        if owner not in self._owners:
            return False
        inputs = zip(self._memories.copy(), self._inputs.copy().values(), strict=False)
        return writes or any(
            memory.owner == owner and value in self._written for memory, value in inputs
        )

    def departure_in_words(self) -> str:
        """How this segment differs from the earlier ones."""
        step = self.departure
        if step is None or step.parent is None or len(step.parent.children) < 2:
            return ""
        if step.node is None:
            return f"the tensors that it uses keep changing, lately to {step.results[0][0]}"  # type: ignore[index]
        return f"its ops keep changing, lately at {step.node.name}{step.node.arguments}"

    def writes_overlapping_inputs(self) -> bool:
        """Whether a write to one input could show in another, which no plan allows for."""
        if len(self._owners) == len(self.handles) or not self._written:
            return False
        are_written = [value in self._written for value in self._inputs.values()]
        spans = list(map(span_of, self.handles, self._memories))
        if None in spans:
            return any(are_written)
        return written_overlaps(zip(cast(list[Span], spans), are_written, strict=True))

    def values_of(self, value: Value) -> HostArray | None:
        """The contents of `value`, if it is an input or a view of one, and is not written."""
        if value in self._inputs.values():
            root, views = value, ()
        else:
            step = self._step_of(value)[0]
            root, views = step.root, step.views  # type: ignore[assignment]
        if root not in self._inputs.values() or root in self._written:
            return None
        handle, key = self.handles[list(self._inputs.values()).index(root)], key_of(root)
        if self.writes_overlapping_inputs():
            return None
        return backend_of(key).to_host(viewed(handle, key, views))

    def producer_of(self, value: Value) -> Node | None:
        """The op that gave `value` its present contents, with this call's numbers, if one did."""
        step, first_number = self._step_of(value)
        if step.node is None or (step.root or value) in self._written:
            return None
        arguments = list(step.node.arguments)
        for at, position in enumerate(step.numbers, first_number):
            arguments[position] = self.numbers[at]
        return Node(step.node.op, tuple(arguments), step.node.results)

    def _step_of(self, value: Value) -> tuple[Step, int]:
        """The step that made `value`, and the position of its first number among all."""
        step, count = self.step, len(self.numbers) - len(self.step.numbers)
        while not any(each and each[0] is value for each in step.results):
            step = cast(Step, step.parent)
            count -= len(step.numbers)
        return step, count

    # Afterwards

    def held(self) -> list[Pending]:
        """The results that a tensor, a view or a gradient's node still refers to."""
        return [pending for each in self._pendings if (pending := each()) is not None]

    def deliver(
        self, held: Sequence[Pending], results: dict[Value, Handle], error: BaseException | None
    ) -> None:
        """Hand out `results`. The tensors that have none, after an `error`, become unusable."""
        lost = error and Lost(error)
        for pending in held:
            step, base = pending.step, pending.base
            key = key_of(pending.value)
            if base is None or type(base) is Pending:
                handle = results.get(step.root or pending.value)
            else:
                handle = base
            if handle is not None:
                pending.resolve(viewed(handle, key, step.views) if step.views else handle, key)
            elif lost:
                pending.resolve(*lost.stand_in(pending.value, key))
        self.is_done = True
        self.handles = []


def _aliases(op: Operation, key: Key) -> bool:
    """Whether the view `op` is one that a plan can follow, and no copy on this device."""
    return op.name in VIEWS and (op.decomposition is None or key.backend.has_strided_views)


def _number_token(
    op: Operation, arguments: tuple[Any, ...], position: int
) -> tuple[tuple[Any, ...], Any]:
    """The arguments, with an integer beside reals as a real, and what stands for that number."""
    number = arguments[position]
    if not op.pointwise or type(number) not in (bool, int, float):
        return arguments, type(number)  # which the shape rule refuses
    first = arguments[0] if isinstance(arguments[0], Tensor) else _first_tensor(arguments)
    element = first._key.dtype
    if type(number) is int and element.is_floating_point:
        number = float(number)
        arguments = *arguments[:position], number, *arguments[position + 1 :]
    # Zero stays in the token, because it equals its negative and is no divisor.
    return arguments, _NUMBER if number and element in _HOLD_NUMBERS else repr(number)


def _first_tensor(arguments: tuple[Any, ...]) -> Tensor:
    return next(each for each in arguments if isinstance(each, Tensor))
