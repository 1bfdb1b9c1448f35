"""What the frontend knows of ops that a compiled function has called and that have yet to run.

Their results are ordinary tensors whose handle is a `Pending`. No kernel may see one, so while
anything is `live`, each op of each thread takes the general route and asks here first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol
from weakref import ref

from ctorch.dispatch import Handle, Shape, preferences

if TYPE_CHECKING:
    from ctorch.dispatch.registry import Key
    from ctorch.frontend.calling.schema import Operation
    from ctorch.frontend.tensor import Tensor


class Pending:
    """The handle of a tensor that is not computed yet. It has a shape, and no memory.

    `ctorch.plan` fills the fields, and alone reads the last four.
    """

    __slots__ = ("shape", "holders", "outcome", "segment", "step", "value", "base", "__weakref__")

    shape: Shape
    holders: list[ref[Tensor]]  # the tensors that were given this handle
    outcome: tuple[Handle, Key] | None  # what they get in its place
    segment: Any
    step: Any
    value: Any
    base: Pending | Handle | None  # for a view, the handle whose memory it shows

    def held_by(self, tensor: Tensor) -> None:
        """Note that `tensor` was just given this handle. Whoever copies a handle must call it."""
        if self.outcome is None:
            self.holders.append(ref(tensor))
        if self.outcome is not None:  # not `else`, since another thread may just have resolved it
            tensor._handle, tensor._key = self.outcome

    def resolve(self, handle: Handle, key: Key) -> None:
        """Give `handle` and `key` to the tensors that still have this handle."""
        self.outcome = handle, key
        for holder in self.holders:
            tensor = holder()
            if tensor is not None and tensor._handle is self:
                tensor._handle, tensor._key = handle, key
        self.segment = self.step = self.base = None  # only now may other threads stop waiting


class CompiledCall:
    """A call of a compiled function, as the frontend sees it. This base class defers nothing."""

    is_deferring = False

    def defer(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        """The pending results of `op`, or `NotImplemented` if it has to run at once."""
        return NotImplemented

    def note_read(self, tensor: Tensor) -> None:
        """Python is about to read the values of `tensor`."""

    def note_constant(self, tensor: Tensor) -> None:
        """`tensor` was just made from Python or NumPy data."""

    def note_pointer(self, tensor: Tensor) -> None:
        """Python has got the address of `tensor`, and may use it from now on."""

    def backward(self, walk: Callable[[], None], roots: Any, seeds: Any, retains: bool) -> None:
        """Do what `walk` does: add gradients to all the leaves behind the nodes `roots`."""
        walk()

    def flush(self, cause: str) -> None:
        """Run the pending ops. `cause` completes the sentence "The graph breaks because ..."."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Run a block as if it were outside the call, after all that the call has done so far."""
        yield


class Watcher(Protocol):
    """Something that holds back ops, and so must hear of others that touch the same memory."""

    def settle(self, handle: Handle, key: Key, writes: bool) -> None:
        """Make `handle` ready to be read, or with `writes` to be written or handed out."""


compiling: ContextVar[CompiledCall | None] = ContextVar("ctorch_compiling", default=None)
# The latest call, if it has left a graph whose backward pass it would like to defer as well.
unfinished: ContextVar[CompiledCall | None] = ContextVar("ctorch_unfinished", default=None)
# The watchers of all threads. A plain list, because every op tests whether it is empty.
live: list[Watcher] = []


def settle(tensor: Tensor, writes: bool) -> None:
    """Run the ops, of any thread, that must come before reading or writing `tensor`."""
    for watcher in live.copy():
        watcher.settle(tensor._handle, tensor._key, writes)


def flush(cause: str) -> None:
    """Run this thread's pending ops, ahead of something that changes how or where ops run."""
    if compiled := compiling.get():
        compiled.flush(cause)


preferences.before_change.append(lambda: flush("a setting of ctorch.backends changes"))
