"""Diagonals and triangles of matrices. A positive offset lies above the main diagonal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from ctorch.dispatch import device, dtype, int64
from ctorch.dispatch.spec import view_strides
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.handles import Number
from ctorch.frontend.core.size import as_ints, wrap_dim
from ctorch.frontend.ops.creation import Options, arange, finished, placement
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.strided import restride, unit_steps

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _offsets(caller: str, rows: int, columns: int, device: device) -> Tensor:
    """The diagonal that each element of a matrix lies on."""
    if min(as_ints(caller, (rows, columns))) < 0:
        raise RuntimeError(f"{caller}: a size cannot be negative, got {rows} and {columns}")
    return arange(columns, device=device) - arange(rows, device=device).unsqueeze(1)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """The identity matrix of `n` rows, and `m` columns if that is given.

    The keywords are those of `zeros`.
    """
    element, device = placement("eye", options)
    return finished((_offsets("eye", n, n if m is None else m, device) == 0).to(element), options)


def _columns_and_edge(caller: str, input: Tensor, diagonal: int) -> tuple[Tensor, Tensor]:
    """The number of each column, and for each row the column in which `diagonal` crosses it."""
    if input.ndim < 2:
        raise RuntimeError(f"{caller}: needs at least 2 dimensions, got shape {list(input.shape)}")
    rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
    return columns, rows.unsqueeze(1) + min(diagonal, 2**62)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above its `diagonal`.

    Diagonal 0 is the main one. Positive ones lie above it, and negative ones below.
    """
    columns, edge = _columns_and_edge("tril", input, diagonal)
    return where(columns <= edge, input, False).contiguous()


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below its `diagonal`, which is numbered as for `tril`."""
    columns, edge = _columns_and_edge("triu", input, diagonal)
    return where(columns >= edge, input, False).contiguous()


def _indices_of(mask: Tensor, element: dtype, options: Options) -> Tensor:
    return finished(mask.nonzero().t().contiguous().to(element), options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row indices and the column indices of what `tril` keeps, as two rows.

    The matrix has `row` rows and `col` columns, and `offset` is `tril`'s `diagonal`. The keywords
    are those of `zeros`, but the default dtype is int64.
    """
    element, device = placement("tril_indices", options, int64)
    return _indices_of(_offsets("tril_indices", row, col, device) <= offset, element, options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row indices and the column indices of what `triu` keeps, as two rows.

    The arguments are those of `tril_indices`.
    """
    element, device = placement("triu_indices", options, int64)
    return _indices_of(_offsets("triu_indices", row, col, device) >= offset, element, options)


def _plane(caller: str, dim1: int, dim2: int, ndim: int) -> tuple[int, int]:
    plane = wrap_dim(caller, dim1, ndim), wrap_dim(caller, dim2, ndim)
    if plane[0] == plane[1]:
        raise RuntimeError(f"{caller}: dim1 and dim2 must differ, got {dim1} and {dim2}")
    return plane


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of the matrices in `dim1` and `dim2`, as the last dimension.

    An `offset` of 0 is the main diagonal. Positive ones lie above it, and negative ones below.
    """
    matrices = input.movedim(_plane("diagonal", dim1, dim2, input.ndim), (-2, -1))
    if matrices.stride(-2) < matrices.stride(-1):
        matrices, offset = matrices.mT, -offset
    *batch, rows, columns = matrices.shape
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    start, step, flat = row * columns + column, columns + 1, (*batch, rows * columns)
    if view_strides(matrices.shape, matrices.stride(), flat) is not None:  # any device can do this
        return matrices.view(flat)[..., start : start + length * step : step]
    steps = *unit_steps(matrices.ndim)[:-2], (0,) * len(batch) + (1, 1)
    return restride(matrices[..., row:, column:], (*batch, length), steps)


def linalg_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of the matrices in `dim1` and `dim2`, by default the last two.

    `offset` is as for `ctorch.diagonal`.
    """
    return diagonal(A, offset, dim1, dim2)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in `dim1` and `dim2`, with the last dimension of `input` on a diagonal.

    `offset` chooses that diagonal, as for `diagonal`. The other elements are zero.
    """
    plane = _plane("diag_embed", dim1, dim2, input.ndim + 1)
    side = input.size(-1) + abs(offset)
    matrices = input.new_zeros(*input.shape[:-1], side, side)
    diagonal(matrices, offset, -2, -1).copy_(input)
    return as_base(matrices.movedim((-2, -1), plane).contiguous())


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with the given vector on a `diagonal`, or a copy of that diagonal of a matrix.

    Diagonal 0 is the main one. Positive ones lie above it, and negative ones below.
    """
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got shape {list(input.shape)}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements of `input` on the diagonal `offset`. See `diagonal`."""
    return diag_embed(input.flatten(), offset)


@autocasting(Precision.FULL, Precision.OWN)
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's main diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {list(input.shape)}")
    return diagonal(input).sum()


def fill_diagonal_(self: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Write `fill_value` into the elements whose indices are all equal.

    With `wrap`, the diagonal of a tall matrix starts over, after leaving out one row.
    """
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(
            f"fill_diagonal_: expected a matrix, or equal sizes, got shape {list(self.shape)}"
        )
    rows, columns = self.shape[:2]
    flat = arange(
        0, (rows if wrap else min(rows, columns)) * columns, columns + 1, device=self.device
    )
    row, column = flat // columns, flat % columns
    self[row, *[column] * (self.ndim - 1)] = fill_value
    return self
