"""A compiled model, and the four ways to call it."""

from __future__ import annotations

import errno
import os
import warnings
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, get_args

from ctorch.dispatch.devices import device as Device
from ctorch.dispatch.inference import CompileOptions, Performance, Port
from ctorch.npu._background import awaiting, snapshot
from ctorch.npu._buckets import Buckets, Padding, listed_buckets
from ctorch.npu._devices import model_compiler
from ctorch.npu._pool import Pool
from ctorch.npu._ports import InputShapes, chosen_shapes, own_outputs, shown
from ctorch.npu._request import Request
from ctorch.npu._signature import ModuleSignature, Signature


class CompiledModel:
    """The ONNX or OpenVINO IR file at `path`, compiled for one device.

    `device` is a name from `available_devices`. `performance` is "latency" to tune it for one call
    at a time, or "throughput" for many at once.

    `input_shapes`, a list or a dict by name or index, fixes sizes that the file leaves open. An NPU
    needs that, or else `buckets`: a list of such shapes, of which each call uses the smallest that
    fits. `padding` gives, by name or index, the value that an input may be filled up with to fit;
    others must match. `cache_dir` keeps the compiled form for the next process. `properties` are
    OpenVINO's. No other device ever stands in for `device`. Any number of threads may share the
    model.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | Device = "NPU",
        performance: Performance = "latency",
        input_shapes: InputShapes | None = None,
        *,
        buckets: Sequence[InputShapes] | None = None,
        padding: Padding | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        properties: Mapping[str, Any] | None = None,
    ) -> None:
        if performance not in get_args(Performance):
            raise ValueError(
                f"CompiledModel: performance is 'latency' or 'throughput', got {performance!r}"
            )
        if padding is not None and buckets is None:
            raise ValueError("CompiledModel: padding fills an input up to a bucket; pass buckets")
        compiler, file = model_compiler(), Path(path)
        if not file.is_file():
            raise FileNotFoundError(errno.ENOENT, "CompiledModel: no such model file", str(file))
        target = compiler.resolve(str(device))
        source = compiler.read(file)
        runs_open_sizes = compiler.runs_open_sizes(target) and not source.needs_fixed_shapes
        may_be_open = runs_open_sizes or buckets is not None
        shapes = chosen_shapes("input_shapes", source.inputs, input_shapes, may_be_open=may_be_open)
        cache = None if cache_dir is None else Path(cache_dir).expanduser()
        if cache is not None:
            cache.mkdir(parents=True, exist_ok=True)
        self._options = CompileOptions(target, performance, shapes, cache, properties or {})
        if buckets is None:
            self._executable = source.compile(self._options)
        else:
            ports = [
                x._replace(shape=shape) for x, shape in zip(source.inputs, shapes, strict=True)
            ]
            listed = listed_buckets(ports, buckets)
            self._executable = Buckets(
                source, self._options, listed, padding, may_share=runs_open_sizes
            )
        self._pool = Pool(self._executable)
        self._signature = Signature()
        self._was_called = False

    @property
    def device(self) -> str:
        """The name of the device that the model runs on."""
        return self._options.device

    @property
    def inputs(self) -> Sequence[Port]:
        """The name, shape and dtype of each input. A size that may vary is None."""
        return self._executable.inputs

    @property
    def outputs(self) -> Sequence[Port]:
        """The name, shape and dtype of each output. A size that may vary is None."""
        return own_outputs(self._executable)

    @property
    def optimal_request_count(self) -> int:
        """How many requests the device can usefully run at once."""
        return self._executable.optimal_request_count

    @property
    def loaded_from_cache(self) -> bool:
        """Whether `cache_dir` spared the compiling."""
        return self._executable.loaded_from_cache

    def create_request(self) -> Request:
        """A request of your own, to control memory, timing or a stateful model's state."""
        return Request(self._executable, self._signature)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on inputs given by position, by name or as one dict, or as the module took them.

        The result is a CPU tensor, or several. Every call starts from the initial state.
        """
        return self._signature.arrange(self._pool.run(self._values("CompiledModel", inputs, named)))

    def submit(self, /, *inputs: Any, **named: Any) -> Future[Any]:
        """Call the model in the background, on a copy of the inputs.

        This blocks while the pool is full. A call that has not yet begun can be cancelled.
        """
        return self._pool.submit(self._job("submit", inputs, named))

    def infer_async(self, /, *inputs: Any, **named: Any) -> Coroutine[Any, Any, Any]:
        """Call the model without blocking the event loop. The inputs are copied at once."""
        return awaiting(lambda: self._job("infer_async", inputs, named), self._pool.enqueue)

    def map(self, inputs: Iterable[Any]) -> Iterator[Any]:
        """The result for each item, in order, reading only a few items ahead.

        An item is one input, a tuple or list of them, or a dict. An error is raised in its item's
        turn, and cancels the later items, as closing the iterator does.
        """
        pending: deque[Future[Any]] = deque()
        try:
            for future in self._submitting(inputs):
                pending.append(future)
                while pending and (pending[0].done() or len(pending) >= self._pool.capacity):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def _submitting(self, inputs: Iterable[Any]) -> Iterator[Future[Any]]:
        try:
            for item in inputs:
                yield self.submit(*item) if isinstance(item, tuple | list) else self.submit(item)
        except Exception as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            yield failed

    def _values(self, caller: str, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        values = self._signature.flatten(caller, self.inputs, inputs, named)
        if self._executable.has_state and isinstance(self._signature, ModuleSignature):
            if self._was_called:
                warnings.warn(
                    f"{caller}: the module writes to its own tensors, but this call starts from "
                    "their initial values again; call one create_request() to keep the state",
                    stacklevel=3,
                )
            self._was_called = True
        return values

    def _job(
        self, caller: str, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> Callable[[], Any]:
        """A call that can run later, on copies of the inputs."""
        copies = snapshot(caller, self._executable, self._values(caller, inputs, named))
        return lambda: self._signature.arrange(self._pool.run(copies, copy=False))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.dtype.name}{shown(port.shape or ())}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<CompiledModel on {self.device} ({inputs}) -> ({outputs})>"
