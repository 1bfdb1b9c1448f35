"""Making tensors from handles, for the modules that `Tensor` itself is built from.

`Tensor` binds the ops as its methods, so they cannot import it. They use `handles.Tensor`, which
`frontend/tensor` fills in once the class exists.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from ctorch.dispatch import Handle, Spec
from ctorch.dispatch.registry import Key
from ctorch.frontend.core.deferral import Pending

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor as Tensor

Number: TypeAlias = bool | int | float
# A one-element list that counts the writes to some memory. Every alias of it holds the same list.
VersionCounter: TypeAlias = list[int]


_new = object.__new__


def wrap(handle: Handle, key: Key, counter: VersionCounter | None = None) -> Tensor:
    """A tensor with no history. It owns fresh memory unless given the `counter` of another."""
    tensor = _new(Tensor)
    tensor._handle = handle
    tensor._key = key
    tensor._history = None
    tensor._version_counter = counter or [0]
    if type(handle) is Pending:
        handle.held_by(tensor)
    return tensor


def rebind(tensor: Tensor, source: Tensor) -> None:
    """Make `tensor` show the memory of `source`."""
    tensor._handle = handle = source._handle
    tensor._key = source._key
    if type(handle) is Pending:
        handle.held_by(tensor)


def spec_of(tensor: Tensor) -> Spec:
    key = tensor._key
    return Spec(tensor._handle.shape, key.dtype, key.backend.strides(tensor._handle))
