"""One recorded call of a compiled function: its segments, and the graph breaks between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from threading import RLock, get_ident
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ctorch.dispatch import Handle
from ctorch.dispatch.forking import at_fork
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd.graph import AccumulateGrad, Node
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import stand_ins
from ctorch.frontend.core.deferral import CompiledCall, Pending, compiling, live
from ctorch.frontend.core.handles import wrap
from ctorch.frontend.core.lines import Line, users_line
from ctorch.frontend.core.modes import Mode, capturing, get_mode, set_mode
from ctorch.frontend.core.storage import mark_shared
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.conversion import CLONE
from ctorch.frontend.tensor import Tensor
from ctorch.nn.parameter import Parameter
from ctorch.plan._compiler import kernel_settings
from ctorch.plan._errors import CaptureError, refusal
from ctorch.plan._ir import Value
from ctorch.plan._program import run_program
from ctorch.plan.deferred._backends import Lost, guard_backends
from ctorch.plan.deferred._backward import Graph
from ctorch.plan.deferred._history import History
from ctorch.plan.deferred._running import at_once, interpret, is_running
from ctorch.plan.deferred._segment import CannotWait, GiveUp, Segment
from ctorch.plan.deferred._tape import CompiledTape, Tape, prune

if TYPE_CHECKING:
    from ctorch.plan.deferred._function import DeferringFunction

_MOST_OPS = 50_000  # in one segment
_MOST_EVENTS = 200
_MOST_IDLE_BYTES = 4 << 20  # a larger workspace is freed before ops run eagerly
_MOST_COPIED_PARAMETER_BYTES = (
    1 << 20
)  # beyond that, copying shared weights costs more than it gains

# Held to record an op or to close a segment, and never needed to run one.
_lock = RLock()


class Break(NamedTuple):
    """Why the pending ops had to run before the call's end, and where."""

    cause: str
    line: Line


class Ran(NamedTuple):
    """A segment that has run, and whether it did so as a plan."""

    tape: Tape
    size: int
    was_planned: bool


class RecordedCall(CompiledCall):
    """A context manager, in which ops are deferred for as long as `history` says that it pays.

    Reading a value starts a new *stretch*, for which that is decided afresh, since shapes after a
    mask may keep changing while those before it do not. With no `history`, nothing is deferred.
    """

    segment: Segment | None = None
    departure = ""  # why it last gave up deferring
    used_a_plan = ran_backward = _gives_up = False
    _stretch = -1
    _planned = _interpreted = 0  # the ops of this stretch
    _copied_parameter_bytes = 0
    _error: BaseException | None = None  # what is yet to reach the function's thread
    _refusal: CaptureError | None = None

    def __init__(self, function: DeferringFunction, history: History | None) -> None:
        self.events: list[Ran | Break] = []
        self.is_strict = function._settings.fullgraph
        self._function, self._tapes, self._history = function, function._tapes, history
        self._leaves: list[AccumulateGrad] = []  # those that backward passes have reached
        self._constants: dict[int, Handle] = {}
        self._thread = get_ident()

    def __enter__(self) -> Self:
        self._profiles = get_mode().interceptor
        self._token = compiling.set(self)
        self._start_stretch()
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        try:
            self._end_stretch()
        finally:
            compiling.reset(self._token)
            if self._history is not None:  # a block that ended after its stretch hides it again
                _swap_interceptor(None, self._profiles)
            self._history, self.is_strict = None, False  # a copied context may outlive the call
            self._leaves.clear()
            self._constants.clear()
        if self._refusal and kind is None:  # the function caught it
            raise self._refusal

    # What the frontend tells a call. Other threads get here through a copy of its context.

    def defer(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        if get_ident() != self._thread:
            return NotImplemented
        with _lock:
            segment = self.segment
            if segment is None or segment.is_closed or segment.size >= _MOST_OPS:
                cause = "it is too long for one plan"
            else:
                try:
                    return segment.add(op, arguments)
                except CannotWait as obstacle:
                    cause, segment = obstacle.args[0], None
                    self._gives_up = type(obstacle) is GiveUp
        if segment is not None:
            self.flush(None if segment.is_closed else cause)
            return self.defer(op, arguments)
        if self._gives_up:
            self.departure = cause
            self._note(f"{cause}, so it goes on eagerly")
            self._interpreted += _MOST_OPS
            self._end_stretch()
        elif cause is not None:
            self.flush(cause)
        return NotImplemented

    def backward(self, walk: Callable[[], None], roots: Any, seeds: Any, retains: bool) -> None:
        self.ran_backward = True
        if not self.is_deferring or get_mode().interceptor or get_ident() != self._thread:
            return walk()
        self.backward_through(Graph(roots), walk, seeds, retains)

    def backward_through(
        self, graph: Graph, walk: Callable[[], None], seeds: Sequence[Tensor], retains: bool
    ) -> None:
        """Record a backward pass, at one stroke if an earlier call had the same here."""
        self.ran_backward = True
        self._leaves += graph.leaves
        segment = self.segment
        with _lock:
            is_alone = len(live) == 1 and not stand_ins.live
            if segment and is_alone and graph.repeat(segment, seeds, retains):
                return
        walk()
        with _lock:
            graph.remember()

    def note_read(self, tensor: Tensor) -> None:
        is_constant = id(tensor._handle) in self._constants and not tensor._version_counter[0]
        if is_constant or get_ident() != self._thread:
            return
        self._refuse_if_strict(
            "a tensor's values were read",
            "There can be no item(), print, branch on a tensor, or shape that depends on values, "
            "as in x[mask]. Return the tensor and read it outside, choose with ctorch.where()",
        )
        if self._history is not None:
            self._end_stretch()
            self._note("it reads a tensor's values")
            self._start_stretch()

    def note_constant(self, tensor: Tensor) -> None:
        if self.is_strict:
            self._constants[id(tensor._handle)] = tensor._handle

    def note_pointer(self, tensor: Tensor) -> None:
        mark_shared(tensor, borrower=self)

    def flush(self, cause: str | None) -> None:
        segment = self.segment
        if segment is None or is_running.get() or get_ident() != self._thread:
            return
        try:
            self._finish(segment)
        finally:
            if cause is not None and segment.size:
                self._note(cause)
            with _lock:
                if self.segment is segment:
                    self._open_segment()

    @contextmanager
    def paused(self) -> Iterator[None]:
        if get_ident() != self._thread:
            yield
            return
        self._refuse_if_strict(
            "a function marked with ctorch.compiler.disable was called", "Call it outside"
        )
        self._end_stretch()
        self._note("it calls a function marked with ctorch.compiler.disable")
        try:
            yield
        finally:
            self._start_stretch()

    def settle(self, handle: Handle, key: Key, writes: bool) -> None:
        segment = self.segment
        if segment is None or is_running.get() or not segment.touches(handle, key, writes):
            return
        if get_ident() == self._thread:
            self.flush("it needs the memory of a tensor")
        else:
            self._run(segment)
            self._note("another thread uses one of its tensors")

    # Stretches and segments

    def _start_stretch(self) -> None:
        self._stretch += 1
        if self._history is None or not self._history.should_record(self._stretch):
            return
        # A profiler hears of the plans. Ops that it sees one by one could not be deferred.
        _swap_interceptor(self._profiles, None)
        with _lock:
            self._open_segment()
            if not self.is_deferring:
                self.is_deferring = True
                live.append(self)
                guard_backends(True)

    def _end_stretch(self) -> None:
        if self.segment is None:
            return
        try:
            self._finish(self.segment)
        finally:
            with _lock:
                if self.is_deferring:
                    self.segment, self.is_deferring = None, False
                    live.remove(self)
                if not (live and any(isinstance(each, RecordedCall) for each in live)):
                    guard_backends(False)
            _swap_interceptor(None, self._profiles)
            if self._history is not None:
                self._history.note(self._stretch, self._planned, self._interpreted)
            self._planned = self._interpreted = 0
            self._gives_up = False

    def _open_segment(self) -> None:
        self.segment = Segment(self._tapes.start, self)

    def _finish(self, segment: Segment) -> None:
        """Run `segment`, and raise the error of its ops even if another thread has met it."""
        self._run(segment)
        error, self._error = self._error, None
        if error is not None:
            try:
                raise error
            finally:
                del error  # or its traceback would hold it in a cycle

    def _run(self, segment: Segment) -> None:
        """Compute what `segment` has recorded, or wait for the thread that is doing so."""
        with _lock:
            is_mine = not segment.is_closed
            if is_mine:
                segment.is_closed = True
                segment.running.acquire()
                held = segment.held()
                kept = tuple([each.value for each in held if each.base is None])
                if not segment.size:
                    prune(segment.step)
                    tape = None
                else:
                    has_gradients = self.ran_backward or _any_has_a_node(held)
                    tape = self._tapes.ending_at(
                        segment.step, kept, has_gradients, kernel_settings(), segment.numbers
                    )
        if not is_mine:
            with segment.running:
                return
        mode, results = get_mode(), dict[Value, Handle]()
        tokens: Any = is_running.set(True), compiling.set(None), capturing.set(None)
        try:
            if tape is not None:
                set_mode(Mode(False, None, self._profiles, mode.fallbacks, None))
                self._compute(segment, tape, results)
        except BaseException as error:
            self._error = error
        finally:
            set_mode(mode)
            try:
                segment.deliver(held, results, self._error)
                if self._error is not None:
                    self._drop_lost_gradients()
            finally:
                for token in tokens:
                    token.var.reset(token)
                segment.running.release()

    def _compute(self, segment: Segment, tape: Tape, results: dict[Value, Handle]) -> None:
        compiled = tape.compiled
        try:
            if segment.writes_overlapping_inputs():
                compiled = None
                self._note("it writes to a tensor that overlaps another, so ops run one by one")
            elif compiled is None and self._is_worth_compiling(tape):
                compiled = self._function._compiled(tape)
        finally:  # the results are owed even if compiling is interrupted
            if len(self.events) < _MOST_EVENTS:
                self.events.append(Ran(tape, segment.size, compiled is not None))
            if compiled is None:
                self._interpreted += segment.size
                self._function._release_memory()
                with stand_ins.paused():  # They were refreshed when each write was recorded.
                    interpret(tape, segment.handles, segment.numbers, results)
        if compiled is not None:
            self._planned += segment.size
            self.used_a_plan = True
            if compiled.program.workspace_bytes > _MOST_IDLE_BYTES:
                self._function._holds_memory = True
            outputs = run_program(compiled.program, _inputs(compiled, segment))
            results.update(zip(tape.kept, outputs, strict=True))

    def _is_worth_compiling(self, tape: Tape) -> bool:
        if self._history is None or self._gives_up:
            return False
        return self._history.should_compile(self._stretch, tape)

    def should_follow(self, departure: Hashable) -> bool:
        return self._history is None or self._history.should_follow(self._stretch, departure)

    def _drop_lost_gradients(self) -> None:
        """Eager code would have stopped before making them, and the next step may add to them."""
        for accumulator in self._leaves:
            leaf = accumulator.tensor()
            if leaf is not None and isinstance(handler_of(leaf._grad), Lost):
                leaf._grad = None

    def copy_of(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Parameter):
            self._copied_parameter_bytes += tensor.nbytes
            if self._copied_parameter_bytes > _MOST_COPIED_PARAMETER_BYTES:
                raise GiveUp("NumPy or DLPack shares too much of its weights to copy")
        with at_once():
            return call(CLONE, wrap(tensor._handle, tensor._key))

    def _note(self, cause: str) -> None:
        if len(self.events) < _MOST_EVENTS:
            self.events.append(Break(cause, users_line()))

    def _refuse_if_strict(self, cause: str, advice: str) -> None:
        if self.is_strict:
            cause = f"compile: fullgraph=True allows no graph break, but {cause}"
            self._refusal = refusal(cause, f"{advice}, or leave out fullgraph=True")
            raise CaptureError(*self._refusal.args)


def _swap_interceptor(old: Any, new: Any) -> None:
    if old is not new and (mode := get_mode()).interceptor is old:
        set_mode(Mode(mode.grad, mode.autocast, new, mode.fallbacks, mode.overrides))


def _any_has_a_node(held: list[Pending]) -> bool:
    for pending in reversed(held):  # The last is the likeliest to have a tensor still.
        for holder in pending.holders:
            if (tensor := holder()) is not None and isinstance(tensor._history, Node):
                return True
    return False


def _inputs(compiled: CompiledTape, segment: Segment) -> list[Handle]:
    handles = segment.handles
    for at, key in compiled.numbers:
        with np.errstate(over="ignore"):
            number = np.array(segment.numbers[at]).astype(key.dtype.numpy)
        handles.append(key.backend.from_host(number, key.device))
    return [handles[at] for at in compiled.inputs]


def _before_fork() -> None:
    """A child has none of the threads that would compute the pending tensors."""
    _lock.acquire()
    for each in live.copy():
        if isinstance(each, RecordedCall) and each.segment is not None and not is_running.get():
            each._run(each.segment)


def _in_child() -> None:
    for each in live:
        if isinstance(each, RecordedCall):
            each.segment, each.is_deferring, each._history = None, False, None
    live[:] = [each for each in live if type(each) is stand_ins.Detour]
    guard_backends(False)
    _lock.release()


at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_in_child)
