"""Building and running cuDNN's graphs, through its Python frontend."""

from __future__ import annotations

import importlib
import importlib.util
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import cupy
from cuda import pathfinder
from cupy.cuda import get_current_stream, runtime

from ctorch.dispatch import (
    OutOfMemoryError,
    bfloat16,
    dtype,
    float16,
    float32,
    float64,
    int64,
    preferences,
)
from ctorch_cuda_cupy.runtime import memory
from ctorch_cuda_cupy.runtime.arrays import Array, Layout
from ctorch_cuda_cupy.runtime.planning import Routine
from ctorch_cuda_cupy.runtime.workspace import unrehearsed

_TYPES = {
    float16: "HALF",
    bfloat16: "BFLOAT16",
    float32: "FLOAT",
    float64: "DOUBLE",
    int64: "INT64",
}
_MOST_TIMED_PLANS = 10
_TIMED_RUNS = 3
_lock = threading.Lock()  # a handle serves one call at a time
_used: ContextVar[set[object] | None] = ContextVar("used", default=None)


@cache
def frontend() -> Any:
    """The module `cudnn`, or None."""
    if importlib.util.find_spec("cudnn") is None:
        return None
    try:
        # cuDNN ends the process if it misses one of the first three; here that is an exception.
        for name in ("cudart", "cublasLt", "nvrtc", "cudnn"):
            pathfinder.load_nvidia_dynamic_lib(name)
        module = importlib.import_module("cudnn")
        module.backend_version()
    except (ImportError, OSError, RuntimeError) as error:
        _warn(f"it failed to load ({error})")
        return None
    return module


def _warn(reason: str) -> None:
    warnings.warn(f"running without cuDNN, more slowly: {reason}", RuntimeWarning, stacklevel=2)


@cache
def handle(device: int) -> Any:
    """None if this cuDNN cannot use the device."""
    try:
        return frontend().create_handle()
    except RuntimeError as error:
        _warn(f"it cannot start on cuda:{device} ({error})")
        return None


def target() -> dict[str, Any]:
    """What tells a new graph of its device."""
    return {"handle": _bound_handle(runtime.getDevice())}


def _bound_handle(device: int) -> Any:
    """cuDNN needs a current context, which a thread lacks until it has used the device."""
    runtime.setDevice(device)
    return handle(device)


def is_usable() -> bool:
    enabled = preferences.current.vendor_layers
    return enabled and frontend() is not None and None not in target().values()


@contextmanager
def collecting() -> Iterator[set[object]]:
    """Collect the plans that this thread runs in the block, since their kernels go with them."""
    token = _used.set(plans := set[object]())
    try:
        yield plans
    finally:
        _used.reset(token)


def build(
    describe: Callable[..., Sequence[Any]],
    inputs: Sequence[Layout],
    outputs: Sequence[Layout],
    draws: bool = False,
) -> Routine | None:
    """The launch, on inputs and then outputs, of the nodes that `describe(graph, *inputs)` adds.

    It is None if cuDNN has no plan. Each array must be aligned. A graph that `draws` keeps the
    heuristics' plan, since another might round the probability otherwise.
    """
    cudnn, element = frontend(), inputs[0].dtype
    wide = _type(float64 if element is float64 else float32)
    graph = cudnn.pygraph(
        io_data_type=_type(element), intermediate_data_type=wide, compute_data_type=wide, **target()
    )
    tensors = [
        graph.tensor(dim=list(each.shape), stride=list(each.strides), data_type=_type(each.dtype))
        for each in inputs
    ]
    for tensor, layout in zip(describe(graph, *tensors), outputs, strict=True):
        tensor.set_output(True).set_dim(list(layout.shape)).set_stride(list(layout.strides))
        tensors.append(tensor.set_data_type(_type(layout.dtype)))
    for number, tensor in enumerate(tensors, 1):
        tensor.set_uid(number)
    try:
        with _lock:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes(_forbidden(element))
            graph.check_support()
            graph.build_plans()
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError):
        return None
    return _Launch(graph, may_change=not draws)


def _type(element: dtype) -> Any:
    return getattr(frontend().data_type, _TYPES[element])


def _forbidden(element: dtype) -> list[Any]:
    chosen, names = preferences.current, ["DOWN_CONVERT_INPUTS"]
    if element is float32 and not chosen.convolution_tf32:
        names.append("TENSOR_CORE")
    if chosen.wants_repeatable:
        names.append("NONDETERMINISTIC")
    return [getattr(frontend().numerical_note, name) for name in names]


class _Launch:
    def __init__(self, graph: Any, may_change: bool) -> None:
        self._graph, self._may_change = graph, may_change
        self._device = runtime.getDevice()
        self._plan: int | None = None  # the heuristics' choice
        self._workspace_bytes = graph.get_workspace_size()
        chosen = preferences.current
        self._must_time = may_change and chosen.benchmark and not chosen.wants_repeatable

    def __call__(self, *arrays: Array) -> None:
        if (used := _used.get()) is not None:
            used.add(self)
        if self._must_time and not get_current_stream().is_capturing():
            self._must_time = False
            with unrehearsed():
                self._choose(arrays)
        try:
            self._run(arrays, self._plan, self._workspace_bytes)
        except OutOfMemoryError:
            if not (self._may_change and self._run_leaner(arrays)):
                raise

    def _run_leaner(self, arrays: Sequence[Array]) -> bool:
        """Run, and keep, the likeliest plan whose workspace fits. Return whether there is one."""
        too_many, count = self._workspace_bytes, self._graph.get_execution_plan_count()
        for plan, workspace_bytes in self._plans(count):
            if workspace_bytes < too_many:
                with suppress(OutOfMemoryError):
                    self._run(arrays, plan, workspace_bytes)
                    self._plan, self._workspace_bytes = plan, workspace_bytes
                    return True
                too_many = workspace_bytes
        self._plan, self._workspace_bytes = next(self._plans(count))  # building one selects it
        return False

    def _plans(self, most: int) -> Iterator[tuple[int, int]]:
        """Build the first `most` plans, and give each usable one's index and workspace in bytes."""
        graph = self._graph
        for plan in range(min(graph.get_execution_plan_count(), most)):
            try:
                with _lock:
                    graph.build_plan_at_index(plan)
            except (frontend().cudnnGraphNotSupportedError, RuntimeError):
                continue
            yield plan, graph.get_workspace_size_plan_at_index(plan)

    def _run(self, arrays: Sequence[Array], plan: int | None, workspace_bytes: int) -> None:
        workspace = memory.allocate(workspace_bytes, self._device)
        addresses = {number: array.pointer for number, array in enumerate(arrays, 1)}
        session = _bound_handle(self._device)
        with _lock:
            frontend().set_stream(handle=session, stream=get_current_stream().ptr)
            if plan is None:
                self._graph.execute(addresses, workspace.ptr, handle=session)
            else:
                self._graph.execute_plan_at_index(addresses, workspace.ptr, plan, handle=session)

    def _choose(self, arrays: Sequence[Array]) -> None:
        """Time the likeliest plans on the first call's own arrays."""
        least = math.inf
        unusable = (frontend().cudnnGraphNotSupportedError, RuntimeError, OutOfMemoryError)
        for plan, workspace_bytes in self._plans(_MOST_TIMED_PLANS):
            with suppress(*unusable):
                self._run(arrays, plan, workspace_bytes)
                start = get_current_stream().record()
                for _ in range(_TIMED_RUNS):
                    self._run(arrays, plan, workspace_bytes)
                end = get_current_stream().record()
                end.synchronize()
                if (time := cupy.cuda.get_elapsed_time(start, end)) < least:
                    least, self._plan, self._workspace_bytes = time, plan, workspace_bytes
