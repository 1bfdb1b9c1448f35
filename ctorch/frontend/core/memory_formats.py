"""Named orders of a tensor's dimensions in memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import Shape
from ctorch.dispatch.naming import package_name
from ctorch.dispatch.spec import memory_order

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

CHANNELS_LAST_ORDER = (0, 2, 3, 1)


class memory_format:
    """The order in which a tensor's dimensions lie in memory.

    `contiguous_format` is C order, where the last index changes fastest. `channels_last` lays out
    [batch, channels, height, width] so that the channel does. `preserve_format` keeps the order of
    the tensor that is copied. None of them changes a shape or a value.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"{package_name()}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


contiguous_format = memory_format("contiguous_format")
channels_last = memory_format("channels_last")
preserve_format = memory_format("preserve_format")


def order_for(caller: str, tensor: Tensor, format: memory_format) -> Shape:
    """The dimensions, outermost first, of a tensor shaped like `tensor` in `format`."""
    shape = tensor._handle.shape
    if format is preserve_format and not tensor.is_contiguous():
        return memory_order(shape, tensor.stride())
    if format is channels_last:
        if len(shape) != 4:
            raise RuntimeError(f"{caller}: channels_last needs 4 dimensions, got {list(shape)}")
        return CHANNELS_LAST_ORDER
    if not isinstance(format, memory_format):
        raise TypeError(f"{caller}: expected a memory format, got {format!r}")
    return tuple(range(len(shape)))


def is_like_channels_last(tensor: Tensor) -> bool:
    """Whether `tensor` is a channels-last image or a slice of one, and not contiguous as well."""
    shape = tensor._handle.shape
    if len(shape) != 4 or tensor._key.backend.is_contiguous(tensor._handle):
        return False
    strides = tensor.stride()
    steps = [strides[dim] for dim in CHANNELS_LAST_ORDER if shape[dim] > 1]
    return strides[1] > 0 and steps[-1] >= strides[1] and steps == sorted(steps, reverse=True)


def in_layout_of(result: Tensor, *sources: Tensor) -> Tensor:
    """An image op's result as PyTorch lays it out: channels-last if one of `sources` is."""
    for source in sources:
        if is_like_channels_last(source) and result.ndim == 4:
            return result.contiguous(channels_last)
    return result
