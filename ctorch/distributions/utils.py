"""Helpers for writing a distribution."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast

import ctorch
from ctorch import Tensor
from ctorch.nn import functional as F

Value = TypeVar("Value")


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. A number takes the first tensor's dtype and device."""
    for value in values:
        if not isinstance(value, Tensor | numbers.Real):
            raise ValueError(
                f"broadcast_all: expected tensors or numbers, got {type(value).__name__}; "
                "convert it with ctorch.tensor()"
            )
    like = next((value for value in values if isinstance(value, Tensor)), None)
    if like is None:
        like = ctorch.empty(0)
    tensors = [value if isinstance(value, Tensor) else like.new_full((), value) for value in values]
    return tuple(ctorch.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """`probs`, kept a rounding error away from 0 and 1 so that logarithms stay finite."""
    margin = ctorch.finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities, from log-odds if `is_binary`, and otherwise along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds of `probs` if `is_binary`, and otherwise their logarithms."""
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


class lazy_property(Generic[Value]):
    """A property that is computed on first use and then kept, with gradients in any mode."""

    def __init__(self, wrapped: Callable[[Any], Value]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return cast(Value, self)
        with ctorch.enable_grad():
            return vars(instance).setdefault(self.wrapped.__name__, self.wrapped(instance))


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements of each matrix on and below diagonal `diag`, row by row."""
    rows, columns = ctorch.tril_indices(mat.shape[-1], mat.shape[-1], diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros in the other places."""
    count, above = vec.shape[-1], max(diag, 0)
    size = (math.isqrt(8 * (count + above * (above + 1)) + 1) - 1) // 2 - diag
    rows, columns = ctorch.tril_indices(size, size, diag, device=vec.device)
    if len(rows) != count:
        raise ValueError(
            f"vec_to_tril_matrix: {count} elements do not fill a triangle up to diagonal {diag}"
        )
    matrix = vec.new_zeros((*vec.shape[:-1], size, size))
    matrix[..., rows, columns] = vec
    return matrix


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """The sum over the last `dim` dimensions."""
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _open_uniform(shape: Sequence[int], like: Tensor) -> Tensor:
    """Uniform draws that are never 0 or 1, so that no quantile of them is infinite."""
    draws = ctorch.rand(shape, dtype=like.dtype, device=like.device)
    return draws.clamp(min=ctorch.finfo(like.dtype).eps / 4)


def _standard_normal(shape: Sequence[int], dtype: ctorch.dtype, device: ctorch.device) -> Tensor:
    return ctorch.randn(shape, dtype=dtype, device=device)


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def _bernoulli_log_prob(logits: Tensor, successes: Any, failures: Any) -> Tensor:
    """The log-probability of a run of trials. An outcome that never came may be impossible."""
    logits = logits.clamp(ctorch.finfo(logits.dtype).min, ctorch.finfo(logits.dtype).max)
    return successes * F.logsigmoid(logits) + failures * F.logsigmoid(-logits)


def _diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1)


def _identity_like(matrices: Tensor) -> Tensor:
    return ctorch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def _log_det(factor: Tensor) -> Tensor:
    """The log-determinant of the matrices whose Cholesky factors are given."""
    return 2 * _diagonal(factor).log().sum(-1)


def _whiten(factor: Tensor, columns: Tensor) -> Tensor:
    return ctorch.linalg.solve_triangular(factor, columns, upper=False)
