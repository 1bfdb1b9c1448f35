"""The five aliasing kernels. Their ops' shape rules already work out the strides."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

from ctorch.dispatch import OPS, Kernel, Spec
from ctorch_cuda_cupy.runtime.arrays import DTYPES, Array, Layout


@lru_cache(maxsize=1 << 13)
def viewed(name: str, layout: Layout, attributes: tuple[Any, ...]) -> tuple[Layout, int]:
    """The layout of the view op called `name`, and how many bytes further on it starts."""
    spec = OPS[name].rule(Spec(layout.shape, layout.dtype, layout.strides), *attributes)
    offset = 0
    if name in ("slice", "select") and 0 not in spec.shape:
        dim, start = attributes[:2]
        offset = start % layout.shape[dim] * layout.strides[dim]
    return layout.viewed(spec.shape, spec.strides, offset), offset * layout.dtype.itemsize


def pieces_of(whole: Layout, dim: int, lengths: Iterable[int]) -> list[tuple[Layout, int]]:
    """What `viewed` gives for each of the consecutive slices of these lengths along `dim`."""
    bounds = pairwise(accumulate(lengths, initial=0))
    return [viewed("slice", whole, (dim, start, stop, 1)) for start, stop in bounds]


def _kernel(name: str) -> Callable[..., Array]:
    def kernel(input: Array, *attributes: Any) -> Array:
        layout, offset = viewed(name, input.layout, attributes)
        return input.viewed(layout, offset)

    return kernel


KERNELS = [
    Kernel(name, _kernel(name), DTYPES) for name in ("permute", "slice", "select", "expand", "view")
]
