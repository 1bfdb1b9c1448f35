"""The nodes of the autograd graph. A node never holds a Tensor, so graphs have no cycles."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from ctorch.dispatch import Handle, Shape
from ctorch.dispatch.registry import Key
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import get_mode, no_grad

if TYPE_CHECKING:
    from ctorch.frontend.autograd.partial import AnyGradient
    from ctorch.frontend.tensor import Tensor

Edges: TypeAlias = "Sequence[Node | None]"

# Counts down, so that a node always sorts before the nodes of its inputs.
next_order = itertools.count(0, -1).__next__


class RemovableHandle:
    """Registers `hook` in `hooks`. `remove()`, or leaving a `with` block, takes it out again."""

    _ids = itertools.count()

    def __init__(self, hooks: dict[int, Any], hook: Any) -> None:
        self.id = next(self._ids)
        self._hooks = hooks
        hooks[self.id] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Origin(NamedTuple):
    """What `detect_anomaly` noted when a node was recorded."""

    place: str
    has_nan: bool
    nan_input: str | None  # the first of its inputs that had a NaN already


class Hooks:
    """What users attached to the gradient of one node."""

    def __init__(self) -> None:
        self.functions: dict[int, Callable[[Tensor], Tensor | None]] = {}
        self.after_accumulating: dict[int, Callable[[Tensor], None]] = {}
        self.retainer: weakref.ref[Tensor] | None = None
        self.before_node: dict[int, Callable[..., Any]] = {}
        self.after_node: dict[int, Callable[..., Any]] = {}
        self.origin: Origin | None = None
        self.infinity: str | None = None  # the node from which its gradient has been infinite


class Node:
    """Turns the gradient of one tensor, of `shape` and `key`, into those of its `edges`."""

    __slots__ = ("edges", "shape", "key", "order", "hooks", "saved")

    # False where `backward` runs user code, which may keep the tensors it sees and returns.
    is_builtin = True
    # Above 1, this node's tensors each have an `Output` node, and `backward` gets a list.
    result_count = 1
    # Whether `backward` can take a `PartialGradient` in place of a tensor.
    takes_partial_gradients = False

    def __init__(self, edges: Edges, shape: Shape, key: Key) -> None:
        self.edges = edges
        self.shape = shape
        self.key = key
        self.order = next_order()
        self.hooks: Hooks | None = None
        self.saved: Sequence[Any] | None = ()

    def backward(self, grad: Any, edges: Edges) -> Sequence[AnyGradient | None]:
        """A gradient per edge. `edges` has None for those that nobody wants."""
        raise NotImplementedError

    def release(self) -> None:
        """Free what was saved for `backward`."""

    def check_target(self, index: int, roots: Edges) -> None:
        """Raise if a pass from `roots` would miss some of the gradient of result number `index`."""

    def attached(self) -> Hooks:
        """This node's hooks, made on first use."""
        self.hooks = self.hooks or Hooks()
        return self.hooks

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs. It may return new grad_outputs."""
        return RemovableHandle(self.attached().before_node, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this node. It may return new grad_inputs."""
        return RemovableHandle(self.attached().after_node, hook)

    def hand_retainer_to(self, successor: Node | None) -> None:
        """After a write, `retain_grad` keeps the gradient of the tensor's new values."""
        if self.hooks and self.hooks.retainer and successor:
            successor.attached().retainer, self.hooks.retainer = self.hooks.retainer, None

    def name(self) -> str:
        """What this node is called, such as MulBackward0."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, its node and which of that node's results it is."""
        return tuple(
            (edge.source, edge.index) if isinstance(edge, Output) else (edge, 0)
            for edge in self.edges
        )

    def saved_values(self) -> Iterator[Saved]:
        """The tensors that this node keeps for `backward`."""
        for value in self.saved or ():
            for item in value if type(value) is list else (value,):
                if type(item) is Saved:
                    yield item

    def unpack(self) -> list[Any]:
        """`saved`, with a tensor again for each `Saved`."""
        if self.saved is None:
            raise RuntimeError(
                f"{self.name()}: trying to backward through the graph a second time, but the first "
                "pass freed its saved tensors. Pass retain_graph=True to the first pass"
            )
        values = []
        for value in self.saved:
            if type(value) is Saved:
                value = value.unpack(self)
            elif type(value) is list:
                value = list(map(Saved.unpack, value, itertools.repeat(self)))
            values.append(value)
        return values

    def __lt__(self, other: Node) -> bool:
        """Whether this node is the newer. It settles ties in the engine's heap."""
        return self.order < other.order

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class AccumulateGrad(Node):
    """The node of a leaf. The engine adds its gradient to the tensor's `grad`."""

    __slots__ = ("tensor", "lock")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__((), tensor._handle.shape, tensor._key)
        self.tensor = weakref.ref(tensor)
        self.lock = threading.Lock()  # passes on several threads may reach one leaf

    @property
    def variable(self) -> Tensor | None:
        return self.tensor()


class Output(Node):
    """Result number `index` of a node that has several."""

    __slots__ = ("source", "index")

    def __init__(self, source: Node, index: int, tensor: Tensor) -> None:
        super().__init__((source,), tensor._handle.shape, tensor._key)
        self.source = source
        self.index = index

    def name(self) -> str:
        return self.source.name()


class Saved:
    """A tensor kept for a gradient, with the version that its memory must still have.

    `history` is the tensor's node; for a result of the saving node, which would make a cycle, it
    is the result's index.
    """

    __slots__ = ("handle", "key", "counter", "version", "history")

    def __init__(self, tensor: Tensor, history: Node | int | None) -> None:
        self.handle: Handle = tensor._handle
        self.key = tensor._key
        self.counter = counter = tensor._version_counter
        self.version = counter[0]
        self.history = history

    def move_to(self, tensor: Tensor) -> None:
        """Read the same values from other memory from now on."""
        earlier, self.handle = self.handle, tensor._handle
        self.counter, self.version = tensor._version_counter, tensor._version_counter[0]
        if type(earlier) is Packed:
            self.pack(earlier.pack_hook, earlier.unpack_hook)

    def pack(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[..., Any]) -> None:
        """Keep `pack_hook(tensor)` in place of the tensor, which `unpack_hook` must give back."""
        with no_grad():
            packed = pack_hook(handles.wrap(self.handle, self.key, self.counter))
        self.handle = Packed(packed, pack_hook, unpack_hook)

    def unpack(self, owner: Node) -> Tensor:
        handle, counter = self.handle, self.counter
        if type(handle) in _PUT_ASIDE:
            handle, counter = self._fetch()
        if counter[0] != self.version and counter is self.counter:
            raise RuntimeError(
                f"{owner.name()}: a tensor needed for the gradient ({self.key}, shape "
                f"{list(handle.shape)}) has been modified by an inplace operation: it is at "
                f"version {counter[0]}, and was saved at version {self.version}. Use the "
                "out-of-place form of that operation, or clone() the tensor first"
            )
        tensor = handles.wrap(handle, self.key, counter)
        history = self.history
        if history is not None and (get_mode().grad or not owner.is_builtin):
            if isinstance(history, int):
                history = owner if owner.result_count == 1 else Output(owner, history, tensor)
            tensor._history = history
        return tensor

    def _fetch(self) -> tuple[Handle, handles.VersionCounter]:
        """The memory of a tensor that was dropped or packed."""
        while type(self.handle) is Dropped:  # once for each enclosing checkpoint
            self.handle = self.handle.restore()
        if type(self.handle) is Packed:
            return self.handle.unpacked(self.key)
        return self.handle, self.counter


class Dropped:
    """Stands in for the handle of a saved tensor that `restore` will compute again."""

    __slots__ = ("restore",)

    def __init__(self, restore: Callable[[], Handle]) -> None:
        self.restore = restore


class Packed(NamedTuple):
    """Stands in for the handle of a saved tensor that the user's hook has turned into `value`."""

    value: Any
    pack_hook: Callable[[Tensor], Any]
    unpack_hook: Callable[[Any], Tensor]

    def unpacked(self, key: Key) -> tuple[Handle, handles.VersionCounter]:
        """The memory of what the hook gives back, with the device and dtype of `key`."""
        tensor = self.unpack_hook(self.value)
        if not isinstance(tensor, handles.Tensor):
            raise TypeError(
                f"saved_tensors_hooks: unpack_hook must return a tensor, got {type(tensor)}"
            )
        tensor = tensor.detach().to(key.device, key.dtype)
        return tensor._handle, tensor._version_counter


_PUT_ASIDE = {Dropped, Packed}


def nodes_since(order: int, roots: Edges) -> list[Node]:
    """The nodes behind `roots` made after `order = next_order()`, in a repeatable sequence."""
    found: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node is not None and node.order < order and node not in found:
            found[node] = None
            stack.extend(node.edges)
    return list(found)
