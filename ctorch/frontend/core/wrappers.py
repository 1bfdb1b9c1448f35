"""Tensors that wrap other tensors, as batched, dual and sparse ones do.

A wrapper is an ordinary `Tensor` whose handle is a `Contents` and whose key is a `WrapperKey`.
No kernel ever sees one: each op on it goes to the key's `Handler`, which computes it with ops on
the tensors inside. Autograd records those ops, so a wrapper has no place in their graph.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ctorch.dispatch import Backend, HostArray, Shape, Spec, device, dtype
from ctorch.dispatch.registry import Key, key_for
from ctorch.frontend.core import handles

if TYPE_CHECKING:
    from ctorch.frontend.calling.schema import Operation
    from ctorch.frontend.tensor import Tensor

_next_level = itertools.count(1).__next__


class Contents(NamedTuple):
    """The handle of a wrapper: the shape and strides that it shows, and the tensors inside."""

    shape: Shape
    strides: Shape
    parts: tuple[Tensor, ...]


class WrapperKey(Key):
    """The key of one handler's wrappers of one device and dtype."""

    __slots__ = ("handler",)

    def __init__(self, handler: Handler, plain: Key) -> None:
        super().__init__(plain.device, plain.dtype, _WrapperBackend(handler, plain.backend))
        self.handler = handler

    def __str__(self) -> str:
        return f"{self.handler.name} {super().__str__()}"


class Handler(ABC):
    """What one kind of wrapper means. A transform makes a new handler for each of its calls.

    Of the handlers of an op's operands, the one of the highest `level` gets the op. By default a
    handler is above all earlier ones, so the innermost transform goes first. A storage format
    gives level 0. The parts of a wrapper are plain tensors or wrappers of a lower level.
    """

    name: str  # an adjective for messages, such as "batched"
    has_own_graph = False  # whether `call` records nodes for the wrappers themselves
    carries_tangents = False
    holds_samples = False  # whether a wrapper has other values for each of several samples

    def __init__(self, level: int | None = None) -> None:
        self.level = _next_level() if level is None else level
        self.checked: dict[tuple[Any, ...], Any] = {}  # as `Operation.checked`, for all ops
        self._keys: dict[Key, WrapperKey] = {}

    @abstractmethod
    def call(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        """The result of `op`, or `NotImplemented` to have its decomposition run on the wrappers.

        The arguments are promoted and have passed the shape rule. Any operand may be plain or of
        a lower level, even the target of `copy_`, which is how all writes arrive. Use `redispatch`
        to run an op on the parts.
        """

    @abstractmethod
    def lift(self, like: Tensor, fresh: Tensor) -> Tensor:
        """What `like.new_zeros` and its kin return, given the plain result `fresh`.

        Code goes on to write wrappers into it. Pass each new part through `lifted`.
        """

    def before_write(self, caller: str, tensor: Tensor) -> None:
        """Prepare `tensor` for the `copy_` with which the in-place op `caller` ends."""
        return None

    def view_of_part(self, tensor: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor | None:
        """`view(tensor)` as a true view, if it can be one. `view` keeps the leading dimensions."""
        return None

    def detach(self, tensor: Tensor) -> Tensor:
        """A wrapper of the same parts as `tensor`, each detached from the graph."""
        contents = tensor._handle._replace(parts=tuple(each.detach() for each in parts_of(tensor)))
        return handles.wrap(contents, tensor._key, tensor._version_counter)

    def requires_grad_(self, tensor: Tensor, requires_grad: bool) -> None:
        """Start or stop recording the ops on `tensor`."""
        self.refuse("requires_grad_")

    def to_host(self, contents: Contents) -> HostArray:
        """The values that `item`, `tolist` and `numpy` read."""
        self.refuse("reading values")

    def describe(self, tensor: Tensor) -> str:
        """The text that `repr` gives."""
        parts = ", ".join(map(repr, parts_of(tensor)))
        return f"{self.name}({parts}, size={tuple(tensor.shape)}, level={self.level})"

    def wrap(
        self,
        shape: Iterable[int],
        *parts: Tensor,
        dtype: dtype | None = None,
        strides: Shape | None = None,
    ) -> Tensor:
        """A wrapper of `parts`. By default it is contiguous, with the dtype of the first part."""
        plain = key_for(parts[0].device, dtype or parts[0].dtype)
        key = self._keys.get(plain) or self._keys.setdefault(plain, WrapperKey(self, plain))
        shape = tuple(shape)
        if strides is None:
            strides = Spec.dense(shape, key.dtype).strides
        return handles.wrap(Contents(shape, strides, parts), key)

    def owns(self, value: object) -> bool:
        """Whether `value` is a wrapper of this very handler."""
        return handler_of(value) is self

    def refuse(self, action: str) -> NoReturn:
        """Raise the error for an `action`, such as an op's name, that these wrappers lack."""
        raise NotImplementedError(
            f"{action}: not supported for {self.name} tensors; use ordinary tensors for this step"
        )


class _WrapperBackend(Backend):
    """Answers the questions about a wrapper's layout, and refuses access to its memory."""

    def __init__(self, handler: Handler, plain: Backend) -> None:
        self._handler = handler
        self.dtypes, self.holds_values = plain.dtypes, plain.holds_values

    def from_host(self, array: HostArray, device: device) -> NoReturn:
        self._handler.refuse("copying from the host")

    def to_host(self, handle: Contents) -> HostArray:
        return self._handler.to_host(handle)

    def strides(self, handle: Contents) -> Shape:
        return handle.strides

    def address(self, handle: Contents) -> NoReturn:
        self._handler.refuse("data_ptr")


def handler_of(value: object) -> Handler | None:
    """The handler of `value` if it is a wrapper, and None for anything else."""
    if isinstance(value, handles.Tensor) and type(value._key) is WrapperKey:
        return value._key.handler
    return None


def innermost_handler(values: Iterable[object]) -> Handler | None:
    """The handler of the highest level among the wrappers in `values`, if there are any."""
    return max(filter(None, map(handler_of, values)), key=lambda each: each.level, default=None)


def parts_of(wrapper: Tensor) -> tuple[Tensor, ...]:
    """The tensors that `wrapper` was made of."""
    contents: Contents = wrapper._handle
    return contents.parts


def is_batched(value: object) -> bool:
    """Whether `value` has other values for each sample of a `vmap`, and so cannot be read."""
    if not (isinstance(value, handles.Tensor) and type(value._key) is WrapperKey):
        return False
    return value._key.handler.holds_samples or any(map(is_batched, parts_of(value)))


def lifted(like: Tensor | None, fresh: Tensor) -> Tensor:
    """The new plain tensor `fresh`, wrapped in the way that `like` is."""
    if like is None or type(like._key) is not WrapperKey:
        return fresh
    return like._key.handler.lift(like, fresh)


def lifted_for(fresh: Tensor, *operands: object) -> Tensor:
    """The new tensor `fresh`, wrapped if it is plain so that `operands` can be written into it."""
    handler = innermost_handler(operands)
    if handler is None or handler_of(fresh):
        return fresh
    like: Any = next(each for each in operands if handler_of(each) is handler)
    return handler.lift(like, fresh)


def refuse_wrappers(action: str, values: Iterable[object]) -> None:
    """Raise if any of `values` is a wrapper."""
    for value in values:
        if isinstance(value, handles.Tensor) and type(value._key) is WrapperKey:
            value._key.handler.refuse(action)
