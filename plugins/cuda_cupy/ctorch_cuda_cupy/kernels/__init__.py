"""The kernels, a family to a module."""

from __future__ import annotations

from ctorch.dispatch import Kernel
from ctorch_cuda_cupy.cudnn import convolution
from ctorch_cuda_cupy.kernels import (
    attention,
    complex_numbers,
    copies,
    indexing,
    norms,
    optimizers,
    pointwise,
    pooling,
    products,
    recurrence,
    reductions,
    sampling,
    scans,
    shared,
    softmax,
    sorting,
)


def compute_kernels() -> list[Kernel]:
    """All but the views."""
    families = (
        *(complex_numbers, copies, pointwise, reductions, indexing, products, shared, sampling),
        *(scans, sorting, softmax, norms, pooling, attention, recurrence, optimizers, convolution),
    )
    return [kernel for family in families for kernel in family.KERNELS]
