"""What the singular value decomposition gives: pseudo-inverses, ranks and symmetric eigenvalues."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec, float32, float64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.limits import finfo
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.linalg.factorizations import linalg_svd, svdvals
from ctorch.frontend.ops.linalg.solve import check_matrices, mirrored
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.diagonals import eye

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _significant(
    matrices: Tensor, values: Tensor, atol: float | None, rtol: float | None
) -> Tensor:
    """Which of the singular `values` count as other than zero."""
    if rtol is None:
        rtol = 0 if atol else finfo(matrices.dtype).eps * max(matrices.shape[-2:])
    return values > (values[..., :1] * rtol).clamp(min=atol or 0)


@autocasting(Precision.FULL, Precision.OWN)
def matrix_rank(A: Tensor, *, atol: float | None = None, rtol: float | None = None) -> Tensor:
    """How many singular values are above `atol`, and above `rtol` times the largest."""
    check_matrices("matrix_rank", A, square=False)
    return _significant(A, svdvals(A.detach()), atol, rtol).sum(-1)


def _pinv(input: Tensor, atol: float | None, rtol: float | None) -> Tensor:
    u, s, vh = linalg_svd(input, False)
    counts = _significant(input, s, atol, rtol)
    return vh.mT * where(counts, 1 / s, 0).unsqueeze(-2) @ u.mT


def _pinv_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    left, right = grad.mT @ result @ result.mT, result.mT @ result @ grad.mT
    outside = (left - input @ (result @ left)) + (right - right @ result @ input)
    return outside - result.mT @ grad @ result.mT


# An op for its gradient's sake: that of `svd` is not finite where singular values repeat.
PINV = Operation(
    "pinv(input; atol, rtol)",
    lambda input, *_: Spec.dense((*input.shape[:-2], *input.shape[:-3:-1]), input.dtype),
    dtypes=(float32, float64),
    gradient=(_pinv_gradient,),
    decomposition=_pinv,
)


@autocasting(Precision.FULL, Precision.OWN)
def pinv(
    A: Tensor, rcond: float | None = None, *, atol: float | None = None, rtol: float | None = None
) -> Tensor:
    """The pseudo-inverse of each matrix. The tolerances are `matrix_rank`'s; `rcond` is `rtol`."""
    if rcond is not None and (atol, rtol) != (None, None):
        raise TypeError("pinv: give rcond, or atol and rtol, but not both")
    rtol = rtol if rcond is None else rcond
    check_matrices("pinv", A, square=False)
    return call(PINV, A, *(None if each is None else float(each) for each in (atol, rtol)))


class Eigenpairs(NamedTuple):
    """The matrix is `eigenvectors @ diag(eigenvalues) @ eigenvectors.mT`."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def _eigh(input: Tensor) -> tuple[Tensor, Tensor]:
    symmetric = mirrored(input)
    # Subtracted from more than its largest eigenvalue, a matrix has them as singular values.
    shift = 2 * svdvals(symmetric)[..., None, :1].sum(-1, True)
    shift = where(shift == 0, 1, shift)
    identity = eye(input.shape[-1], dtype=input.dtype, device=input.device)
    vectors, values, _ = linalg_svd(shift * identity - symmetric, False)
    return shift[..., 0] - values, vectors


def _eigh_gradient(grads: list[Tensor | None], values: Tensor, vectors: Tensor) -> Tensor:
    grad_values, grad_vectors = grads
    parts = []
    if grad_values is not None:
        parts.append(vectors * grad_values.unsqueeze(-2))
    if grad_vectors is not None:
        on_diagonal = eye(values.shape[-1], device=values.device) == 1
        gaps = where(on_diagonal, math.inf, values.unsqueeze(-2) - values.unsqueeze(-1))
        overlap = vectors.mT @ grad_vectors
        parts.append(vectors @ ((overlap - overlap.mT) / (2 * gaps)))
    return sum(parts[1:], parts[0]) @ vectors.mT


# It reads the lower triangle. The values ascend, and each vector's sign is the kernel's choice.
EIGH = Operation(
    "eigh(input) -> (values, vectors)",
    lambda input: tuple(Spec.dense(each, input.dtype) for each in (input.shape[:-1], input.shape)),
    dtypes=(float32, float64),
    gradient=(_eigh_gradient,),
    decomposition=_eigh,
    differentiable_results=2,
)


@autocasting(Precision.FULL, Precision.OWN)
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The ascending eigenvalues and the eigenvectors of symmetric matrices, from one triangle."""
    check_matrices("eigh", A)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"eigh: UPLO must be 'L' or 'U', got {UPLO!r}")
    return Eigenpairs(*call(EIGH, A.mT if UPLO.upper() == "U" else A))


@autocasting(Precision.FULL, Precision.OWN)
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues
