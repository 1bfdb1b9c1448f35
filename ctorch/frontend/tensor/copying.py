"""`copy` and `pickle` of tensors. They keep the class, attributes, layout and overlaps."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import HostArray, Shape, Spec, device
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.tracking import detach
from ctorch.frontend.core import handles
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.memory_formats import order_for, preserve_format
from ctorch.frontend.ops.conversion import clone
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.ops.sparse.functions import constructor_arguments, from_constructor_arguments
from ctorch.frontend.ops.sparse.layouts import sparse_handler
from ctorch.frontend.tensor.host import from_data, values_of
from ctorch.frontend.tensor.ties import Place, Unplaced, place_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_GRAPH_STATE = ("_grad", "_accumulator")


def shallow_copy(self: Tensor) -> Tensor:
    twin = self._make_subclass(type(self), self, self.requires_grad)
    set_user_attributes(twin, user_attributes(self))
    return twin


def deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy: only leaves of the graph can be copied; detach() it first")
    twin = self._make_subclass(type(self), clone(detach(self)), self.requires_grad)
    memo[id(self)] = twin
    if place := place_of(self):
        place._replace(ties=copy.deepcopy(place.ties, memo)).tie(twin)
    else:
        memo.setdefault(id(Unplaced), Unplaced("deepcopy")).add(self)
    set_user_attributes(twin, copy.deepcopy(user_attributes(self), memo))
    if self._copies_grad and self._grad is not None:
        twin._grad = copy.deepcopy(self._grad.detach(), memo)
    return twin


def reduce(self: Tensor) -> tuple[Any, ...]:
    if sparse_handler(self):
        sparse = type(self), self.layout._name, constructor_arguments(self), self.requires_grad
        return rebuild_sparse_tensor, sparse, user_attributes(self) or None
    order = order_for("pickle", self, preserve_format)
    has_values = self._key.backend.holds_values
    values = values_of(self).transpose(order) if has_values else spec_of(self.permute(order))
    arguments = (type(self), values, order, self.device, self.requires_grad, place_of(self))
    return rebuild, arguments, user_attributes(self) or None


def rebuild(
    cls: type[Tensor],
    values: HostArray | Spec,
    order: Shape,
    where: device,
    requires_grad: bool,
    place: Place | None = None,
) -> Tensor:
    """Pickles name this function, so its place and its arguments must stay as they are."""
    if isinstance(values, Spec):
        packed = empty(values.shape, dtype=values.dtype, device=where)
    else:
        packed = from_data(values, None, where)
    tensor = as_base(packed.permute(inverse_permutation(order)))
    twin = tensor._make_subclass(cls, tensor, requires_grad)
    if place:
        place.tie(twin)
    return twin


def rebuild_sparse_tensor(
    cls: type[Tensor], layout: str, arguments: Sequence[Any], requires_grad: bool
) -> Tensor:
    """Pickles and files name this function, so its place and arguments must stay as they are."""
    if not issubclass(cls, handles.Tensor):
        raise TypeError("a sparse tensor needs a class of tensors")
    tensor = from_constructor_arguments(layout, arguments)
    return tensor._make_subclass(cls, tensor, bool(requires_grad))


def user_attributes(tensor: Tensor) -> dict[str, Any]:
    """What the program has set on `tensor`, as opposed to autograd."""
    own = {name: value for name, value in vars(tensor).items() if name not in _GRAPH_STATE}
    return own | {
        name: getattr(tensor, name) for name in _added_slots(tensor) if hasattr(tensor, name)
    }


def set_user_attributes(self: Tensor, attributes: Mapping[str, Any]) -> None:
    """Give a tensor what `user_attributes` found on another, as unpickling does."""
    slots = _added_slots(self)
    for name, value in attributes.items():
        if name in slots:
            object.__setattr__(self, name, value)
        else:
            vars(self)[name] = value


def _added_slots(tensor: Tensor) -> list[str]:
    names = copyreg._slotnames(type(tensor))  # type: ignore[attr-defined]  # not in the stubs
    return [name for name in names if name not in handles.Tensor.__slots__]
