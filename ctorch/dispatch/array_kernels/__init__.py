"""Kernels written against a NumPy-like namespace, for any plugin whose handles are such arrays."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.array_kernels import (
    complex_numbers,
    digits,
    indexing,
    linalg,
    memory,
    pointwise,
    reductions,
)
from ctorch.dispatch.contract import Kernel

__all__ = ["compute_kernels", "view_kernels"]


def view_kernels(xp: Any) -> list[Kernel]:
    """The five aliasing kernels for arrays of the namespace `xp`."""
    return memory.view_kernels(xp)


def compute_kernels(xp: Any) -> list[Kernel]:
    """All other primitives, and the further ops that `xp` does better than their decompositions.

    They behave as `xp` does: with NumPy they may warn, and return a scalar for a rank-0 result.
    """
    families = (memory, pointwise, reductions, indexing, linalg, complex_numbers, digits)
    return [kernel for family in families for kernel in family.kernels(xp)]
