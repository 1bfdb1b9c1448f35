"""Copying many arrays in one launch, to and from the fixed addresses of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.dispatch import uint8
from ctorch_cuda_cupy.generate.tables import Tensors, TensorTable
from ctorch_cuda_cupy.kernels.copies import copy_
from ctorch_cuda_cupy.runtime.arrays import Array, Layout
from ctorch_cuda_cupy.runtime.planning import Routine


def moving(layouts: Sequence[Layout]) -> Routine:
    """The launch that copies one list of arrays to another. Both have the strides of `layouts`."""
    whole = [place for place, layout in enumerate(layouts) if layout.is_dense]
    strided = [place for place, layout in enumerate(layouts) if not layout.is_dense]
    lists = {"source": Tensors(uint8), "target": Tensors(uint8, is_read=False, is_written=True)}
    table = TensorTable([layouts[place].nbytes for place in whole], lists)
    move = table.each_element("move", "target = source;", {})

    def launch(sources: Sequence[Array], targets: Sequence[Array]) -> None:
        move([[sources[place] for place in whole], [targets[place] for place in whole]])
        for place in strided:
            copy_(targets[place], sources[place])

    return launch
