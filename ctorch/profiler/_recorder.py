"""Turning ops, module calls, labels and backward passes into events."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

from ctorch.dispatch import Handle, bool_, device, registry
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd.graph import Node, Output
from ctorch.frontend.autograd.observers import visitor
from ctorch.frontend.calling.calls import check
from ctorch.frontend.calling.interceptors import active_interceptors, intercepting
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.lines import users_frames, users_line
from ctorch.frontend.core.modes import capturing, get_mode
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import (
    Module,
    register_module_forward_hook,
    register_module_forward_pre_hook,
)
from ctorch.profiler._blocks import Block, Origin, block_behind, block_of, ledger
from ctorch.profiler._event import FunctionEvent, Interval, Kind
from ctorch.profiler._timeline import next_id, now, timeline
from ctorch.utils.flop_counter import flops_of

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(eq=False)
class Recorder:
    """An interceptor that gives `take` each event as it ends, from `start` to `stop`.

    The innermost recorder does the work for all. With `marks`, ops on a device that has streams
    get a timing event on either side; with `waits`, that device is also waited for after each op.
    """

    take: Callable[[FunctionEvent], None]
    shapes: bool = False
    memory: bool = False
    stacks: bool = False
    flops: bool = False
    marks: bool = False
    waits: bool = False
    _first_id: int = 0
    _undo: ExitStack | None = field(default=None, init=False)

    def start(self) -> None:
        if capturing.get() is not None:
            raise RuntimeError(
                "profile: ops do not run while a plan is captured; put the block around the call "
                "of the compiled function"
            )
        if self._undo is not None:
            raise RuntimeError("profile: it is running already; make another to nest them")
        if self.memory:
            ledger.add_live_blocks()
        if not active_profiles():
            timeline.forget_paths()
        self._first_id = next_id()
        self._undo = undo = ExitStack()
        undo.enter_context(intercepting(self))
        undo.enter_context(register_module_forward_pre_hook(self._enter_module))
        undo.enter_context(register_module_forward_hook(self._leave_module, always_call=True))
        visitor.set(_visit_node)

    def stop(self) -> None:
        undo, self._undo = self._undo, None
        if undo is None:
            return
        undo.close()
        with _clock_stopped():
            for event in timeline.unfinished():
                self._offer(event)
        if not active_profiles():
            visitor.set(None)
            timeline.drop_open_events()

    def _offer(self, event: FunctionEvent) -> None:
        if event.id > self._first_id:
            self.take(event)

    def _enter_module(self, module: Module, args: object) -> None:
        if active_profiles()[-1:] == [self]:
            with _clock_stopped():
                path = timeline.path_of(module)
                timeline.begin(module, "module", path, path)

    def _leave_module(self, module: Module, args: object, output: object) -> None:
        if active_profiles()[-1:] in ([self], []):  # a compiled call may have hidden it since
            _end(module)

    def __call__(
        self, op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]
    ) -> Any:
        timeline.pause()
        recorders = active_profiles()
        if recorders[-1] is self:
            return _OpRun(recorders, op, arguments).run(proceed)
        timeline.resume()
        return proceed()


class _OpRun:
    """The event of one op. The clock runs only while the op does."""

    def __init__(self, recorders: list[Recorder], op: Operation, arguments: Sequence[Any]) -> None:
        self._recorders, self._op, self._arguments = recorders, op, arguments
        self._key: Key = check(op, arguments)[0]

    def run(self, proceed: Callable[..., Any]) -> Any:
        recorders, key = self._recorders, self._key
        event, result = self._begin(), None
        kernels = [
            functools.partial(self._serve, event, plugin.name, kernel.function)
            for plugin, kernel in registry.kernels_for(self._op, key.device.type, key.dtype)
        ]
        timeline.resume()
        try:
            result = proceed(kernels)
            if key.backend.streams is None or any(each.waits for each in recorders):
                key.backend.synchronize(key.device)
            return result
        finally:
            timeline.pause()
            if result is not None:
                self._note_result(event, result)
            _deliver(timeline.end(self), recorders)
            timeline.resume()

    def _begin(self) -> FunctionEvent:
        recorders, arguments = self._recorders, self._arguments
        event = timeline.begin(self, "op", self._op.name)
        event.kernel, event.device = "decomposition", str(self._key.device)
        if any(each.shapes for each in recorders):
            event.input_shapes = list(map(_shape_of, arguments))
        if any(each.stacks for each in recorders):
            event.stack = _stack()
        if any(each.memory for each in recorders):  # an operand may have been made without an op
            _note_blocks(event, _blocks_in(arguments), are_new=False)
        return event

    def _serve(
        self, event: FunctionEvent, plugin: str, kernel: Callable[..., Any], *handles: Any
    ) -> Any:
        streams = self._key.backend.streams
        if streams is None or not any(each.marks for each in self._recorders):
            result, marks = kernel(*handles), None
        else:
            stream = streams.current(self._key.device)
            before = stream.mark(timing=True)
            result = kernel(*handles)
            marks = before, stream.mark(timing=True)
        if result is not NotImplemented:
            event.kernel, event.marks = plugin, marks
        return result

    def _note_result(self, event: FunctionEvent, result: Any) -> None:
        # A decomposition's products have events of their own.
        if event.kernel != "decomposition" and any(each.flops for each in self._recorders):
            event.flops = flops_of(self._op, self._arguments, result)
        if any(each.memory for each in self._recorders):
            _note_blocks(event, _blocks_in([result]), are_new=True)


def active_profiles() -> list[Recorder]:
    """The recorders that are running, from the outermost to the innermost."""
    return [each for each in active_interceptors() if type(each) is Recorder]


def record_plan(
    run: Callable[[], tuple[Sequence[Handle], Sequence[tuple[str, str, float]]]],
    where: device,
    output_devices: Sequence[device],
) -> Sequence[Handle]:
    """Return the outputs of `run`, and make an event of each part that it has timed on `where`."""
    recorders = active_profiles()
    with _clock_stopped():
        outputs, parts = run()
        is_queued = registry.backend_for(where.type).streams is not None
        start = now() - sum(seconds for _, _, seconds in parts) * 1e6
        for position, (name, kernel, seconds) in enumerate(parts, 1):
            event = timeline.begin(run, "op", name)
            timeline.advance(seconds * 1e6)
            event.kernel, event.device = kernel, str(where)
            if is_queued and any(each.marks for each in recorders):
                event.device_start, event.self_device_time_total = start, seconds * 1e6
            if position == len(parts) and any(each.memory for each in recorders):
                keys = (registry.key_for(each, bool_) for each in output_devices)
                _note_blocks(event, map(block_of, outputs, keys), are_new=True)
            timeline.end(run)
            event.time_range = Interval(start, start := start + seconds * 1e6)
            _deliver(event, recorders)
    return outputs


class record_function:
    """Give a block, or each call of a decorated function, an event called `name` in a profile.

    `args` is further text, which the trace shows with it. Outside a profile it does nothing.
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"record_function: the name must be a string, got {name!r}")
        self.name, self.args = name, args
        self._depth = 0

    def __enter__(self) -> Self:
        if get_mode().interceptor is not None and active_profiles():
            self._depth += 1
            _begin(self, "label", self.name).args = self.args
        return self

    def __exit__(self, *exception: object) -> None:
        if self._depth:
            self._depth -= 1
            _end(self)

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def labelled(*args: Any, **kwargs: Any) -> Any:
            with record_function(self.name, self.args):
                return function(*args, **kwargs)

        return cast(Function, labelled)


@contextmanager
def _clock_stopped() -> Iterator[None]:
    timeline.pause()
    try:
        yield
    finally:
        timeline.resume()


def _begin(owner: object, kind: Kind, name: str, module: str | None = None) -> FunctionEvent:
    with _clock_stopped():
        return timeline.begin(owner, kind, name, module)


def _end(owner: object) -> None:
    with _clock_stopped():
        _deliver(timeline.end(owner), active_profiles())


def _deliver(event: FunctionEvent | None, recorders: Sequence[Recorder]) -> None:
    if event is not None:
        for each in recorders:
            each._offer(event)


def _visit_node(backward_pass: object, node: Node | None) -> None:
    """End the event of the pass's last node, and begin one for `node`."""
    _end(backward_pass)
    if node is not None and type(node) is not Output and active_profiles():
        _begin(backward_pass, "node", node.name(), timeline.module_behind(node))


def _shape_of(argument: object) -> list[Any]:
    if type(argument) is list:
        return list(map(_shape_of, argument))
    return list(argument._handle.shape) if isinstance(argument, Tensor) else []


def _stack() -> list[str]:
    return [
        f"{frame.f_code.co_filename}({frame.f_lineno}): {frame.f_code.co_name}"
        for frame in users_frames()
    ]


def _blocks_in(values: Iterable[Any]) -> Iterator[Block | None]:
    for value in values:
        if type(value) in (list, tuple):
            yield from _blocks_in(value)
        elif isinstance(value, Tensor):
            yield block_behind(value)


def _note_blocks(event: FunctionEvent, blocks: Iterable[Block | None], are_new: bool) -> None:
    for block in blocks:
        if block is not None and block not in ledger:
            ledger.add(block, Origin(event.module, users_line()))
            if are_new:
                ledger.charge(block.device, block.nbytes)
    event.allocated = ledger.allocated[event.device]
