"""`tensor[...]`. Integers and slices apply first, as views; index tensors apply to the rest."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctorch.dispatch import Shape, bool_, int64, uint8
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import view as take_view
from ctorch.frontend.calling.mutation import write
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.layouts import strided
from ctorch.frontend.core.memory_formats import CHANNELS_LAST_ORDER, is_like_channels_last
from ctorch.frontend.core.modes import capturing, is_grad_enabled
from ctorch.frontend.core.stand_ins import standing_in
from ctorch.frontend.core.wrappers import WrapperKey, is_batched, lifted_for
from ctorch.frontend.ops.creation import fill_value
from ctorch.frontend.ops.indexing.indexed import INDEX, broadcast_indices, nonzero_indices, put_
from ctorch.frontend.ops.shape.views import SELECT, select, slice_along, unsqueeze

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def getitem(self: Tensor, index: Any) -> Tensor:
    shape = self._handle.shape
    if type(index) is int and shape and 0 <= index < shape[0]:
        return take_view(SELECT, self, 0, index)
    if type(index) is slice and shape:
        return slice_along(self, 0, index)
    view, tensors = _apply_basic(self, index)
    if not tensors:
        return self.view(shape) if view is self else view
    source, indices, order = _advanced(view, tensors)
    if not indices[0].ndim and capturing.get():
        return _in_place_of_a_view(source, indices)
    if source is view and len(indices) == indices[0].ndim == 1 and is_like_channels_last(view):
        images = call(INDEX, view.permute(CHANNELS_LAST_ORDER), indices)
        return as_base(images.permute(0, 3, 1, 2))
    result = call(INDEX, source, indices)
    if order is not None:
        result = result.permute(order)
    if view.is_contiguous():
        return result if order is None else as_base(result.contiguous())
    first = 0 if order is None else order.index(0)
    layout = _layout(result.shape, source.stride()[len(indices) :], first, indices[0].ndim)
    if layout == sorted(layout):
        return as_base(result.contiguous())
    return as_base(result.permute(layout).contiguous().permute(_inverse(layout)))


def _in_place_of_a_view(source: Tensor, indices: list[Tensor]) -> Tensor:
    """Eager code reads rank-0 indices and gives a view. A plan gives a stand-in, and reads none."""
    indices = [each.clone() for each in indices]  # a position often moves on in place

    def picked_again(source: Tensor) -> Tensor:
        capture = capturing.get()
        if capture and source.dtype.is_differentiable and is_grad_enabled():
            capture.refuse(
                "x was written to while x[i], for a tensor i, was still in use",
                "Its gradient cannot follow that write. Take x[i].clone(), or write under no_grad",
            )
        picked: Tensor = call(INDEX, source, indices)
        return picked

    return standing_in(call(INDEX, source, indices), source, picked_again)


def _layout(shape: Shape, kept: Shape, first: int, rank: int) -> list[int]:
    """The dimensions of a result, outermost first, as PyTorch orders them.

    Those that were not indexed keep the order of their strides, `kept`. The `rank` others, from
    `first`, have no stride to compare, so an insertion sort leaves each in the place it had.
    """
    strides = (*kept[:first], *[0] * rank, *kept[first:])
    dims = list(range(len(shape)))[::-1]
    for start in range(1, len(dims)):
        moved = start
        for place in reversed(range(start)):
            inner, outer = dims[place], dims[moved]
            if not (strides[inner] and strides[outer]):
                continue
            if strides[inner] < strides[outer]:
                break
            if strides[inner] > strides[outer] or shape[inner] > shape[outer]:
                dims[place], dims[moved], moved = outer, inner, place
    return dims[::-1]


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def setitem(self: Tensor, index: Any, value: Any) -> None:
    if type(self._key) is WrapperKey and self.layout is not strided:  # its parts are copies
        self._key.handler.refuse("setitem")
    view, tensors = _apply_basic(self, index)
    value = _as_value(self, value)
    if not tensors:
        write("setitem", view, _without_leading_ones(value, view.ndim))
    elif len(tensors) == 1 and tensors[0][1].dtype is bool_ and not value.ndim:
        # Filling through a mask needs no count of its elements, and so no wait for the device.
        dim, mask = tensors[0]
        view.masked_fill_(mask.view((*mask.shape, *[1] * (view.ndim - dim - mask.ndim))), value)
    else:
        _put_advanced("setitem", view, tensors, value.to(self.dtype), accumulate=False)


def index_put_(
    self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`self[indices] = values`. With `accumulate`, add them instead, repeated indices included.

    `indices` is a tuple with a tensor of integers or booleans for each leading dimension. `values`
    has this tensor's dtype, and broadcasts to what they pick.
    """
    if values.dtype is not self.dtype:
        raise RuntimeError(
            f"index_put: got {values.dtype.name} values for {self.dtype.name}; use .to(dtype)"
        )
    view, tensors = _apply_basic(self, tuple(indices))
    values = _as_value(self, values)
    if tensors:
        _put_advanced("index_put", view, tensors, values, accumulate=accumulate)
    else:
        write("index_put", view, view + values if accumulate else values)
    return self


@autocasting(accelerators=Precision.WIDEST)
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy of `input` with `values` written at `indices`, or with `accumulate` added there.

    The arguments are those of `Tensor.index_put_`.
    """
    indices = tuple(indices)
    return index_put_(lifted_for(input.clone(), values, *indices), indices, values, accumulate)


def _put_advanced(
    caller: str, view: Tensor, tensors: list[tuple[int, Tensor]], value: Tensor, *, accumulate: bool
) -> None:
    target, indices, order = _advanced(view, tensors)
    ndim = indices[0].ndim + target.ndim - len(indices)
    value = _without_leading_ones(value, ndim)
    if order is not None and value.ndim <= ndim:
        value = value.view((1,) * (ndim - value.ndim) + value.shape)
        value = value.permute(_inverse(order))
    put_(caller, target, value, indices, accumulate=accumulate)


def _as_value(target: Tensor, value: Any) -> Tensor:
    if isinstance(value, handles.Tensor):
        return value if value.device is target.device else value.to(target)
    if isinstance(value, np.ndarray | list | tuple):
        return handles.Tensor._from_data(value, target.dtype, target.device)
    return target._full_like((), fill_value("setitem", value, target.dtype))


def _without_leading_ones(value: Tensor, ndim: int) -> Tensor:
    extra = value.ndim - ndim
    if extra > 0 and value.shape[:extra] == (1,) * extra:
        return value.view(value.shape[extra:])
    return value


def _apply_basic(input: Tensor, index: Any) -> tuple[Tensor, list[tuple[int, Tensor]]]:
    """The view that the plain items select, and each index tensor with its dimension there."""
    items = [_canonical(input, item) for item in _items(index)]
    consumed = sum(map(_dims_consumed, items))
    ndim = len(input._handle.shape)
    if consumed > ndim:
        raise IndexError(f"index: too many indices ({consumed}) for a tensor of dimension {ndim}")
    view, dim, tensors = input, 0, []
    for item in items:
        if type(item) is int:
            view = select(view, dim, item)
        elif type(item) is slice:
            if item.start is not None or item.stop is not None or item.step is not None:
                view = slice_along(view, dim, item)
            dim += 1
        elif item is Ellipsis:
            dim, consumed = dim + ndim - consumed, ndim
        elif item is None or type(item) is bool:
            view = unsqueeze(view, dim)
            if item is not None:
                tensors.append((dim, input.new_zeros(int(item), dtype=int64)))
            dim += 1
        else:
            _check_mask(item, view._handle.shape, dim)
            tensors.append((dim, item))
            dim += _dims_consumed(item)
    return view, tensors


def _items(index: Any) -> tuple[Any, ...]:
    if isinstance(index, tuple):
        return index
    # As in PyTorch, a short list of anything but numbers is read as a tuple.
    nested = (handles.Tensor, list, tuple, slice, np.ndarray, type(None), type(Ellipsis))
    if isinstance(index, list) and len(index) < 32 and any(isinstance(i, nested) for i in index):
        return tuple(index)
    return (index,)


def _canonical(input: Tensor, item: Any) -> Any:
    """`item` as an int, bool, slice, None, Ellipsis, or a tensor of integers or booleans."""
    if type(item) in (int, slice, bool) or item is None or item is Ellipsis:
        return item
    if isinstance(item, list | tuple | range | np.ndarray | np.bool_):
        is_empty = not isinstance(item, np.ndarray | np.bool_) and not item
        item = handles.Tensor._from_data(item, int64 if is_empty else None)
    if not isinstance(item, handles.Tensor):
        try:
            return operator.index(item)
        except TypeError:
            raise IndexError(
                "index: expected integers, slices, ..., None, or integer or boolean tensors, "
                f"got {type_name(item)}"
            ) from None
    if item.dtype.is_differentiable:
        raise IndexError(f"index: an index tensor cannot be {item.dtype.name}; convert with long()")
    if item.dtype is uint8:
        item = item.to(bool_)
    if not item.ndim and (item.dtype is bool_ or _has_one_known_value(item)):
        return item.item()
    return item.to(input.device) if item.device is HOST else item


def _has_one_known_value(item: Tensor) -> bool:
    capture = capturing.get()
    return not is_batched(item) and (capture is None or capture.can_read(item))


def _dims_consumed(item: Any) -> int:
    if isinstance(item, handles.Tensor):
        return item.ndim if item.dtype is bool_ else 1
    return type(item) in (int, slice)


def _check_mask(item: Tensor, shape: Shape, dim: int) -> None:
    if item.dtype is bool_ and item.shape != shape[dim : dim + item.ndim]:
        raise IndexError(
            f"index: a mask of shape {list(item.shape)} does not match shape {list(shape)} "
            f"from dimension {dim}"
        )


class _Advanced(NamedTuple):
    source: Tensor  # with the indexed dimensions in front
    indices: list[Tensor]
    order: Shape | None  # puts the result's leading dimensions where the indexed ones were


def _advanced(view: Tensor, tensors: list[tuple[int, Tensor]]) -> _Advanced:
    by_dim: dict[int, Tensor] = {}
    for dim, item in tensors:
        by_dim.update(enumerate(nonzero_indices(item) if item.dtype is bool_ else [item], dim))
    dims, indices = list(by_dim), broadcast_indices(list(by_dim.values()))
    if dims[-1] == len(dims) - 1:
        return _Advanced(view, indices, None)
    others = [dim for dim in range(view.ndim) if dim not in by_dim]
    source = view.permute(dims + others)
    # The number of other dimensions before each index. One of rank 0 is as an int, and has no say.
    places = {dim - count for count, dim in enumerate(dims) if by_dim[dim].ndim}
    if len(places) != 1:  # indices that are not side by side leave theirs in front
        return _Advanced(source, indices, None)
    rank, first = indices[0].ndim, places.pop()
    order = (*range(rank, rank + first), *range(rank), *range(rank + first, rank + len(others)))
    return _Advanced(source, indices, order)
