"""`copy.deepcopy` and `pickle` of tensors. Both keep the class, the attributes and the layout."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import HostArray, Shape, device
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.host import from_data, values_of
from ctorch.frontend.memory_formats import order_for, preserve_format

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_GRAPH_STATE = ("_grad", "_accumulator")


def deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy: only leaves of the graph can be copied; detach() it first")
    twin = self.detach().clone()._as_subclass(type(self)).requires_grad_(self.requires_grad)
    memo[id(self)] = twin
    vars(twin).update(copy.deepcopy(_user_attributes(self), memo))
    if self._copies_grad and self._grad is not None:
        twin._grad = copy.deepcopy(self._grad.detach(), memo)
    return twin


def reduce(self: Tensor) -> tuple[Any, ...]:
    order = order_for("pickle", self, preserve_format)
    values = values_of(self).transpose(order)
    arguments = (type(self), values, order, self.device, self.requires_grad)
    return rebuild, arguments, _user_attributes(self) or None


def rebuild(
    cls: type[Tensor], values: HostArray, order: Shape, where: device, requires_grad: bool
) -> Tensor:
    """Pickles name this function, so its place and its arguments must stay as they are."""
    tensor = as_base(from_data(values, None, where).permute(inverse_permutation(order)))
    return tensor._as_subclass(cls).requires_grad_(requires_grad)


def _user_attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in _GRAPH_STATE}
