"""Turning the ops that Python code calls into a plan, without running them.

The code gets *placeholders*: tensors with the right shape, strides and device, but no contents.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ctorch.dispatch import Handle
from ctorch.dispatch.op import VIEWS
from ctorch.dispatch.registry import Key
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import capturing, changed_mode, no_grad, uncaptured
from ctorch.frontend.ops.creation import EMPTY, full
from ctorch.frontend.tensor import Tensor
from ctorch.plan._builder import Builder
from ctorch.plan._ir import WRITE, Node, Plan, Steps, Value, map_values, values_in

_LIBRARY = str(Path(__file__).parents[1])
_SWEEP_BYTES = 32 << 20


class CaptureError(RuntimeError):
    """Code that is being captured needs a tensor's values, which it cannot have."""


@dataclass(eq=False)
class Storage:
    """Some memory, and the value that it holds at this point of the trace."""

    handle: Handle
    key: Key
    first: Value
    value: Value
    is_input: bool
    number: int  # in the order of appearance
    aliases: int = 0  # how many views of it are in use


class Alias(NamedTuple):
    handle: Handle  # held, so that its id stays its own
    storage: Storage
    steps: Steps


class Tracer:
    """An interceptor that records. Tensors that it did not make become the plan's inputs."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.inputs: list[Storage] = []
        self.input_tensors: list[Tensor] = []
        self._aliases: dict[int, Alias] = {}
        self._versions: dict[int, tuple[handles.VersionCounter, int]] = {}
        self.sets_up_state = False
        self._unswept_bytes = 0
        self._numbers = count()
        self._refusal: str | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = capturing.set(self)
        try:
            with changed_mode(interceptor=self._intercept):
                yield
        finally:
            capturing.reset(token)
        if self._refusal:  # the code caught the error, and went a way that eager code would not
            raise CaptureError(self._refusal)

    # What the frontend tells a capture

    def made_from_data(self, tensor: Tensor) -> None:
        value = _value_like(tensor)
        self.builder.constants[value] = tensor._handle
        self._own(tensor, value, is_input=False)

    def check_read(self, tensor: Tensor) -> None:
        alias = self._aliases.get(id(tensor._handle))
        if alias and alias.storage.first is alias.storage.value in self.builder.constants:
            return
        frames = reversed(traceback.extract_stack())
        frame = next(each for each in frames if not each.filename.startswith(_LIBRARY))
        self._refusal = (
            f"a tensor's values were read while capturing a plan, at {frame.filename}, line "
            f"{frame.lineno}:\n    {frame.line}\nA plan cannot depend on them, so there can be no "
            "item(), print, branch on a tensor, or shape that depends on values, as in x[mask]. "
            "Return the tensor and read it outside, or choose with ctorch.where()"
        )
        raise CaptureError(self._refusal)

    def memory_behind(self, tensor: Tensor) -> tuple[Tensor, bool]:
        storage = self.alias_of(tensor).storage
        return handles.wrap(storage.handle, storage.key), storage.is_input

    def setting(self, settings: MutableMapping[str, Any], name: str, key: Key) -> Tensor:
        return full((), settings[name], dtype=key.dtype, device=key.device)

    def note_first_use(self) -> None:
        self.sets_up_state = True

    # Recording

    def _intercept(
        self, op: Operation, arguments: tuple[Any, ...], proceed: Callable[[], Any]
    ) -> Any:
        if op.name in VIEWS:
            _, storage, steps = self.alias_of(arguments[0])
            view = proceed()
            if id(view._handle) not in self._aliases:
                steps = (*steps, (op.name, arguments[1:]))
                self._aliases[id(view._handle)] = Alias(view._handle, storage, steps)
                storage.aliases += 1
            return view
        if op.name == "copy_":
            return self._write(arguments[0], self.value_of(arguments[1]))
        if op.pointwise:
            arguments = _with_real_numbers(op, arguments)
        results = self.builder.emit(op, *_map_tensors(self.value_of, arguments))
        if op.mutated:
            written = [arguments[position] for position in op.mutated]
            targets = [each for entry in written for each in _listed(entry)]
            for target, value in zip(targets, values_in(results), strict=True):
                self._write(target, value)
            return None
        placeholders = map_values(self.placeholder_for, results)
        return placeholders[0] if len(placeholders) == 1 else placeholders or None

    def _write(self, target: Tensor, source: Value) -> None:
        _, storage, steps = self.alias_of(target)
        builder, old = self.builder, storage.value
        if steps or not (old.is_dense or old.spec == source.spec):
            storage.value = builder.call(WRITE, old, source, steps)
        else:
            if source.dtype is not old.dtype:
                source = builder.call("cast", source, old.dtype)
            if source.shape != old.shape:
                source = builder.call("expand", source, old.shape)
            storage.value = builder.laid_out(source, old)
        cell = target._version_counter
        if storage.is_input:
            self._versions.setdefault(id(cell), (cell, cell[0]))
        cell[0] += 1

    def alias_of(self, tensor: Tensor) -> Alias:
        if id(tensor._handle) not in self._aliases:
            self.inputs.append(self._own(tensor, _value_like(tensor), is_input=True))
            self.input_tensors.append(tensor.detach())
        return self._aliases[id(tensor._handle)]

    def value_of(self, tensor: Tensor) -> Value:
        """What `tensor` holds now."""
        _, storage, steps = self.alias_of(tensor)
        value = storage.value
        for name, attributes in steps:
            value = self.builder.call(name, value, *attributes)
        return value

    def placeholder_for(self, value: Value) -> Tensor:
        """A new tensor that holds `value`."""
        self._unswept_bytes += value.nbytes
        if self._unswept_bytes > _SWEEP_BYTES:
            self._sweep()
        tensor = placeholder_like(value)
        self._own(tensor, value, is_input=False)
        return tensor

    def _own(self, tensor: Tensor, value: Value, *, is_input: bool) -> Storage:
        storage = Storage(tensor._handle, tensor._key, value, value, is_input, next(self._numbers))
        self._aliases[id(tensor._handle)] = Alias(tensor._handle, storage, ())
        return storage

    # Afterwards

    def plan(self, outputs: Sequence[Value]) -> Plan:
        """All that was recorded so far, dead code included."""
        updates = {each.first: each.value for each in self.inputs if each.value is not each.first}
        inputs, builder = tuple(each.first for each in self.inputs), self.builder
        return Plan(inputs, tuple(builder.nodes), tuple(outputs), updates, dict(builder.constants))

    def rewind_versions(self) -> dict[int, int]:
        """Undo the counting of writes to inputs. Returns how many there were, by the cell's id."""
        counts = {}
        for identity, (cell, version) in self._versions.items():
            counts[identity], cell[0] = cell[0] - version, version
        return counts

    def placeholders_in_use(self) -> list[Storage]:
        """The memory that somebody still refers to, and that does not hold its value."""
        self._sweep()
        storages = dict.fromkeys(alias.storage for alias in self._aliases.values())
        return [
            each
            for each in storages
            if not each.is_input and not (each.first is each.value in self.builder.constants)
        ]

    def _sweep(self) -> None:
        """Forget the handles that only this tracer holds. Not all of them allow weak references."""
        self._unswept_bytes = 0
        for identity in list(reversed(self._aliases)):  # views before their sources
            alias = self._aliases[identity]
            storage = alias.storage
            own = 1 if alias.steps else 2 + (storage.first in self.builder.constants)
            if _references(alias) > own or (not alias.steps and storage.aliases):
                continue
            if alias.steps or not storage.is_input:
                storage.aliases -= bool(alias.steps)
                del self._aliases[identity]


def _references(alias: Alias) -> int:
    return sys.getrefcount(alias.handle) - 1  # the argument is one


def _value_like(tensor: Tensor) -> Value:
    return Value(handles.spec_of(tensor), tensor.device)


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


def _listed(operand: Any) -> list[Tensor]:
    return operand if type(operand) is list else [operand]


def _map_tensors(function: Callable[[Tensor], Any], arguments: Sequence[Any]) -> list[Any]:
    return [
        function(each)
        if isinstance(each, Tensor)
        else list(map(function, each))
        if type(each) is list
        else each
        for each in arguments
    ]


def trace_on(function: Callable[..., Any], node: Node) -> Plan:
    """The plan of `function(*arguments)`, with a tensor for each operand of `node`.

    It has an input per operand, and an output per tensor that the function returns.
    """
    tracer = Tracer()
    arguments = map_values(placeholder_like, node.arguments)
    _map_tensors(tracer.alias_of, arguments)
    with no_grad(), changed_mode(autocast=None), tracer.recording():
        returned = function(*arguments)
    results = returned if isinstance(returned, tuple) else (returned,)
    outputs = [tracer.value_of(each) for each in results if each is not None]
    if len(tracer.inputs) > len(node.operands):
        raise CaptureError(f"{node.name}: its decomposition uses a tensor that is not an operand")
    return tracer.plan(outputs)
