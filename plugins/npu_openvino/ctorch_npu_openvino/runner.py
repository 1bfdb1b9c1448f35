"""One OpenVINO request. It sets no callback: those are skipped after a failure or a cancel."""

from __future__ import annotations

import atexit
import contextlib
import math
import weakref
from typing import Any

from ctorch.dispatch import HostArray
from ctorch.dispatch.inference import Runner
from ctorch_npu_openvino.guards import Guards
from ctorch_npu_openvino.library import gate, openvino, reason
from ctorch_npu_openvino.metadata import Bounds
from ctorch_npu_openvino.ports import contents

_LONGEST_WAIT_MS = 2**31 - 1
_runners: weakref.WeakSet[OpenVinoRunner] = weakref.WeakSet()


class OpenVinoRunner(Runner):
    def __init__(self, compiled: Any, guards: Guards, bounds: Bounds) -> None:
        self._request = compiled.create_infer_request()
        self._input_types = [port.element_type for port in compiled.inputs]
        self._output_types = [port.element_type for port in compiled.outputs]
        self._guards, self._bounds = guards, bounds
        self._has_state = bool(self._request.query_state())
        # A request does not keep the arrays that it is given alive, even while it runs.
        self._bound: dict[tuple[str, int], HostArray] = {}
        weakref.finalize(self, _stop, self._request, self._bound).atexit = False
        _runners.add(self)

    def bind_input(self, index: int, array: HostArray) -> None:
        self._request.set_input_tensor(index, _sharing(array, self._input_types[index]))
        self._bound["input", index] = array

    def bind_output(self, index: int, array: HostArray) -> None:
        self._request.set_output_tensor(index, _sharing(array, self._output_types[index]))
        self._bound["output", index] = array

    def start(self) -> None:
        inputs = self._inputs()
        self._bounds.check([each.shape for each in inputs])
        self._guards.check_inputs(inputs)
        with gate:
            self._request.start_async()

    def wait(self, timeout: float | None) -> bool:
        with gate:
            try:
                if timeout is None:
                    self._request.wait()
                elif not self._request.wait_for(math.ceil(min(timeout * 1e3, _LONGEST_WAIT_MS))):
                    return False
            except RuntimeError as error:
                raise RuntimeError(f"inference failed: {reason(error)}") from None
        self._guards.check_run(self._inputs(), self.output)
        return True

    def cancel(self) -> None:
        self._request.cancel()

    def output(self, index: int) -> HostArray:
        return contents(self._request.get_output_tensor(index))

    def reset_state(self) -> None:
        if self._has_state:
            self._request.reset_state()

    def take_state(self, other: Runner) -> None:
        assert isinstance(other, OpenVinoRunner)
        values = {each.name: each.state for each in other._request.query_state()}
        for variable in self._request.query_state():
            variable.state = values[variable.name]

    def _inputs(self) -> list[HostArray]:
        return [self._bound["input", index] for index in range(len(self._input_types))]


def _sharing(array: HostArray, element_type: Any) -> Any:
    module = openvino()
    bits = array.view(f"u{array.itemsize}")  # OpenVINO does not know NumPy's bfloat16
    return module.Tensor(bits, module.Shape(array.shape), element_type)


def _stop(request: Any, bound: dict[tuple[str, int], HostArray]) -> None:
    """End any run of a request that is dropped, before the memory in `bound` goes."""
    with contextlib.suppress(RuntimeError), gate:
        request.cancel()
        request.wait()


@atexit.register
def _stop_all() -> None:
    gate.close()  # first, so that no daemon thread starts another run
    for runner in list(_runners):
        _stop(runner._request, runner._bound)
