"""A compiled model, and the four ways to call it."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, get_args

from ctorch import Tensor
from ctorch.dispatch import HostArray
from ctorch.dispatch.devices import device as Device
from ctorch.dispatch.inference import CompileOptions, Performance, Port
from ctorch.npu._devices import model_compiler
from ctorch.npu._pool import Pool
from ctorch.npu._ports import InputShapes, by_position, fixed_shapes, host_array
from ctorch.npu._request import Request, Watch


class CompiledModel:
    """An ONNX or OpenVINO IR file, compiled for one device and fixed input shapes.

    `input_shapes` is a list, or a dict by name or index; it is needed where the file leaves sizes
    open. `cache_dir` keeps the compiled form for the next process. `properties` are OpenVINO's.
    No other device ever stands in for `device`. Any number of threads may share the model.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | Device = "NPU",
        performance: Performance = "latency",
        input_shapes: InputShapes | None = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        properties: Mapping[str, Any] | None = None,
    ) -> None:
        if performance not in get_args(Performance):
            raise ValueError(
                f"CompiledModel: performance is 'latency' or 'throughput', got {performance!r}"
            )
        compiler, file = model_compiler(), Path(path)
        if not file.is_file():
            raise FileNotFoundError(errno.ENOENT, "CompiledModel: no such model file", str(file))
        target = compiler.resolve(str(device))
        source = compiler.read(file)
        shapes = fixed_shapes(source.inputs, input_shapes)
        cache = None if cache_dir is None else Path(cache_dir).expanduser()
        if cache is not None:
            cache.mkdir(parents=True, exist_ok=True)
        self._options = CompileOptions(target, performance, shapes, cache, properties or {})
        self._executable = source.compile(self._options)
        self._pool = Pool(self._executable)
        self._arrange: Callable[[list[Tensor]], Any] = _one_or_tuple

    @property
    def device(self) -> str:
        """The name of the device that the model runs on."""
        return self._options.device

    @property
    def inputs(self) -> Sequence[Port]:
        """The name, shape and dtype of each input."""
        return self._executable.inputs

    @property
    def outputs(self) -> Sequence[Port]:
        """The name, shape and dtype of each output. A size that depends on the data is None."""
        return self._executable.outputs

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
        return Request(self._executable)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on inputs given by position, by name or as one dict.

        The result is a CPU tensor, or a tuple of them. Every call starts from the initial state.
        """
        values = by_position("CompiledModel", self.inputs, inputs, named)
        return self._arrange(self._pool.run(self._arrays("CompiledModel", values)))

    def submit(self, /, *inputs: Any, **named: Any) -> Future[Any]:
        """Call the model in the background, on a copy of the inputs.

        This blocks while the pool is full. A call that has not yet begun can be cancelled.
        """
        values = by_position("submit", self.inputs, inputs, named)
        copies = [array.copy() for array in self._arrays("submit", values)]
        return self._pool.submit(lambda: self._arrange(self._pool.run(copies, copy=False)))

    async def infer_async(self, /, *inputs: Any, **named: Any) -> Any:
        """Call the model without blocking the event loop.

        The inputs are read when their turn comes, so leave them unchanged until this returns.
        """
        import asyncio  # late: it is slow to import, and whoever awaits this has done so

        values = by_position("infer_async", self.inputs, inputs, named)
        arrays = self._arrays("infer_async", values)
        watch = Watch(zip(self.inputs, values, strict=True))
        outputs = await asyncio.wrap_future(self._pool.enqueue(lambda: self._pool.run(arrays)))
        watch.check()
        return self._arrange(outputs)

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

    def _arrays(self, caller: str, values: Sequence[Any]) -> list[HostArray]:
        return [host_array(caller, *pair) for pair in zip(self.inputs, values, strict=True)]

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.dtype.name}{list(port.shape or ())}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<CompiledModel on {self.device} ({inputs}) -> ({outputs})>"


def _one_or_tuple(outputs: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
