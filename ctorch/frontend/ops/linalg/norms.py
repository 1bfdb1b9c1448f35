"""Lengths of vectors, sizes of matrices, and distances."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Shape, dtype
from ctorch.dispatch.dtypes import INEXACT_DTYPES, accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.modes import changed_mode
from ctorch.frontend.core.size import Dims, as_ints, dim_or_axis, wrap_dim
from ctorch.frontend.ops.linalg.factorizations import svdvals
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.complex_parts import squared_magnitude
from ctorch.frontend.ops.pointwise.declaring import zero_gradient
from ctorch.frontend.ops.reduction.reductions import (
    real_reduction_rule,
    reduced_shape,
    reduction_arguments,
    unreduced,
)
from ctorch.frontend.ops.reduction.statistics import root_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _vector_norm(input: Tensor, order: float, dims: Shape, keepdim: bool) -> Tensor:
    if order == 2:
        return squared_magnitude(input).sum(dims, keepdim).sqrt()
    if order == 0:
        return (input != 0).sum(dims, keepdim).to(input.dtype.to_real())
    sizes = input.abs()
    if math.isinf(order):
        return sizes.amax(dims, keepdim) if order > 0 else sizes.amin(dims, keepdim)
    return (sizes if order == 1 else sizes**order).sum(dims, keepdim) ** (1 / order)


def _vector_norm_gradient(
    grad: Tensor, input: Tensor, result: Tensor, order: float, dims: Shape, keepdim: bool
) -> Tensor:
    """Where there is no slope, as at a zero vector, it counts as zero."""
    if order == 0:
        return zero_gradient(input)
    grad, length = (unreduced(each, input.shape, dims, keepdim) for each in (grad, result))
    if order == 1:
        return grad * input.sgn()
    if math.isinf(order):
        chosen = (input.abs() == length) | input.isnan()
        count = chosen.sum(dims, True, dtype=accumulation_dtype(grad.dtype))
        return (grad / count).to(grad.dtype) * chosen * input.sgn()
    direction = input / where(length == 0, math.inf, length)
    if order == 2:
        return grad * direction
    return grad * direction.sgn() * where(direction == 0, 1.0, direction.abs()) ** (order - 1)


VECTOR_NORM = Operation(
    "vector_norm(input; order, dims, keepdim)",
    lambda input, order, dims, keepdim: real_reduction_rule(input, dims, keepdim),
    dtypes=INEXACT_DTYPES,
    gradient=(_vector_norm_gradient,),
    decomposition=_vector_norm,
    computes_in_float32=True,
)


def _as_floats(caller: str, input: Tensor, element: dtype | None) -> Tensor:
    if element is not None and element.is_complex != input.dtype.is_complex:
        raise RuntimeError(f"{caller}: dtype {element.name} does not suit {input.dtype.name}")
    if not (input.dtype.is_differentiable and (element or input.dtype).is_differentiable):
        raise RuntimeError(f"{caller}: needs floats, got {input.dtype.name}; convert with float()")
    return input if element is None else input.to(element)


@autocasting(accelerators=Precision.FULL)
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
    **aliases: Any,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, by default of everything.

    An `ord` of inf or -inf gives the largest or smallest magnitude, and 0 counts the non-zeros.
    `dim`, `keepdim` and `dtype` are as for `sum`.
    """
    dims, keepdim = reduction_arguments("vector_norm", x, dim, keepdim, aliases)
    if (ord < 0 or ord == math.inf) and any(x.shape[each] == 0 for each in dims):
        raise RuntimeError(f"vector_norm: no elements have no norm of order {ord}")
    return call(VECTOR_NORM, _as_floats("vector_norm", x, dtype), float(ord), dims, keepdim)


@autocasting(accelerators=Precision.FULL)
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Dims = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """The norm of each matrix, whose rows and columns are the two dimensions `dim`.

    `ord` is "fro" for the root of the sum of squares, "nuc" for the sum of the singular values, 2
    for the largest of those, and 1 or inf for the largest sum of magnitudes in a column or a row.
    -2, -1 and -inf take the smallest instead. `keepdim` and `dtype` are as for `sum`.
    """
    plane = tuple(
        [wrap_dim("matrix_norm", each, A.ndim) for each in as_ints("matrix_norm", (dim,))]
    )
    if len(plane) != 2 or plane[0] == plane[1]:
        raise RuntimeError(f"matrix_norm: dim must be two different dimensions, got {dim}")
    matrices = _as_floats("matrix_norm", A, dtype).movedim(plane, (-2, -1))
    if ord == "fro":
        result = vector_norm(matrices, 2, (-2, -1))
    elif ord == "nuc":
        result = svdvals(matrices).sum(-1)
    elif isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise RuntimeError(f"matrix_norm: ord must be 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}")
    else:
        summed = -2 if abs(ord) == 1 else -1
        sizes = svdvals(matrices) if abs(ord) == 2 else vector_norm(matrices, 1, summed)
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return as_base(result.view(reduced_shape(A.shape, plane, keepdim)))


@autocasting(accelerators=Precision.FULL)
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: dtype | None = None,
) -> Tensor:
    """The vector norm of order `p`, by default 2, over `dim`, by default of everything.

    `p` is the `ord` of `linalg.vector_norm`, or "fro" for 2, or "nuc" for the sum of a matrix's
    singular values. `keepdim` and `dtype` are as for `sum`.
    """
    if p is None or p == "fro":
        p = 2
    if isinstance(p, str):
        return matrix_norm(
            input, p, tuple(range(input.ndim)) if dim is None else dim, keepdim, dtype=dtype
        )
    return vector_norm(input, p, dim, keepdim, dtype=dtype)


def linalg_norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
    **aliases: Any,
) -> Tensor:
    """`vector_norm` over one dimension, `matrix_norm` over two; by default the 2-norm of all.

    Which of the two takes `ord` depends on how many dimensions `dim` names, or without it, on how
    many the input has. `keepdim` and `dtype` are as for `sum`.
    """
    dim = dim_or_axis("norm", dim, aliases.pop("axis", None))
    keepdim = aliases.pop("keepdims", keepdim)
    dims = tuple(range(input.ndim)) if dim is None else as_ints("norm", (dim,))
    if ord is None or (len(dims) == 1 and not isinstance(ord, str)):
        return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype, **aliases)
    return matrix_norm(input, ord, dims, keepdim, dtype=dtype, **aliases)


@autocasting(accelerators=Precision.FULL)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of order `p` of `input - other`."""
    return vector_norm(input - other, p)


@autocasting(accelerators=Precision.FULL)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`input`, with each entry of `dim` scaled down until its norm of order `p` is `maxnorm`."""
    if p <= 0 or maxnorm < 0 or input.ndim < 2:
        raise RuntimeError(
            f"renorm: needs p > 0, maxnorm >= 0 and at least 2 dimensions; got {p}, {maxnorm} and "
            f"shape {list(input.shape)}"
        )
    others = {*range(input.ndim)} - {wrap_dim("renorm", dim, input.ndim)}
    lengths = vector_norm(input, p, sorted(others), True)
    return (input * where(lengths > maxnorm, maxnorm / (lengths + 1e-7), 1)).contiguous()


# By `compute_mode`, the number of rows above which a product replaces the differences.
_ROWS_FOR_A_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": math.inf,
}


@autocasting(Precision.FULL, Precision.FULL)
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The distance of order `p` from each row of `x1` to each row of `x2`. Batches broadcast.

    For p = 2 and more than 25 rows it uses a matrix product, which is faster but less accurate for
    close rows. `compute_mode` can be "use_mm_for_euclid_dist" or "donot_use_mm_for_euclid_dist".
    """
    if compute_mode not in _ROWS_FOR_A_PRODUCT:
        raise ValueError(f"cdist: compute_mode must be one of {', '.join(_ROWS_FOR_A_PRODUCT)}")
    if (
        min(x1.ndim, x2.ndim) < 2
        or x1.shape[-1] != x2.shape[-1]
        or x1.dtype is not x2.dtype
        or x1.is_complex()
        or p < 0
    ):
        raise RuntimeError(
            f"cdist: needs real matrices of one dtype with equally long rows, and p >= 0; got "
            f"{x1.dtype.name} {list(x1.shape)}, {x2.dtype.name} {list(x2.shape)} and {p}"
        )
    x1 = _as_floats("cdist", x1, None)
    if p != 2 or max(x1.shape[-2], x2.shape[-2]) <= _ROWS_FOR_A_PRODUCT[compute_mode]:
        if x1.shape[-1] < x2.shape[-2]:  # Kernels are quickest along the longer axis.
            columns1, columns2 = x1.mT.contiguous(), x2.mT.contiguous()
            return vector_norm(columns1.unsqueeze(-1) - columns2.unsqueeze(-2), p, -3)
        return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    with changed_mode(autocast=None):  # the difference below cancels too many bits for a half type
        products = x1 @ x2.mT
    squares = (x1 * x1).sum(-1, True) + (x2 * x2).sum(-1).unsqueeze(-2) - 2 * products
    return root_of(squares.clamp(min=0))
