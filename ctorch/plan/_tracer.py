"""Turning the ops that Python code calls into a plan, without ever running them.

The code gets *placeholders*: tensors with the right shape, strides and device, but no contents.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, NoReturn

from ctorch.dispatch import Handle
from ctorch.dispatch.op import VIEWS
from ctorch.dispatch.registry import Key
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.autograd.tracking import detach
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import deferral, handles
from ctorch.frontend.core.modes import capturing, changed_mode, no_grad, uncaptured
from ctorch.frontend.ops.creation import EMPTY, full
from ctorch.frontend.tensor import Tensor
from ctorch.plan._errors import CaptureError, refusal
from ctorch.plan._ir import Node, Plan, Value, map_values
from ctorch.plan._translator import Alias, Storage, Translator, map_operands, targets_of

_SWEEP_BYTES = 32 << 20


@dataclass(eq=False)
class TracedStorage(Storage):
    """The memory of an input or a placeholder."""

    handle: Handle
    key: Key
    is_input: bool
    number: int  # in the order of appearance
    views: int = 0  # how many are in use


class Seen(NamedTuple):
    handle: Handle  # held, so that its id stays its own
    storage: TracedStorage
    alias: Alias


class Tracer:
    """An interceptor that records. Tensors that it did not make become the plan's inputs."""

    advice = "Return the tensor and read it outside, or choose with ctorch.where()"

    def __init__(self) -> None:
        self.translator = Translator()
        self.inputs: list[TracedStorage] = []
        self.input_tensors: list[Tensor] = []
        self._seen: dict[int, Seen] = {}
        self._versions: dict[int, tuple[handles.VersionCounter, int]] = {}
        self._unswept_bytes = 0
        self._numbers = count()
        self._refusal: CaptureError | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = capturing.set(self)
        try:
            with changed_mode(interceptor=self._intercept):
                yield
        finally:
            capturing.reset(token)
        if self._refusal:  # the code caught the error, and went a way that eager code would not
            raise self._refusal

    def refuse(self, cause: str, advice: str) -> NoReturn:
        """Raise a `CaptureError` for the user's line, and again at the end if it is caught."""
        self._refusal = refusal(cause, advice)
        raise CaptureError(*self._refusal.args)

    # What the frontend tells a capture

    def made_from_data(self, tensor: Tensor) -> None:
        value = _value_like(tensor)
        self.translator.constants[value] = tensor._handle
        self._own(tensor, value, is_input=False)

    def can_read(self, tensor: Tensor) -> bool:
        seen = self._seen.get(id(tensor._handle))
        return seen is not None and self._is_constant(seen.storage)

    def check_read(self, tensor: Tensor) -> None:
        if not self.can_read(tensor):
            self.refuse(
                "a tensor's values were read while capturing a plan",
                "A plan cannot depend on them, so there can be no item(), print, branch on a "
                f"tensor, or shape that depends on values, as in x[mask]. {self.advice}",
            )

    def memory_behind(self, tensor: Tensor) -> tuple[Tensor, bool]:
        storage = self.storage_of(tensor)
        return handles.wrap(storage.handle, storage.key), storage.is_input

    def setting(self, settings: MutableMapping[str, Any], name: str, key: Key) -> Tensor:
        return full((), settings[name], dtype=key.dtype, device=key.device)

    def note_first_use(self) -> None:
        """Only a plan that is run again has to care."""

    # Recording

    def _intercept(
        self, op: Operation, arguments: tuple[Any, ...], proceed: Callable[[], Any]
    ) -> Any:
        if op.name in VIEWS:
            _, storage, (_, steps) = self._look_up(arguments[0])
            view = proceed()
            if id(view._handle) not in self._seen:
                alias = Alias(storage, (*steps, (op.name, arguments[1:])))
                self._seen[id(view._handle)] = Seen(view._handle, storage, alias)
                storage.views += 1
            return view
        if op.pointwise:
            arguments = _with_real_numbers(op, arguments)
        results = self.translator.apply(op, map_operands(self.alias_of, Tensor, arguments))
        for target in targets_of(op, arguments):
            counter = target._version_counter
            if self.storage_of(target).is_input:
                self._versions.setdefault(id(counter), (counter, counter[0]))
            counter[0] += 1
        placeholders = map_values(self._placeholder_for, results)
        return placeholders[0] if len(placeholders) == 1 else placeholders or None

    def _look_up(self, tensor: Tensor) -> Seen:
        if id(tensor._handle) not in self._seen:
            deferral.settle(tensor, writes=False)
            self.inputs.append(self._own(tensor, _value_like(tensor), is_input=True))
            self.input_tensors.append(detach(tensor))
        return self._seen[id(tensor._handle)]

    def alias_of(self, tensor: Tensor) -> Alias:
        return self._look_up(tensor).alias

    def alias_of_handle(self, handle: Handle) -> Alias:
        return self._seen[id(handle)].alias

    def storage_of(self, tensor: Tensor) -> TracedStorage:
        return self._look_up(tensor).storage

    def value_of(self, tensor: Tensor) -> Value:
        """What `tensor` holds now."""
        return self.translator.read(self.alias_of(tensor))

    def _is_constant(self, storage: Storage) -> bool:
        return storage.first is storage.value in self.translator.constants

    def _placeholder_for(self, value: Value) -> Tensor:
        self._unswept_bytes += value.nbytes
        if self._unswept_bytes > _SWEEP_BYTES:
            self._sweep()
        tensor = placeholder_like(value)
        self._own(tensor, value, is_input=False)
        return tensor

    def _own(self, tensor: Tensor, value: Value, *, is_input: bool) -> TracedStorage:
        handle = tensor._handle
        storage = TracedStorage(value, value, handle, tensor._key, is_input, next(self._numbers))
        self._seen[id(handle)] = Seen(handle, storage, Alias(storage))
        return storage

    # Afterwards

    def plan(self, outputs: Sequence[Value]) -> Plan:
        """All that was recorded so far, dead code included."""
        return self.translator.plan(self.inputs, outputs)

    def rewind_versions(self) -> dict[int, int]:
        """Undo the counting of writes to inputs. Returns how many there were, by counter id."""
        counts = {}
        for identity, (counter, version) in self._versions.items():
            counts[identity], counter[0] = counter[0] - version, version
        return counts

    def escaped(self) -> list[TracedStorage]:
        """The placeholders that somebody still refers to, such as those in a cache."""
        if self._placeholders_in_use():
            gc.collect()
        return self._placeholders_in_use()

    def _placeholders_in_use(self) -> list[TracedStorage]:
        self._sweep()
        storages = dict.fromkeys(seen.storage for seen in self._seen.values())
        return [each for each in storages if not (each.is_input or self._is_constant(each))]

    def _sweep(self) -> None:
        """Forget the handles that only this tracer holds. Not all of them allow weak references."""
        self._unswept_bytes = 0
        for identity in list(reversed(self._seen)):  # views before their sources
            seen = self._seen[identity]
            storage, is_view = seen.storage, bool(seen.alias.steps)
            own = 1 if is_view else 2 + (storage.first in self.translator.constants)
            if _references(seen) > own or (not is_view and storage.views):
                continue
            if is_view or not storage.is_input:
                storage.views -= is_view
                del self._seen[identity]


def _references(seen: Seen) -> int:
    return sys.getrefcount(seen.handle) - 1  # the argument is one


def _value_like(tensor: Tensor) -> Value:
    return Value(handles.spec_of(tensor), tensor._key.device)


def placeholder_like(value: Value) -> Tensor:
    """A tensor with the shape and memory order of `value`, and arbitrary contents."""
    order = value.order
    with uncaptured():
        packed = tuple([value.shape[dim] for dim in order])
        tensor = call(EMPTY, packed, value.dtype, value.device)
        if not value.is_contiguous:
            tensor = tensor.permute(inverse_permutation(order)).detach()
    return tensor


def _with_real_numbers(op: Operation, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Only an op's first call turns 2 into 2.0 beside reals, which would make two plans of one."""
    count = len(op.operands)
    if not next(each for each in arguments if isinstance(each, Tensor)).is_floating_point():
        return arguments
    operands = [float(each) if type(each) is int else each for each in arguments[:count]]
    return *operands, *arguments[count:]


def trace_on(function: Callable[..., Any], node: Node) -> Plan:
    """The plan of `function(*arguments)`, with a tensor for each operand of `node`.

    It has an input per operand, and an output per tensor that the function returns.
    """
    tracer = Tracer()
    arguments = map_values(placeholder_like, node.arguments)
    map_operands(tracer.alias_of, Tensor, arguments)
    with no_grad(), changed_mode(autocast=None), tracer.recording():
        returned = function(*arguments)
    results = returned if isinstance(returned, tuple) else (returned,)
    outputs = [tracer.value_of(each) for each in results if each is not None]
    if len(tracer.inputs) > len(node.operands):
        raise CaptureError(f"{node.name}: its decomposition uses a tensor that is not an operand")
    return tracer.plan(outputs)
