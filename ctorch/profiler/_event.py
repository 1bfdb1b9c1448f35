"""What the profiler records of one op, block or module call. Times are in microseconds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

# An op or a node of a plan, a `record_function`, a module's call, or a node of a backward pass.
Kind: TypeAlias = Literal["op", "label", "module", "node"]

# Each figure that includes an event's children, and the one that leaves them out.
INCLUSIVE = {
    "device_time_total": "self_device_time_total",
    "cpu_memory_usage": "self_cpu_memory_usage",
    "device_memory_usage": "self_device_memory_usage",
}
_SUMMED = ("count", "flops", "cpu_time_total", "self_cpu_time_total", *sum(INCLUSIVE.items(), ()))


class Interval(NamedTuple):
    """When an event began and ended."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        """The microseconds from `start` to `end`."""
        return self.end - self.start


_NEVER = Interval(0.0, 0.0)


@dataclass(eq=False, repr=False, slots=True)
class _Figures:
    """A figure that starts with `self_` leaves out the events inside. Memory is in net bytes."""

    key: str = ""
    kernel: str = ""
    module: str = ""
    input_shapes: Sequence[Any] = ()
    stack: Sequence[str] = ()
    count: int = 0
    flops: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    device_time_total: float = 0.0
    self_device_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0

    @property
    def cpu_time(self) -> float:
        """The host's mean time for one call."""
        return self.cpu_time_total / self.count if self.count else 0.0

    @property
    def device_time(self) -> float:
        """The device's mean time for one call."""
        return self.device_time_total / self.count if self.count else 0.0

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} key={self.key!r} count={self.count} "
            f"cpu_time_total={self.cpu_time_total:.3f}us>"
        )


@dataclass(eq=False, repr=False, slots=True)
class FunctionEvent(_Figures):
    """One op, labelled block, module call or node of a backward pass.

    `kernel` is the plugin that served an op. `module` is the path of the module that was running,
    or in a backward pass, of the one whose op is being differentiated.
    """

    kind: Kind = "op"
    id: int = 0
    parent_id: int | None = None
    thread: int = 0
    time_range: Interval = _NEVER
    is_backward: bool = False
    cpu_parent: FunctionEvent | None = None
    cpu_children: Sequence[FunctionEvent] = ()
    args: str | None = None
    device: str = ""
    # The events of the device's stream before and after an op, until they are read.
    marks: tuple[Any, Any] | None = None
    device_start: float | None = None
    # With `profile_memory`, the bytes of all the tensors on an op's device once it has run.
    allocated: int | None = None

    @property
    def name(self) -> str:
        """The name of the op, label, module or node."""
        return self.key

    @property
    def is_user_annotation(self) -> bool:
        """Whether this is a `record_function` block."""
        return self.kind == "label"

    @property
    def own_time(self) -> float:
        """The device's own time where that was measured, and otherwise the host's."""
        return self.self_device_time_total or self.self_cpu_time_total


@dataclass(eq=False, repr=False, slots=True)
class FunctionEventAvg(_Figures):
    """The sum of `count` events. `kernel` lists the plugins that served them."""

    _kernels: set[str] = field(default_factory=set)

    def add(self, other: _Figures) -> Self:
        """Add the figures of an event, or of another sum."""
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        if other.kernel and other.kernel not in self._kernels:
            self._kernels.update(other.kernel.split(", "))
            self.kernel = ", ".join(sorted(self._kernels))
        return self
