"""What the factorizations and solvers share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import LinAlgError, int32
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.complex_parts import real_part
from ctorch.frontend.ops.shape.diagonals import diag_embed, eye

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def check_matrices(caller: str, input: Tensor, *, square: bool = True) -> None:
    if input.ndim < 2 or (square and input.shape[-1] != input.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"{caller}: expected {kind}, got shape {list(input.shape)}")
    if input.dtype not in FACTORED_DTYPES:
        raise RuntimeError(f"{caller}: not for {input.dtype.name}; convert the input with float()")


def identity_like(matrices: Tensor) -> Tensor:
    """One matrix with ones on its diagonal, of the size, dtype and device of `matrices`."""
    rows, columns = matrices.shape[-2:]
    return eye(rows, columns, dtype=matrices.dtype, device=matrices.device)


def mirrored(input: Tensor) -> Tensor:
    """The symmetric, or Hermitian, matrices that the lower triangles stand for."""
    below = input.tril(-1)
    if input.is_complex():
        return below + below.mH + diag_embed(real_part(input.diagonal(0, -2, -1)))
    return input.tril() + below.mT


def first_failure(is_fine: Tensor) -> Tensor:
    """LAPACK's `info`: where the last dimension is first false, counted from 1, or else 0."""
    leading = ((~is_fine).cumsum(-1) == 0).sum(-1)
    return where(leading == is_fine.shape[-1], 0, leading + 1).to(int32)


def require_solvable(info: Tensor, message: str) -> None:
    """Raise `LinAlgError` unless `info` is 0 for every matrix."""
    try:
        require((info == 0).all(), message)
    except RuntimeError as error:
        raise LinAlgError(message) if message in str(error) else error from None
