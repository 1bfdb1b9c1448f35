"""The generated kernels. Each function takes the device's `Runtime`, then its op's arguments."""

from __future__ import annotations

from functools import partial

from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.op import OPS
from ctorch.dispatch.source.kernels import (
    copies,
    indexing,
    matmul,
    pointwise,
    reductions,
    sampling,
    sorting,
)
from ctorch.dispatch.source.runtime import Runtime


def generated_kernels(runtime: Runtime) -> list[Kernel]:
    """Kernels for the required primitives, and for the few other ops that gain most from one."""
    families = (copies, indexing, matmul, reductions, sampling, sorting)
    kernels = [
        pointwise.GeneratedKernel(
            name, partial(function, runtime), pointwise.dtypes_of(runtime, OPS[name])
        )
        for family in families
        for name, function in family.FUNCTIONS.items()
    ]
    formulas = [pointwise.derive_kernel(runtime, OPS[name]) for name in runtime.target.operations]
    return [*kernels, *formulas]
