"""Inputs of many shapes, on a device that is compiled for a few."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ctorch.dispatch import HostArray, Shape
from ctorch.dispatch.inference import (
    CompileOptions,
    Executable,
    ModelSource,
    OpenShape,
    Port,
    Runner,
)
from ctorch.npu._ports import InputShapes, chosen_shapes, fits, index_of, is_fixed, shown

Shapes: TypeAlias = tuple[Shape, ...]  # one for each input
Padding: TypeAlias = Mapping[Any, float]


def listed_buckets(ports: Sequence[Port], buckets: Sequence[InputShapes]) -> list[Shapes]:
    """The shapes of every input in each bucket, with the smallest bucket first."""
    if not isinstance(buckets, Sequence) or not buckets:
        raise TypeError(
            "buckets: expected a list with the input shapes of each bucket, such as "
            f"[{{'tokens': [1, 16]}}, {{'tokens': [1, 64]}}], got {buckets!r}"
        )
    listed = (tuple(chosen_shapes("buckets", ports, x, may_be_open=False)) for x in buckets)
    return sorted(dict.fromkeys(listed), key=lambda shapes: sum(map(math.prod, shapes)))


def _pad_values(ports: Sequence[Port], padding: Padding | None) -> dict[int, HostArray]:
    if not isinstance(padding, Mapping | None):
        raise TypeError(
            f"padding: expected a value for each input to pad, such as {{0: {padding}}}"
        )
    values = {}
    for key, value in (padding or {}).items():
        port = ports[index := index_of("padding", ports, key)]
        with np.errstate(all="ignore"):
            values[index] = held = np.asarray(value).astype(port.dtype.numpy)
        if held.ndim or not (port.dtype.is_floating_point or held.item() == value):
            raise ValueError(
                f"padding: {port.name!r} is {port.dtype.name}, and cannot hold {value}"
            )
    return values


class Buckets(Executable):
    """A model that runs each request in the smallest bucket which holds its inputs.

    The smallest is compiled at once, to find any fault early, and the others on first use. Where
    the device `may_share` and the file leaves the sizes open, one executable serves every bucket.
    """

    def __init__(
        self,
        source: ModelSource,
        options: CompileOptions,
        buckets: Sequence[Shapes],
        padding: Padding | None,
        *,
        may_share: bool,
    ) -> None:
        self._source, self._options, self._buckets = source, options, buckets
        self.pad_values = _pad_values(source.inputs, padding)
        self.crops_for = lru_cache(1024)(partial(_crops, source))
        spans = tuple(_span(shapes) for shapes in zip(*buckets, strict=True))
        declared = [port.shape for port in source.inputs]
        self._shared = spans if may_share and all(map(fits, spans, declared)) else None
        self._compiled: dict[tuple[OpenShape, ...], Executable] = {}
        self._compiling = threading.Lock()
        # An input is padded along the dimensions that vary among the buckets or in the file.
        taken = tuple(
            _span([span, declared[index] or span]) if index in self.pad_values else span
            for index, span in enumerate(spans)
        )
        if self.pad_values and all(is_fixed(taken[index]) for index in self.pad_values):
            raise ValueError(
                "padding: no size of these inputs varies; give several buckets, or leave the size "
                "open with dynamic_axes"
            )
        self.inputs = [
            x._replace(shape=shape) for x, shape in zip(source.inputs, taken, strict=True)
        ]
        cases = buckets if taken == spans else [*buckets, taken]
        outputs = zip(*map(source.outputs_for, cases), strict=True)
        self.outputs = [x[0]._replace(shape=_span([port.shape for port in x])) for x in outputs]
        first = self.executable_for(buckets[0])
        if source.needs_fixed_shapes:  # it reads its weights again, and their file may change
            for bucket in buckets:
                self.executable_for(bucket)
        self.optimal_request_count = first.optimal_request_count
        self.loaded_from_cache = first.loaded_from_cache
        self.written_inputs, self.has_state = first.written_inputs, first.has_state

    def create_runner(self) -> Runner:
        return _BucketRunner(self)

    def executable_for(self, bucket: Shapes) -> Executable:
        shapes = self._shared or bucket
        if shapes not in self._compiled:
            with self._compiling:
                if shapes not in self._compiled:
                    options = replace(self._options, input_shapes=shapes)
                    self._compiled[shapes] = self._source.compile(options)
        return self._compiled[shapes]

    def bucket_for(self, shapes: Shapes) -> Shapes:
        for bucket in self._buckets:
            if all(map(self._holds, range(len(shapes)), bucket, shapes)):
                return bucket
        given, *choices = (" ".join(map(shown, each)) for each in (shapes, *self._buckets))
        raise ValueError(
            f"no bucket holds inputs of shapes {given}; the buckets are {', '.join(choices)}. Add "
            "one, or give padding={input: value} for each input that may be filled up"
        )

    def _holds(self, position: int, room: Shape, shape: Shape) -> bool:
        return shape == room or (position in self.pad_values and _is_within(shape, room))


def _is_within(shape: Shape, room: Shape) -> bool:
    return len(shape) == len(room) and all(map(operator.le, shape, room))


def _crops(source: ModelSource, shapes: Shapes, bucket: Shapes) -> list[tuple[Any, ...]]:
    """For each output, the index of its real entries. Slices do where those come first."""
    return [
        tuple(slice(len(each)) for each in places)
        if all(np.array_equal(each, range(len(each))) for each in places)
        else np.ix_(*places)
        for places in source.real_entries(shapes, bucket)
    ]


def _span(shapes: Sequence[OpenShape | None]) -> Any:
    """The shape that is open wherever these differ."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(x[0] if len(set(x)) == 1 else None for x in zip(*known, strict=True))


class _BucketRunner(Runner):
    """Pads the inputs at their ends, and takes the real entries out of the outputs."""

    def __init__(self, buckets: Buckets) -> None:
        self._buckets = buckets
        self._inputs: dict[int, HostArray] = {}
        self._outputs: dict[int, HostArray] = {}
        self._runners: dict[Executable, Runner] = {}
        self._current: Any = None  # the runner of the last run
        self._holds_state = False
        self._crops: list[tuple[Any, ...]] | None = None

    def bind_input(self, index: int, array: HostArray) -> None:
        self._inputs[index] = array

    def bind_output(self, index: int, array: HostArray) -> None:
        self._outputs[index] = array

    def start(self) -> None:
        shapes = tuple(self._inputs[index].shape for index in range(len(self._inputs)))
        bucket = self._buckets.bucket_for(shapes)
        crops = None if shapes == bucket else self._buckets.crops_for(shapes, bucket)
        executable = self._buckets.executable_for(bucket)
        if executable not in self._runners:
            self._runners[executable] = executable.create_runner()
        runner = self._runners[executable]
        for index, array in self._inputs.items():
            runner.bind_input(index, self._padded(index, array, bucket[index]))
        for index, array in self._outputs.items():
            runner.bind_output(index, array)
        if not self._holds_state:
            runner.reset_state()
        elif runner is not self._current:
            runner.take_state(self._current)
        runner.start()
        self._current, self._crops, self._holds_state = runner, crops, self._buckets.has_state

    def wait(self, timeout: float | None) -> bool:
        return self._current.wait(timeout)

    def cancel(self) -> None:
        self._current.cancel()

    def output(self, index: int) -> HostArray:
        array = self._current.output(index)
        return array if self._crops is None else array[(*self._crops[index], ...)]

    def reset_state(self) -> None:
        self._holds_state = False

    def _padded(self, index: int, array: HostArray, shape: Shape) -> HostArray:
        if array.shape == shape:
            return array
        padded = np.full(shape, self._buckets.pad_values[index])
        padded[tuple(map(slice, array.shape))] = array
        return padded
