"""Watching the ops that run on a device, and holding each against the contract."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ctorch.dispatch import (
    OPS,
    HostArray,
    LinAlgError,
    Shape,
    Spec,
    bfloat16,
    device,
    dtype,
    float16,
    float32,
    float64,
)
from ctorch.dispatch.spec import is_dense, memory_order
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.memory_formats import CHANNELS_LAST_ORDER
from ctorch.frontend.core.storage import byte_range
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_data, values_of
from ctorch.testing._outcome import Skips

# The relative error that one op may have. Other dtypes must be equal.
_TOLERANCE = {float16: 2e-3, bfloat16: 1.6e-2, float32: 1e-5, float64: 1e-11}


class SkippedOp(Exception):
    """A sample has reached an op that must not run. The message is the reason."""


class Snapshot(NamedTuple):
    """A tensor as it was at one moment."""

    spec: Spec
    values: HostArray
    memory: range  # empty if the device has no addresses

    @staticmethod
    def of(tensor: Tensor) -> Snapshot:
        memory = byte_range(tensor) or range(0)
        return Snapshot(spec_of(tensor), values_of(tensor).copy(), memory)


@dataclass
class Observation:
    """One call of an op on the device."""

    op: Operation
    before: list[Any]
    after: list[Any] = field(default_factory=list)
    results: list[Snapshot | None] = field(default_factory=list)
    error: Exception | None = None
    parts: list[Observation] = field(default_factory=list)  # what its decomposition called

    @staticmethod
    def of(op: Operation, arguments: Sequence[Any]) -> Observation:
        """The start of a call, with the arguments as they are now."""
        return Observation(op, _map(Snapshot.of, list(arguments)))

    def finish(self, arguments: Sequence[Any], results: list[Any]) -> None:
        """Note what the call has returned, and what it has left in its arguments."""
        self.results, self.after = _map(Snapshot.of, results), _map(Snapshot.of, list(arguments))

    def run_on(self, where: device) -> tuple[list[Any], list[Any]]:
        """Make the call again on dense copies, and return those arguments and the results."""
        arguments = _map(lambda each: from_data(each.values, where=where), self.before, Snapshot)
        arguments = [where if isinstance(each, device) else each for each in arguments]
        return arguments, as_list(call(self.op, *arguments))

    def repeated_on(self, where: device) -> Observation:
        """The observation of `run_on`."""
        arguments, results = self.run_on(where)
        before = _map(lambda each: each._replace(memory=range(0)), self.before, Snapshot)
        again = Observation(self.op, before, parts=self.parts)
        again.finish(arguments, results)
        return again

    @property
    def dtype(self) -> dtype:
        return next((each.spec.dtype for each in _snapshots(self.before)), None) or self.before[-2]

    @property
    def has_bad_inputs(self) -> bool:
        """Whether an earlier kernel, which is blamed for it, handed on the wrong dtype."""
        return any(each.values.dtype != each.spec.dtype.numpy for each in _snapshots(self.before))

    def describe(self) -> str:
        def text(snapshot: Snapshot) -> str:
            shape, element, strides = snapshot.spec
            layout = "" if is_dense(shape, strides) else f" strides {list(strides)}"
            return f"{element.name}{list(shape)}{layout}"

        return f"{self.op.name}({', '.join(map(str, _map(text, self.before, Snapshot)))})"

    def fault(self) -> str | None:
        """How the call broke the contract, if it did. The host must run the reference alone."""
        try:
            arguments, expected = self.run_on(HOST)
        except Exception as refusal:
            if isinstance(self.error, type(refusal)):
                return None
            # NumPy has an error of the same name as the contract's.
            home = "ctorch.dispatch." if isinstance(refusal, LinAlgError) else ""
            return f"should raise {home}{type(refusal).__name__}, but gave {self.error!r}"
        if self.error is not None:
            return f"raised {self.error!r}"
        return next(self._faults(_map(Snapshot.of, arguments), _map(Snapshot.of, expected)), None)

    def _faults(self, arguments: list[Any], expected: list[Any]) -> Iterator[str]:
        for left, proper in zip(_snapshots(self.after), _snapshots(arguments), strict=True):
            if text := difference(left.values, proper):
                yield f"left an operand with {text}"
        specs = as_list(self.op.infer(*_map(lambda each: each.spec, self.before, Snapshot)))
        for found, wanted, spec in zip(self.results, expected, specs, strict=True):
            if found is None or spec is None:
                continue
            kind = (found.values.shape, found.values.dtype.name)
            if kind != (spec.shape, spec.dtype.name):
                yield f"returned {kind}, but the shape rule says {(spec.shape, spec.dtype.name)}"
            yield from self._layout_faults(found, spec)
            if self.op.name in ("svd", "eigh", "lowest_eigh"):  # the sign of each vector is free
                found, wanted = (each._replace(values=abs(each.values)) for each in (found, wanted))
            # The point of log1p is its small results.
            unit = 1e-4 if self.op.name == "log1p" and not spec.dtype.is_complex else 1
            if self._has_fixed_values and (text := difference(found.values, wanted, unit=unit)):
                yield f"returned {text}"

    @property
    def _has_fixed_values(self) -> bool:
        """An op that takes a seed, and not a key and a counter, may draw in its device's way."""
        operands = dict(zip(self.op.operands, self.before, strict=False))
        return self.op.name != "empty" and operands.get("seed") is None

    def _layout_faults(self, result: Snapshot, spec: Spec) -> Iterator[str]:
        shape, _, strides = result.spec
        inputs = list(_snapshots(self.before))
        aliases = bool(result.memory) and any(result.memory[0] in each.memory for each in inputs)
        if isinstance(self.op, ViewOperation):
            if self.parts:  # decomposed, it is a copy that stands in for the view
                return
            steps = zip(shape, strides, spec.strides, strict=True)
            if result.memory and not (aliases and all(n == 1 or a == b for n, a, b in steps)):
                yield f"must alias its input with strides {spec.strides}, and has {strides}"
            return
        if aliases:
            yield "returned an operand's memory, which only views may do"
        follows_inputs = self.op.pointwise and not all(_is_contiguous(each.spec) for each in inputs)
        orders: list[Shape | None] = [None, *[CHANNELS_LAST_ORDER] * (len(shape) == 4)]
        if follows_inputs or not _is_contiguous(spec):
            orders = [memory_order(shape, strides)]
        if not any(is_dense(shape, strides, order) for order in orders):
            yield f"returned strides {strides}, where the shape rule says {spec.strides}"


class Observer:
    """An interceptor that keeps each distinct call, the parts of a decomposition before it."""

    def __init__(self, skips: Skips) -> None:
        self._skips = skips
        self.observations: list[Observation] = []
        self._open: list[Observation] = []
        self._seen: dict[str, Observation] = {}

    def start_sample(self) -> None:
        """Calls like earlier ones count again, because their values differ."""
        self._seen.clear()

    def __call__(
        self, op: Operation, arguments: tuple[Any, ...], proceed: Callable[[], Any]
    ) -> Any:
        if op.name not in OPS:
            return proceed()
        signature = repr((op.name, _map(spec_of, list(arguments))))
        is_new = signature not in self._seen
        if is_new:
            self._seen[signature] = Observation.of(op, arguments)
        observation = self._seen[signature]
        if reason := self._skips.reason(op.name, observation.dtype):
            raise SkippedOp(reason)
        if self._open:
            self._open[-1].parts.append(observation)
        if not is_new:
            return proceed()
        self._open.append(observation)
        try:
            result = proceed()
            observation.finish(arguments, as_list(result))
            return result
        except Exception as error:
            observation.error = error
            raise
        finally:
            self.observations.append(self._open.pop())


def _map(function: Callable[[Any], Any], values: list[Any], kind: type = Tensor) -> list[Any]:
    return [
        _map(function, each, kind)
        if type(each) is list
        else function(each)
        if isinstance(each, kind)
        else each
        for each in values
    ]


def _snapshots(values: list[Any]) -> Iterator[Snapshot]:
    for each in values:
        if type(each) is list:
            yield from each
        elif isinstance(each, Snapshot):
            yield each


def as_list(result: Any) -> list[Any]:
    """The results of an op, however many it has."""
    return list(result) if type(result) is tuple else [] if result is None else [result]


def _is_contiguous(spec: Spec) -> bool:
    return is_dense(spec.shape, spec.strides)


def difference(
    found: HostArray, wanted: Snapshot, roundings: int = 1, unit: float = 1
) -> str | None:
    """Where `found` is first wrong by more than the error of so many ops, if it is.

    The error is relative to the largest expected value, or to `unit` if that is larger.
    """
    expected = wanted.values
    if found.tobytes() == expected.tobytes():
        return None
    same = found == expected
    if tolerance := _TOLERANCE.get(wanted.spec.dtype.to_real()):
        wide = np.complex128 if wanted.spec.dtype.is_complex else np.float64
        with np.errstate(all="ignore"):
            found, expected = found.astype(wide), expected.astype(wide)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=unit)
            same = np.isclose(found, expected, 0, roundings * tolerance * scale, True)
    if same.all():
        return None
    where = tuple(np.argwhere(~same)[0].tolist())
    return f"{found[where]} at {list(where)}, where the reference has {expected[where]}"
