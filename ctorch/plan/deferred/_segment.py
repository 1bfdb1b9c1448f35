"""The ops between two graph breaks: recording them, and giving their results to the tensors."""

from __future__ import annotations

import sys
import threading
from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, Protocol, cast
from weakref import ref

from ctorch.dispatch import Handle, HostArray, Op, Spec, float32, float64, int32, int64
from ctorch.dispatch.op import VIEWS
from ctorch.dispatch.registry import Key
from ctorch.frontend.calling.calls import infer
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.deferral import Pending, live
from ctorch.frontend.core.storage import lent
from ctorch.frontend.core.wrappers import WrapperKey
from ctorch.frontend.ops.conversion import TRANSFER
from ctorch.frontend.ops.creation import FULL
from ctorch.frontend.tensor import Tensor
from ctorch.plan._eager import key_of, viewed
from ctorch.plan._ir import Node, Steps, Value, values_in
from ctorch.plan._memory import Memory, Span, backend_of, known, learn, span_of, written_overlaps
from ctorch.plan._translator import targets_of
from ctorch.plan.deferred._backends import Lost, watch
from ctorch.plan.deferred._failures import hazard_of
from ctorch.plan.deferred._running import eager_layout
from ctorch.plan.deferred._tape import Step

_new = object.__new__
_NUMBER = "a number"  # in a token, for one whose value is kept apart
# A kernel rounds a number to these dtypes, so a rank-0 tensor can take the number's place.
_HOLD_NUMBERS = (float32, float64, int32, int64)
_MOST_ATTRIBUTE_CHANGES = 2
_MOST_HOARDED_BYTES, _FEW_BATCHES = 16 << 20, 3


class CannotWait(Exception):
    """An op has to run at once. Its argument says why, or is None if that breaks no graph."""


class GiveUp(CannotWait):
    """The ops up to the next read of a value are better run eagerly. Its argument says why."""


class Owner(Protocol):
    """The call that a segment is part of."""

    def copy_of(self, tensor: Tensor) -> Tensor:
        """A copy, made at once, of an operand whose memory another library shares."""

    def should_follow(self, departure: Hashable) -> bool:
        """Whether to record on at a new input, or at an op that has had another size here."""


class Segment:
    """Follows the tree of tapes from `start`, and adds the steps that it lacks.

    The caller holds the lock of all recordings for whatever changes a segment.
    """

    def __init__(self, start: Step, owner: Owner) -> None:
        self.step = start
        self.size = 0  # the number of ops
        self.handles: list[Handle] = []  # of the inputs
        self.numbers: list[Any] = []
        self.inputs: dict[int, Value] = {}  # by the handle's id
        self.written: set[Value] = set()  # the owners of the memory that ops write to
        self.pendings: list[ref[Pending]] = []
        self._is_new = False  # whether it has left the known tapes
        self.is_closed = self.is_done = False
        self.running = threading.RLock()
        self._memories: list[Memory] = []
        self._owners: set[int] = set()
        self._new_bytes = 0  # of inputs not seen before
        self._owner = owner

    # Recording. This runs for every op of every call, so it is written for speed.

    def add(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        """Record `op` and return its pending results, or raise `CannotWait`."""
        parts: list[Any] = [op, *arguments]
        numbers: tuple[int, ...] = ()
        for position in op.positions:
            operand = arguments[position]
            if isinstance(operand, Tensor):
                handle = operand._handle
                if type(handle) is Pending and handle.segment is self and not op.mutated:
                    parts[position + 1] = handle.value
                else:
                    (parts[position + 1],) = self.values_of((operand,), op, position in op.mutated)
            elif type(operand) is list and position in op.lists:
                values = operand and self.values_of(operand, op, position in op.mutated)
                parts[position + 1] = tuple(values)
            elif operand is not None:
                arguments, parts[position + 1] = _number_token(op, arguments, position)
                if parts[position + 1] is _NUMBER:
                    numbers += (position,)
        if op is FULL:
            parts[2] = _NUMBER if arguments[1] else repr(arguments[1])  # -0.0 equals 0.0
            numbers = (1,) if arguments[1] else ()
        token = tuple(parts)
        known_step = self.step.children.get(token)
        step = known_step or self._new_step(token, arguments, numbers)
        if step.hazard is not None and not step.hazard.is_averted(self):
            raise CannotWait(f"{op.name} may raise an error for the values that it gets")
        if known_step is None:
            self.step.children[token] = step
        for position in numbers:
            self.numbers.append(arguments[position])
        if op.mutated:
            self.written.update(step.written)
            for position in op.mutated:
                for target in (
                    arguments[position] if position in op.lists else [arguments[position]]
                ):
                    target._version_counter[0] += 1
        self.step = step  # last, so that an interrupt leaves a tape that can run
        self.size += 1
        if len(step.results) != 1:
            return (
                tuple([each and self.pending_tensor(step, each) for each in step.results]) or None
            )
        if not step.views:
            return self.pending_tensor(step, step.results[0])
        source = arguments[0]._handle
        if type(source) is Pending and source.base is not None:
            source = source.base
        return self.pending_tensor(step, step.results[0], source)

    def pending_tensor(self, step: Step, result: Any, base: Handle | None = None) -> Tensor:
        """A tensor for one of the `results` of `step`. A view has a `base`."""
        tensor = _new(Tensor)
        tensor._handle = pending = _new(Pending)
        value, tensor._key = result
        tensor._history = None
        tensor._version_counter = [0]
        pending.shape = value.spec[0]
        pending.holders = [ref(tensor)]
        pending.outcome = None
        pending.segment = self
        pending.step = step
        pending.value = value
        pending.base = base
        self.pendings.append(ref(pending))
        return tensor

    def values_of(self, tensors: Sequence[Tensor], op: Op | None, writes: bool) -> list[Value]:
        """What stands for each operand. Those that the segment has not met become its inputs."""
        if len(live) > 1:
            for tensor in tensors:
                self._settle_others(tensor, writes)
        values, inputs = [], self.inputs
        for tensor in tensors:
            handle = tensor._handle
            if type(handle) is Pending and handle.segment is self:
                values.append(handle.value)
            elif (identity := id(handle)) in inputs:
                values.append(inputs[identity])
            else:
                memory = known.get(identity)
                if memory is None or memory.is_foreign or (lent and memory.owner in lent):
                    handle, memory = self._usable(tensor, op, writes)
                    if (identity := id(handle)) in inputs:
                        values.append(inputs[identity])
                        continue
                step = self.step
                if step.layout is not memory.layout:
                    step.guess = step.children.get(memory.layout) or self._new_input(memory)
                    step.layout = memory.layout
                step = step.guess
                self.handles.append(handle)
                self._memories.append(memory)
                self._owners.add(memory.owner)
                inputs[identity] = value = step.input
                self.step = step
                values.append(value)
        return values

    def _usable(self, tensor: Tensor, op: Op | None, writes: bool) -> tuple[Handle, Memory]:
        """The handle that can serve as an input for `tensor`, which may be that of a copy."""
        if type(tensor._handle) is Pending:
            self._settle_others(tensor, writes)
        if type(tensor._key) is WrapperKey:
            raise CannotWait(None)
        memory = known.get(id(tensor._handle)) or learn(tensor._handle, tensor._key)
        self._limit_hoarding(prod(tensor._handle.shape) * tensor._key.dtype.itemsize)
        if not (memory.is_foreign or memory.owner in lent):
            return tensor._handle, memory
        if writes:
            raise CannotWait("it writes to memory that NumPy or DLPack shares")
        if isinstance(op, ViewOperation):
            raise CannotWait(None)
        copy = self._owner.copy_of(tensor)  # NumPy could change the original before the op runs
        return copy._handle, learn(copy._handle, copy._key)

    def _limit_hoarding(self, new_bytes: int) -> None:
        """Eager code frees each batch of a loop in its turn, and a segment would keep them all."""
        self._new_bytes += new_bytes
        if self._new_bytes < _MOST_HOARDED_BYTES // 2:
            return
        self._new_bytes, handles = 0, self.handles
        hoarded = [
            prod(memory.layout[1]) * memory.layout[0].dtype.itemsize
            for at, memory in enumerate(self._memories)
            if sys.getrefcount(handles[at]) == 2  # the list and the argument
        ]
        if sum(sorted(hoarded)[:-_FEW_BATCHES]) > _MOST_HOARDED_BYTES:
            raise CannotWait("its waiting ops hold too many tensors that are otherwise gone")

    def _settle_others(self, tensor: Tensor, writes: bool) -> None:
        handle = tensor._handle
        if type(handle) is Pending and handle.segment is self:
            handle = handle.base
            if handle is None or type(handle) is Pending:
                return
        for watcher in live.copy():
            if getattr(watcher, "segment", None) is not self:
                watcher.settle(handle, tensor._key, writes)

    def _new_input(self, memory: Memory) -> Step:
        key, shape, strides = memory.layout
        step = self.step.children[memory.layout] = self._branch(memory.layout)
        step.input = Value(Spec(shape, key.dtype, strides), key.device)
        step.results = [(step.input, key)]
        watch(key)
        return step

    def _branch(self, token: Any) -> Step:
        siblings: Any = self.step.children
        is_op = isinstance(token[0], Op)
        # An input that earlier calls lacked may be a cache that has only begun to grow.
        if not self._is_new and any(not is_op or each[0] is token[0] for each in siblings):
            is_update = is_op and token[0].mutated
            if not (is_update or self._owner.should_follow((self.step, token))):
                raise GiveUp(_in_words(token))
        self._is_new = True
        return Step(self.step, token)

    def _new_step(self, token: Any, arguments: tuple[Any, ...], numbers: tuple[int, ...]) -> Step:
        op: Operation = token[0]
        key, specs = infer(op, arguments)
        if op is TRANSFER or (isinstance(op, ViewOperation) and not _aliases(op, key)):
            raise CannotWait(None)
        if op.mutated and op.attributes:
            # An optimizer whose momentum follows a schedule would spoil the whole step's tape.
            start = token[: 1 + len(op.operands)]
            siblings: Any = self.step.children
            if sum(each[: len(start)] == start for each in siblings) >= _MOST_ATTRIBUTE_CHANGES:
                raise CannotWait(f"the settings of {op.name} keep changing")
        operands = [
            part if type(part) is Value else list(part) if type(given) is list else given
            for part, given in zip(token[1:], arguments, strict=True)
        ]
        values = tuple([spec and Value(spec, key.device) for spec in specs])
        step = self._branch(token)
        step.node = Node(op, tuple(operands), values)
        if _has_mixed_layouts(step.node):
            values = (Value(eager_layout(step.node), key.device),)
            step.node = Node(op, tuple(operands), values)
        step.results = [None if each is None else (each, key_of(each)) for each in values]
        step.numbers, step.hazard = numbers, hazard_of(step.node)
        if op.name in VIEWS:
            source = arguments[0]._handle
            earlier = source.step.views if type(source) is Pending else ()
            step.root, step.views = self._root_of(arguments[0]), (*earlier, (op.name, token[2:]))
        step.written = tuple(map(self._root_of, targets_of(op, arguments)))
        for value in values_in(values):
            watch(key_of(value))
        return step

    def _root_of(self, tensor: Tensor) -> Value:
        """The value that owns the memory of an operand."""
        handle = tensor._handle
        if type(handle) is Pending:
            return cast(Value, handle.step.root or handle.value)
        return self.inputs[id(handle)]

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
        inputs = zip(self._memories.copy(), self.inputs.copy().values(), strict=False)
        return writes or any(
            memory.owner == owner and value in self.written for memory, value in inputs
        )

    def writes_overlapping_inputs(self) -> bool:
        """Whether a write to one input could show in another, which no plan allows for."""
        if not self.written or len(self._owners) == len(self.handles):
            return False
        are_written = [value in self.written for value in self.inputs.values()]
        spans = list(map(span_of, self.handles, self._memories))
        if None in spans:
            return any(are_written)
        return written_overlaps(zip(cast(list[Span], spans), are_written, strict=True))

    def contents_of(self, value: Value) -> HostArray | None:
        """The elements of `value`, if it is an input or a view of one, and is not written."""
        inputs, root, views = list(self.inputs.values()), value, cast(Steps, ())
        if value not in inputs:
            step = self._step_of(value)[0]
            if step.root not in inputs:
                return None
            root, views = step.root, step.views
        if root in self.written or self.writes_overlapping_inputs():
            return None
        position = inputs.index(root)
        handle, key = self.handles[position], self._memories[position].layout[0]
        return backend_of(key).to_host(viewed(handle, key, views) if views else handle)

    def producer_of(self, value: Value) -> Node | None:
        """The op that gave `value` its present contents, with this call's numbers, if one did."""
        step, first_number = self._step_of(value)
        if step.node is None or (step.root or value) in self.written:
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
        return [pending for each in self.pendings if (pending := each()) is not None]

    def deliver(
        self, held: Sequence[Pending], results: dict[Value, Handle], error: BaseException | None
    ) -> None:
        """Hand out `results`. The tensors that have none, after an `error`, become unusable."""
        for pending in held:
            step, base, value = pending.step, pending.base, pending.value
            key = step.results[0][1] if len(step.results) == 1 else key_of(value)
            if base is None or type(base) is Pending:
                base = results.get(step.root or value)
            if base is not None:
                pending.resolve(viewed(base, key, step.views) if step.views else base, key)
            elif error is not None:
                pending.resolve(*Lost(error).stand_in(value, key))
        self.is_done = True
        self.handles = []


def _has_mixed_layouts(node: Node) -> bool:
    """Whether this is a pointwise op on the host whose operands lie in different orders."""
    if not node.is_pointwise or all(each.is_contiguous for each in node.operands):
        return False
    result = node.result
    orders = {
        (each.shape, each.order) for each in node.operands if each.nbytes > each.dtype.itemsize
    }
    return len(orders) > 1 and result.device is HOST and result.nbytes > 0 and not hazard_of(node)


def _in_words(token: Any) -> str:
    if isinstance(token[0], Op):
        return f"the arguments of {token[0].name} keep changing"
    return f"the tensors that it uses keep changing, lately to shape {list(token[1])}"


def _aliases(op: Operation, key: Key) -> bool:
    """Whether the view `op` is one that a plan can follow, and no copy on this device."""
    return op.name in VIEWS and (op.decomposition is None or key.backend.has_strided_views)


def _number_token(
    op: Operation, arguments: tuple[Any, ...], position: int
) -> tuple[tuple[Any, ...], Any]:
    """The arguments, with an integer beside reals as a real, and what stands for that number."""
    number = arguments[position]
    if not op.pointwise or type(number) not in (bool, int, float, complex):
        return arguments, type(number)  # which the shape rule refuses
    first = arguments[0] if isinstance(arguments[0], Tensor) else _first_tensor(arguments)
    element = first._key.dtype
    if type(number) is int and element.is_floating_point:
        number = float(number)
        arguments = *arguments[:position], number, *arguments[position + 1 :]
    # Zero stays in the token, because it equals its negative and is no divisor.
    is_held = number and element in _HOLD_NUMBERS and type(number) is not complex
    return arguments, _NUMBER if is_held else repr(number)


def _first_tensor(arguments: tuple[Any, ...]) -> Tensor:
    return next(each for each in arguments if isinstance(each, Tensor))
