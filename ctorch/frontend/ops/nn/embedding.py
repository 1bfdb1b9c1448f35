"""Looking up the rows of a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES, Shape, Spec, int64
from ctorch.frontend.autograd.partial import AnyGradient, scattered
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.ops.indexing.indexed import INDEX, put_
from ctorch.frontend.ops.nn.fused import check_saved
from ctorch.frontend.ops.pointwise.comparison import where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx` counted from the front. The error's class is PyTorch's."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is outside the {rows} rows")
    return None if padding_idx is None else padding_idx % rows


def _rule(weight: Spec, indices: Spec, padding_idx: int) -> Spec:
    if weight.ndim != 2:
        raise RuntimeError(f"the weight must be a matrix, got shape {list(weight.shape)}")
    if indices.dtype is not int64:
        raise RuntimeError(f"the indices must be int64, got {indices.dtype.name}; use long()")
    return Spec.dense((*indices.shape, weight.shape[1]), weight.dtype)


def _backward_rule(grad: Spec, indices: Spec, weight_shape: Shape, padding_idx: int) -> Spec:
    weight = Spec.dense(weight_shape, grad.dtype)
    check_saved([grad], [_rule(weight, indices, padding_idx)])
    return weight


def _embedding(weight: Tensor, indices: Tensor, padding_idx: int) -> Tensor:
    rows = len(weight)
    try:
        # A negative index must not count from the end, so it is sent past the end instead.
        return call(INDEX, weight, [where(indices < 0, rows, indices)]).contiguous()
    except IndexError:
        wrong = indices[(indices < 0) | (indices >= rows)][0].item()
        raise IndexError(
            f"embedding: index {wrong} is out of range for a table of {rows} rows; "
            "check the vocabulary's size"
        ) from None


def _add_rows(total: Tensor, grad: Tensor, indices: Tensor, padding_idx: int) -> Tensor:
    if padding_idx >= 0:
        grad = where((indices == padding_idx).unsqueeze(-1), 0.0, grad)
    return put_("embedding", total, grad, [indices], accumulate=True)


def _embedding_backward(
    grad: Tensor, indices: Tensor, weight_shape: Shape, padding_idx: int
) -> Tensor:
    return _add_rows(grad.new_zeros(weight_shape), grad, indices, padding_idx)


def _gradient(grad: Tensor, indices: Tensor, weight_shape: Shape, padding_idx: int) -> AnyGradient:
    return scattered(
        grad,
        weight_shape,
        lambda total: _add_rows(total, grad, indices, padding_idx),
        lambda: call(EMBEDDING_BACKWARD, grad, indices, weight_shape, padding_idx),
    )


# `indices` have any shape. In both directions, a kernel raises IndexError for one outside
# [0, rows). Row `padding_idx`, which is -1 for none, is read like any other but gets no gradient.
# Operands have any strides and results are contiguous.
EMBEDDING = Operation(
    "embedding(weight, indices; padding_idx)",
    _rule,
    gradient=(_gradient,),
    decomposition=_embedding,
)
EMBEDDING_BACKWARD = Operation(
    "embedding_backward(grad, indices; weight_shape, padding_idx)",
    _backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_embedding_backward,
    computes_in_float32=True,
)
