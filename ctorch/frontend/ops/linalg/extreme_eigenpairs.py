"""The few largest or smallest eigenvalues of symmetric matrices, with their vectors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Spec, float32, float64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.linalg.cholesky import cholesky
from ctorch.frontend.ops.linalg.matrices import check_matrices
from ctorch.frontend.ops.linalg.solve import solve_triangular
from ctorch.frontend.ops.linalg.spectra import EIGH
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.diagonals import eye

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _lowest(input: Tensor, count: int) -> tuple[Tensor, Tensor]:
    values, vectors = call(EIGH, input)
    return values[..., :count].contiguous(), vectors[..., :count].contiguous()


def _lowest_gradient(
    grads: list[Tensor | None], input: Tensor, values: Tensor, vectors: Tensor, count: int
) -> Tensor:
    """Unlike that of `eigh`, it never divides by the gap between two values that were left out."""
    grad_values, grad_vectors = grads
    parts = [] if grad_values is None else [vectors * grad_values.unsqueeze(-2)]
    if grad_vectors is not None:
        spectrum, basis = call(EIGH, input)
        is_own = eye(input.shape[-1], count, device=input.device) == 1
        gaps = where(is_own, math.inf, values.unsqueeze(-2) - spectrum.unsqueeze(-1))
        parts.append(basis @ (basis.mT @ grad_vectors / gaps))
    grad = sum(parts[1:], parts[0]) @ vectors.mT
    return (grad + grad.mT) / 2


# The first `count` values and vectors of `eigh`.
LOWEST_EIGH = Operation(
    "lowest_eigh(input; count) -> (values, vectors)",
    lambda input, count: (
        Spec.dense((*input.shape[:-2], count), input.dtype),
        Spec.dense((*input.shape[:-1], count), input.dtype),
    ),
    dtypes=(float32, float64),
    gradient=(_lowest_gradient,),
    decomposition=_lowest,
    differentiable_results=2,
)


@autocasting(Precision.FULL, Precision.OWN)
def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
    tracker: None = None,
    ortho_iparams: dict[str, Any] | None = None,
    ortho_fparams: dict[str, Any] | None = None,
    ortho_bparams: dict[str, Any] | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest solutions of `A @ x = value * B @ x`, as values and as columns.

    It solves the dense problem directly, even for sparse matrices. So `n`, `iK`, `niter`, `tol`,
    `method` and the `ortho_` settings, which steer an iteration to this result, are speed hints.

    Args:
        A: Real symmetric matrices.
        k: By default the number of columns in `X`, or 1.
        B: Positive definite matrices; by default the identity. Each `x @ B @ x` is 1.
        X: A first guess at the vectors, of which only the shape counts.
        largest: If False, gives the smallest values, ascending. The largest ones descend.
        tracker: Is refused, since there are no steps to watch.
    """
    if tracker is not None:
        raise NotImplementedError("lobpcg: solves directly, so a tracker has no steps to watch")
    if method not in (None, "basic", "ortho"):
        raise ValueError(f"lobpcg: method must be 'basic' or 'ortho', got {method!r}")
    check_matrices("lobpcg", A)
    count = (1 if X is None else X.shape[-1]) if k is None else k
    if not 0 < count <= A.shape[-1]:
        raise ValueError(f"lobpcg: k must be from 1 to {A.shape[-1]}, got {count}")
    sign = 1 if largest is not None and not largest else -1
    matrix = sign * A.to_dense()
    if B is not None:
        lower = cholesky(B.to_dense())
        half = solve_triangular(lower, matrix, upper=False)
        matrix = solve_triangular(lower.mT, half, upper=True, left=False)
    values, vectors = call(LOWEST_EIGH, matrix, count)
    return sign * values, vectors if B is None else solve_triangular(lower.mT, vectors, upper=True)
