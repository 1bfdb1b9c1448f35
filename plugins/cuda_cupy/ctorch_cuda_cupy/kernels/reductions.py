"""Reductions over any dimensions and strides, with the same bits on every run."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from ctorch.dispatch import FLOAT_DTYPES, OPS, Kernel, Shape, dtype, int64
from ctorch_cuda_cupy.generate.loops import reduction
from ctorch_cuda_cupy.generate.operands import Counter, Operand, Write, generated_dtypes, wide_type
from ctorch_cuda_cupy.runtime.arrays import Layout, dense
from ctorch_cuda_cupy.runtime.planning import Routine, declined, filling, planned


class Recipe(NamedTuple):
    """A type of totals.cuh, with `{}` for the input's, and expressions for a term and the result.

    They may use `input`, `total`, and `count`, the number of terms.
    """

    total: str
    term: str
    result: str = "total.value"


RECIPES = {
    "sum": Recipe("Sum<{}>", "{input}"),
    "mean": Recipe("Sum<{}>", "{input}", "total.value / count"),
    "amax": Recipe("Extreme<{}, true>", "{input, true}"),
    "amin": Recipe("Extreme<{}, false>", "{input, true}"),
    "any": Recipe("Sum<{}>", "{input}"),
}
VARIANCE = Recipe("Moments<{}>", "Total::of(input)", "total.squares / count")
_NORMS = {
    1.0: Recipe("Sum<{}>", "{fabs(input)}"),
    2.0: Recipe("Sum<{}>", "{input * input}", "sqrt(total.value)"),
}


def with_ones(shape: Shape, dims: Shape) -> Shape:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape))


def _reduced(
    name: str,
    recipe: Recipe,
    input: Layout,
    dims: Shape,
    keepdim: bool,
    element: dtype | None = None,
    correction: float = 0,
    **others: Operand,
) -> Routine:
    kept = dense(with_ones(input.shape, dims), element or input.dtype)
    shape = tuple(size for dim, size in enumerate(kept.shape) if keepdim or dim not in dims)
    launch = reduction(
        name,
        input.shape,
        dims,
        recipe.total.format(wide_type(input.dtype)),
        f"term = {recipe.term};",
        f"result = {recipe.result};",
        input=input,
        result=Write(kept),
        count=float(max(prod(input.shape[dim] for dim in dims) - correction, 0)),
        **others,
    )
    return filling(launch, 1, dense(shape, kept.dtype))


def _plain(name: str) -> Routine:
    return planned(lambda input, dims, keepdim: _reduced(name, RECIPES[name], input, dims, keepdim))


def summing(input: Layout, dims: Shape) -> Routine:
    return _reduced("sum", RECIPES["sum"], input, dims, False)


@planned
def _argmax(input: Layout, dim: int, keepdim: bool) -> Routine:
    recipe = Recipe("Best<{}>", "{input, place}", "total.place")
    place = Counter.along(dim, len(input.shape))
    return _reduced("argmax", recipe, input, (dim,), keepdim, int64, place=place)


@planned
def _prod(input: Layout, dim: int) -> Routine:
    return _reduced("prod", Recipe("Product<{}>", "{input}"), input, (dim,), False)


@planned
def _var(input: Layout, dims: Shape, keepdim: bool, correction: float) -> Routine:
    return _reduced("var", VARIANCE, input, dims, keepdim, correction=correction)


@planned
def _vector_norm(input: Layout, order: float, dims: Shape, keepdim: bool) -> Routine:
    return _reduced("norm", _NORMS[order], input, dims, keepdim) if order in _NORMS else declined


KERNELS = [
    *(Kernel(name, _plain(name), generated_dtypes(OPS[name])) for name in RECIPES),
    Kernel("argmax", _argmax),
    Kernel("prod", _prod, (int64, *FLOAT_DTYPES)),
    Kernel("var", _var, FLOAT_DTYPES),
    Kernel("vector_norm", _vector_norm, FLOAT_DTYPES),
]
