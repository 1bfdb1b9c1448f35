"""Sliding windows over images, which convolution and pooling decompose into."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ctorch.dispatch import Shape
from ctorch.frontend.core.handles import Number
from ctorch.frontend.core.memory_formats import channels_last
from ctorch.frontend.ops.shape.joining import pad_constant, stack

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Pair: TypeAlias = tuple[int, ...]


class Windows(NamedTuple):
    """Where the windows lie on the last two dimensions of a [batch, channels, h, w] tensor."""

    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    ceil_mode: bool = False

    def grid(self, image: Pair) -> Pair:
        """How many windows fit down and across. Raises if the settings make no sense."""
        if min(*self.size, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise RuntimeError(
                f"kernel {self.size}, stride {self.stride} and dilation {self.dilation} must be "
                f"positive, and padding {self.padding} must not be negative"
            )
        counts = []
        for length, extent, stride, padding in zip(
            image, self._extents(), self.stride, self.padding, strict=True
        ):
            count = (length + 2 * padding - extent + (stride - 1) * self.ceil_mode) // stride + 1
            # Rounding up never adds a window that starts in the trailing padding.
            counts.append(count - (self.ceil_mode and (count - 1) * stride >= length + padding))
        if min(counts) < 1:
            raise RuntimeError(
                f"a kernel that spans {self._extents()} does not fit an image of {tuple(image)} "
                f"with padding {self.padding}; use a larger input or more padding"
            )
        return tuple(counts)

    def gather(self, input: Tensor, fill: Number) -> Tensor:
        """Each window's elements, as [batch, channels, window element, down, across]."""
        image = input.shape[2:]
        padded = pad_constant(input, self._margins(image), fill)
        return stack([padded[part] for part in self._parts(image)], 2)

    def scatter_add(self, windows: Tensor, input_shape: Shape) -> Tensor:
        """The transpose of `gather`: each element gets the sum of its places in `windows`."""
        image = input_shape[2:]
        padded = pad_constant(windows.new_zeros(input_shape), self._margins(image), 0)
        for element, part in enumerate(self._parts(image)):
            padded[part].add_(windows[:, :, element])
        (top, left), (height, width) = self.padding, image
        return padded[:, :, top : top + height, left : left + width].contiguous()

    def _extents(self) -> Pair:
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))

    def _margins(self, image: Pair) -> list[tuple[int, int]]:
        axes = zip(image, self.grid(image), self._extents(), self.stride, self.padding, strict=True)
        return [
            (padding, max(0, (count - 1) * stride + extent - length - padding))
            for length, count, extent, stride, padding in axes
        ]

    def _parts(self, image: Pair) -> Iterator[tuple[object, ...]]:
        """For each element of a window, the subscript that picks it from all the windows."""
        axes = zip(self.size, self.grid(image), self.stride, self.dilation, strict=True)
        slices = [
            [slice(i * gap, i * gap + (count - 1) * stride + 1, stride) for i in range(size)]
            for size, count, stride, gap in axes
        ]
        return product([...], *slices)


def in_layout_of(result: Tensor, *sources: Tensor) -> Tensor:
    """An image op's result as PyTorch lays it out: channels-last if one of `sources` is."""
    for source in sources:
        if not source.is_contiguous() and source.is_contiguous(channels_last):
            return result.contiguous(channels_last)
    return result
