"""A request: the inputs, the outputs and the state of one inference at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import CancelledError
from copy import copy as duplicate
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

import ctorch
from ctorch import Tensor
from ctorch.dispatch import HostArray
from ctorch.dispatch.inference import Executable, Port
from ctorch.frontend.calling.mutation import check_write
from ctorch.frontend.core import stand_ins
from ctorch.npu._background import awaiting, snapshot
from ctorch.npu._ports import PortKey, host_array, index_of, is_fixed, own_outputs, shared_array
from ctorch.npu._signature import Signature

Destination = TypeVar("Destination")


class _Watch:
    """Notices writes to the tensors among some inputs. Those of other libraries go unseen."""

    def __init__(self, inputs: Iterable[tuple[Port, Any]]) -> None:
        self._seen = [
            (port, value, value._version) for port, value in inputs if isinstance(value, Tensor)
        ]

    def check(self) -> None:
        for port, tensor, version in self._seen:
            if tensor._version != version:
                raise RuntimeError(
                    f"input {port.name!r} was written to while the request was using it, so the "
                    "result is void; wait for the request first, or give it a copy"
                )


@dataclass
class _Run:
    watch: _Watch
    is_over: bool = False
    is_cancelled: bool = False
    failure: Exception | None = None


@dataclass
class _Loan:
    """Memory of the caller's that a port is bound to."""

    owner: Any
    array: HostArray


class Request:
    """Runs a compiled model, one inference at a time. `CompiledModel.create_request` makes one.

    Inputs stay set from run to run, and so does the model's state. After any error the request can
    be used again, although a run that broke off makes `reset_state` necessary.
    """

    def __init__(self, executable: Executable, signature: Signature) -> None:
        self._executable, self._signature = executable, signature
        self._inputs, self._outputs = executable.inputs, own_outputs(executable)
        self._runner = executable.create_runner()
        self._lock = threading.RLock()
        self._copies: dict[int, HostArray] = {}
        self._lent_inputs: dict[int, _Loan] = {}
        self._lent_outputs: dict[int, _Loan] = {}
        self._run: _Run | None = None
        self._is_state_void = False
        self._calling = threading.Lock()

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run as the model is called, but from the state that the last run left."""
        values = self._signature.flatten("Request", self._inputs, inputs, named)
        return self._signature.arrange(self._call(values))

    def infer_async(self, /, *inputs: Any, **named: Any) -> Coroutine[Any, Any, Any]:
        """Call the request without blocking the event loop. The inputs are copied at once.

        A task that is cancelled lets its run end first, so that the request is free afterwards.
        """

        def job() -> Callable[[], Any]:
            values = self._signature.flatten("infer_async", self._inputs, inputs, named)
            copies = snapshot("infer_async", self._executable, values)
            return lambda: self._signature.arrange(self._call(copies, copy=False))

        return awaiting(job)

    def set_input(self, port: PortKey, value: Any, *, copy: bool = True) -> None:
        """Set an input, by index or name, to a tensor or any other DLPack producer.

        With `copy=False`, every run reads the very memory of `value`, which is kept alive.
        """
        index = index_of("set_input", self._inputs, port)
        if index in self._executable.written_inputs:
            _check_destination("set_input", value)
            if copy:
                raise ValueError(
                    f"set_input: the model writes to {self._inputs[index].name!r}, and a copy "
                    "would lose that; pass copy=False"
                )
        array = (host_array if copy else shared_array)("set_input", self._inputs[index], value)
        with self._lock:
            self._check_idle("set_input")
            if not copy:
                _check_apart("set_input", array, self._lent_outputs.values())
                self._runner.bind_input(index, array)
                self._lent_inputs[index] = _Loan(value, array)
                self._copies.pop(index, None)
            elif index in self._copies and self._copies[index].shape == array.shape:
                np.copyto(self._copies[index], array)
            else:
                own = array.copy()
                self._runner.bind_input(index, own)
                self._copies[index] = own
                self._lent_inputs.pop(index, None)

    def set_output(self, port: PortKey, destination: Any) -> None:
        """Have every run write an output straight to `destination`, which is kept alive.

        None ends the loan. The results of the last run are forgotten.
        """
        index = index_of("set_output", self._outputs, port)
        described: Any = self._outputs[index]
        if not is_fixed(described.shape):
            raise ValueError(
                f"set_output: the shape of {described.name!r} depends on the data or the inputs; "
                "use output()"
            )
        if destination is None:
            array = np.empty(described.shape, described.dtype.numpy)
        else:
            _check_destination("set_output", destination)
            array = shared_array("set_output", described, destination)
        with self._lock:
            self._check_idle("set_output")
            others = [loan for each, loan in self._lent_outputs.items() if each != index]
            _check_apart("set_output", array, [*others, *self._lent_inputs.values()])
            self._runner.bind_output(index, array)
            self._lent_outputs[index] = _Loan(destination, array)
            self._run = None

    def start_async(self) -> None:
        """Begin an inference and return at once. `wait` tells how it went."""
        with self._lock:
            self._check_idle("start_async")
            if len(self._copies) + len(self._lent_inputs) < len(self._inputs):
                unset = [
                    repr(port.name)
                    for index, port in enumerate(self._inputs)
                    if index not in self._copies and index not in self._lent_inputs
                ]
                raise RuntimeError(f"input {', '.join(unset)} is not set; call set_input() first")
            if self._is_state_void:
                raise RuntimeError(
                    "the last run failed or was cancelled, and may have spoilt the model's state; "
                    "call reset_state()"
                )
            self._check_written_apart({index: x.array for index, x in self._lent_inputs.items()})
            lent = self._lent_inputs.items()
            watch = _Watch((self._inputs[index], loan.owner) for index, loan in lent)
            for loan in self._lent_outputs.values():
                _note_write(loan.owner)
            earlier, self._run = self._run, _Run(watch)
            try:
                self._runner.start()
            except Exception:  # after an interrupt it has started, and must count as busy
                self._run = earlier
                raise

    def infer(self) -> None:
        """Run an inference and wait for it."""
        self.start_async()
        self.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the inference. False if it is still running after `timeout` seconds.

        Raises its error if it failed, and `concurrent.futures.CancelledError` after `cancel`.
        """
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"wait: the timeout must be None or at least 0, got {timeout}")
        run = self._run
        if run is None:
            raise RuntimeError("nothing has been started; call infer() or start_async() first")
        if not self._settle(run, timeout):
            return False
        if run.is_cancelled:
            raise CancelledError("the inference was cancelled")
        if run.failure is not None:
            raise duplicate(run.failure)  # since each raise would add to one traceback
        return True

    def ready(self) -> bool:
        """Whether an inference was started and has ended, well or not. This never blocks."""
        run = self._run
        return run is not None and self._settle(run, 0)

    def cancel(self) -> bool:
        """Stop the inference, and return once it has stopped. False if none was running."""
        with self._lock:
            run = self._run
            if run is None or self._settle(run, 0):
                return False
            run.is_cancelled = True
            self._runner.cancel()
        return self._settle(run, None)

    def output(self, port: PortKey = 0, *, copy: bool = True) -> Tensor:
        """An output of the finished inference, as a CPU tensor that later runs leave alone.

        With `copy=False` it is the memory that the run wrote to, and the next will overwrite.
        """
        index = index_of("output", self._outputs, port)
        with self._lock:
            array = self._result("output", index)
            if copy:
                return ctorch.from_numpy(array.copy())
            if index in self._lent_outputs:
                return ctorch.from_numpy(self._lent_outputs[index].array)
            if array.shape != self._outputs[index].shape:
                raise BufferError("output: this output moves as its shape changes; use copy=True")
            return ctorch.from_numpy(array)

    def output_into(self, port: PortKey, destination: Destination) -> Destination:
        """Copy an output of the finished inference into a tensor or array, and return that."""
        index = index_of("output_into", self._outputs, port)
        _check_destination("output_into", destination)
        with self._lock:
            array = self._result("output_into", index)
            described = self._outputs[index]._replace(shape=array.shape)
            target = host_array("output_into", described, destination, in_place=True)
            if not target.flags.writeable:
                raise BufferError("output_into: the destination is read-only")
            np.copyto(target, array)
        _note_write(destination)
        return destination

    def reset_state(self) -> None:
        """Put the variables that a stateful model carries between runs back to their start."""
        with self._lock:
            self._check_idle("reset_state")
            self._runner.reset_state()
            self._is_state_void = False

    def _call(self, values: Sequence[Any], *, copy: bool = True) -> list[Tensor]:
        """Set every input, run, and give every output."""
        if not self._calling.acquire(blocking=False):
            raise RuntimeError(
                "the request is busy; make one for each caller with create_request()"
            )
        try:
            written = self._written_arrays(values)
            for index, value in enumerate(values):
                if index in written:  # by way of a copy, so that any layout will do
                    self.set_input(index, written[index].copy(), copy=False)
                else:
                    self.set_input(index, value, copy=copy)
            self.start_async()
            try:
                self.wait()
            finally:
                self.cancel()  # it is still running only after an interrupt
            for index, array in written.items():
                np.copyto(array, self._lent_inputs[index].array)
                _note_write(values[index])
            return [self.output(index) for index in range(len(self._outputs))]
        finally:
            self._calling.release()

    def _written_arrays(self, values: Sequence[Any]) -> dict[int, HostArray]:
        """The very memory of each value that the model writes to."""
        written = self._executable.written_inputs
        if not written:
            return {}
        arrays = {
            index: host_array("CompiledModel", port, value, in_place=index in written)
            for index, (port, value) in enumerate(zip(self._inputs, values, strict=True))
        }
        for index in written:
            _check_destination("CompiledModel", values[index])
            if not arrays[index].flags.writeable:
                raise BufferError(
                    f"the model writes to {self._inputs[index].name!r}, which is read-only"
                )
        self._check_written_apart(arrays)
        return {index: arrays[index] for index in written}

    def _check_written_apart(self, arrays: dict[int, HostArray]) -> None:
        for index in self._executable.written_inputs:
            if any(np.shares_memory(arrays[index], x) for i, x in arrays.items() if i != index):
                raise BufferError(
                    f"the model writes to {self._inputs[index].name!r}, which overlaps another "
                    "input; use separate memory"
                )

    def _result(self, caller: str, index: int) -> HostArray:
        self._check_idle(caller)
        self.wait()
        return self._runner.output(index)

    def _check_idle(self, caller: str) -> None:
        if self._run is not None and not self._settle(self._run, 0):
            raise RuntimeError(
                f"{caller}: the request is busy; wait() for it or cancel() it, or make another "
                "with create_request()"
            )

    def _settle(self, run: _Run, timeout: float | None) -> bool:
        """Whether `run` is over within `timeout`. The first thread to see that records how."""
        if run.is_over:
            return True
        failure = None
        try:
            with self._lock:  # so that a run which is being started has been
                pass
            if not self._runner.wait(timeout):
                return run.is_over
            run.watch.check()
        except Exception as error:
            failure = duplicate(error)  # without the traceback, which would hold this request
        with self._lock:
            if not run.is_over:
                if failure is None and not run.is_cancelled:
                    self._write_back()
                else:
                    self._is_state_void = self._executable.has_state
                run.failure, run.is_over = failure, True
        return True

    def _write_back(self) -> None:
        """Give each input that the model writes to its new value."""
        written = self._executable.written_inputs
        values = [self._runner.output(len(self._outputs) + i).copy() for i in range(len(written))]
        for index, value in zip(written, values, strict=True):
            np.copyto(self._lent_inputs[index].array, value)
            _note_write(self._lent_inputs[index].owner)


def _check_apart(caller: str, array: HostArray, loans: Iterable[_Loan]) -> None:
    if any(np.may_share_memory(array, loan.array) for loan in loans):
        raise BufferError(f"{caller}: an output would overlap another port; use separate memory")


def _check_destination(caller: str, destination: Any) -> None:
    if isinstance(destination, np.generic):
        raise TypeError(f"{caller}: a NumPy scalar cannot be written to; pass an array")
    if isinstance(destination, Tensor):
        if destination.requires_grad:
            raise RuntimeError(f"{caller}: the tensor requires grad; pass tensor.detach()")
        check_write(caller, destination, source_is_tracked=False)
        stand_ins.expose(destination)


def _note_write(destination: Any) -> None:
    """Let autograd see that a tensor which it may have saved is overwritten."""
    if isinstance(destination, Tensor):
        stand_ins.after_write(destination)
