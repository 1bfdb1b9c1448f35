"""Eigenvalues and eigenvectors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec, dtype
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.linalg.factorizations import linalg_svd, svdvals
from ctorch.frontend.ops.linalg.matrices import (
    check_matrices,
    identity_like,
    mirrored,
)
from ctorch.frontend.ops.linalg.solve import SOLVE
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.complex_parts import real_part
from ctorch.frontend.ops.shape.diagonals import diag_embed, eye

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class Eigenpairs(NamedTuple):
    """The matrix is `eigenvectors @ diag(eigenvalues) @ inverse(eigenvectors)`."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def _values_rule(input: Spec, element: dtype) -> Spec:
    return Spec.dense(input.shape[:-1], element)


def _eigh(input: Tensor) -> tuple[Tensor, Tensor]:
    symmetric = mirrored(input)
    # Subtracted from more than its largest eigenvalue, a matrix has them as singular values.
    shift = 2 * svdvals(symmetric)[..., None, :1].sum(-1, True)
    shift = where(shift == 0, 1, shift)
    vectors, values, _ = linalg_svd(shift * identity_like(input) - symmetric, False)
    return shift[..., 0] - values, vectors


def _eigh_gradient(grads: list[Tensor | None], values: Tensor, vectors: Tensor) -> Tensor:
    grad_values, grad_vectors = grads
    parts = []
    if grad_values is not None:
        parts.append(vectors * grad_values.unsqueeze(-2))
    if grad_vectors is not None:
        on_diagonal = eye(values.shape[-1], device=values.device) == 1
        gaps = where(on_diagonal, math.inf, values.unsqueeze(-2) - values.unsqueeze(-1))
        overlap = vectors.mH @ grad_vectors
        parts.append(vectors @ ((overlap - overlap.mH) * (0.5 / gaps)))
    return sum(parts[1:], parts[0]) @ vectors.mH


# It reads the lower triangle. The values ascend, and each vector's sign is the kernel's choice.
EIGH = Operation(
    "eigh(input) -> (values, vectors)",
    lambda input: (
        _values_rule(input, input.dtype.to_real()),
        Spec.dense(input.shape, input.dtype),
    ),
    dtypes=FACTORED_DTYPES,
    gradient=(_eigh_gradient,),
    decomposition=_eigh,
    differentiable_results=2,
)


EIGVALSH = Operation(
    "eigvalsh(input)",
    lambda input: _values_rule(input, input.dtype.to_real()),
    dtypes=FACTORED_DTYPES,
    decomposition=lambda input: call(EIGH, input)[0],
)


def _lower_triangle(caller: str, A: Tensor, UPLO: str) -> Tensor:
    check_matrices(caller, A)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"{caller}: UPLO must be 'L' or 'U', got {UPLO!r}")
    return A.mH if UPLO.upper() == "U" else A


@autocasting(Precision.FULL, Precision.OWN)
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    It reads only the lower triangle if `UPLO` is "L", and only the upper one if it is "U".
    """
    return Eigenpairs(*call(EIGH, _lower_triangle("eigh", A, UPLO)))


@autocasting(Precision.FULL, Precision.OWN)
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of Hermitian matrices. `UPLO` is as for `eigh`."""
    return call(EIGVALSH, _lower_triangle("eigvalsh", A, UPLO))


def _eig_gradient(grads: list[Tensor | None], values: Tensor, vectors: Tensor) -> Tensor:
    """The vectors keep their length of 1, so the part of a gradient along its vector is dropped."""
    grad_values, grad_vectors = grads
    parts = [] if grad_values is None else [diag_embed(grad_values)]
    if grad_vectors is not None:
        along = real_part((vectors.conj_physical() * grad_vectors).sum(-2, True))
        overlap = vectors.mH @ (grad_vectors - vectors * along)
        on_diagonal = eye(values.shape[-1], device=values.device) == 1
        gaps = where(on_diagonal, 1, values.unsqueeze(-2) - values.unsqueeze(-1)).conj_physical()
        parts.append(where(on_diagonal, 0, overlap / gaps))
    return call(SOLVE, vectors.mH, sum(parts[1:], parts[0]) @ vectors.mH)


# The order of the values, and the phase of each vector, are the kernel's choice.
EIG = Operation(
    "eig(input) -> (values, vectors)",
    lambda input: (
        _values_rule(input, input.dtype.to_complex()),
        Spec.dense(input.shape, input.dtype.to_complex()),
    ),
    dtypes=FACTORED_DTYPES,
    gradient=(_eig_gradient,),
    differentiable_results=2,
)
EIGVALS = Operation(
    "eigvals(input)",
    lambda input: _values_rule(input, input.dtype.to_complex()),
    dtypes=FACTORED_DTYPES,
    decomposition=lambda input: call(EIG, input)[0],
)


@autocasting(Precision.FULL, Precision.OWN)
def eig(A: Tensor) -> Eigenpairs:
    """The complex eigenvalues of square matrices, in any order, and eigenvectors of length 1."""
    check_matrices("eig", A)
    return Eigenpairs(*call(EIG, A))


@autocasting(Precision.FULL, Precision.OWN)
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    check_matrices("eigvals", A)
    return call(EIGVALS, A)
