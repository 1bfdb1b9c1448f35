"""Copying many arrays in one launch, to and from the fixed addresses of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch_cuda_cupy.generate.tables import TensorTable
from ctorch_cuda_cupy.kernels.copies import copy_
from ctorch_cuda_cupy.runtime.arrays import Array, Layout
from ctorch_cuda_cupy.runtime.planning import Routine

# An element is 16 bytes, which go one by one at a ragged end or at unaligned addresses.
_BODY = """
    const long long from = table.addresses[0][tensor] + 16 * at;
    const long long to = table.addresses[1][tensor] + 16 * at;
    const long long left = table.sizes[tensor] - 16 * at;
    if (left >= 16 && (from | to) % 16 == 0) *(Pack<int, 4>*)to = *(const Pack<int, 4>*)from;
    else for (int byte = 0; byte < 16 && byte < left; ++byte)
        ((char*)to)[byte] = ((const char*)from)[byte];"""


def moving(layouts: Sequence[Layout]) -> Routine:
    """The launch that copies one list of arrays to another. Both have the strides of `layouts`."""
    whole = [place for place, layout in enumerate(layouts) if layout.is_dense]
    strided = [place for place, layout in enumerate(layouts) if not layout.is_dense]
    table = TensorTable([layouts[place].nbytes for place in whole], lists=2, unit=16)
    move = table.each_element("move", _BODY, {}, 2)

    def launch(sources: Sequence[Array], targets: Sequence[Array]) -> None:
        move([[sources[place] for place in whole], [targets[place] for place in whole]])
        for place in strided:
            copy_(targets[place], sources[place])

    return launch
