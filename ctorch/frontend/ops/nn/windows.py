"""Sliding windows over images, which convolution and pooling decompose into."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from operator import mul
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ctorch.dispatch import Shape
from ctorch.frontend.core.handles import Number
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.shape.joining import pad_constant, stack
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Pair: TypeAlias = tuple[int, ...]

# Kernels get any spacing up to this as it is, so that usual settings never depend on the image.
NEAR = 1024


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

    def tightened(self, image: Pair) -> Windows:
        """The same windows, with no huge stride or dilation that has nothing to separate."""
        if max(*self.stride, *self.dilation) <= NEAR:
            return self
        lengths = (max(n + 2 * pad, NEAR) for n, pad in zip(image, self.padding, strict=True))
        gaps = zip(self.size, self.dilation, strict=True)
        return self._replace(
            stride=tuple(map(min, self.stride, lengths)),
            dilation=tuple(min(gap, 1) if size == 1 else gap for size, gap in gaps),
        )

    def skips_padding(self, image: Pair) -> bool:
        """Whether the padding is huge, and far more than the windows read."""
        return max(self.padding) > NEAR and any(
            padding > max(NEAR, length, count * size)
            for padding, length, count, size in zip(
                self.padding, image, self.grid(image), self.size, strict=True
            )
        )

    def tile(self, input: Tensor, fill: Number) -> Tensor:
        """An image of the windows side by side, whose own windows are `tiled`."""
        tiles = pad_constant(input, [(0, 1), (0, 1)], fill)
        for dim, places in self._places(input, input.shape[2:]):
            tiles = tiles.index_select(dim, places)
        return tiles

    def untile(self, tiles: Tensor, image: Pair) -> Tensor:
        """The transpose of `tile`."""
        for dim, places in self._places(tiles, image):
            zeros = tiles.new_zeros(replaced(tiles.shape, dim, image[dim - 2] + 1))
            tiles = zeros.index_add(dim, places, tiles)
        return tiles[:, :, :-1, :-1].contiguous()

    def tiled(self) -> Windows:
        return Windows(self.size, self.size, (0, 0), (1, 1))

    def tiles_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], *map(mul, self.grid(input_shape[2:]), self.size))

    def _places(self, input: Tensor, image: Pair) -> Iterator[tuple[int, Tensor]]:
        """Each dimension, and what its windows read in turn. All padding is one place, the last."""
        axes = zip(
            image,
            self.grid(image),
            self.size,
            self.stride,
            self.padding,
            self.dilation,
            strict=True,
        )
        for dim, (length, count, size, stride, padding, gap) in enumerate(axes, 2):
            starts = arange(count, device=input.device) * stride - padding
            read = (starts.unsqueeze(1) + arange(size, device=input.device) * gap).flatten()
            yield dim, read.masked_fill((read < 0) | (read >= length), length)

    def gather(self, input: Tensor, fill: Number) -> Tensor:
        """Each window's elements, as [batch, channels, window element, down, across]."""
        image = input.shape[2:]
        if self.skips_padding(image):
            return self.tiled().gather(self.tile(input, fill), fill)
        padded = pad_constant(input, self._margins(image), fill)
        return stack([padded[part] for part in self._parts(image)], 2)

    def scatter_add(self, windows: Tensor, input_shape: Shape) -> Tensor:
        """The transpose of `gather`: each element gets the sum of its places in `windows`."""
        image = input_shape[2:]
        if self.skips_padding(image):
            tiles = self.tiled().scatter_add(windows, self.tiles_shape(input_shape))
            return self.untile(tiles, image)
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
