"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, Shape, Spec
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.spec import inverse_permutation, memory_order
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.linalg.products import check_same_dtype
from ctorch.frontend.ops.nn.fused import check_saved
from ctorch.frontend.ops.pointwise.comparison import where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _order_of(operand: Spec) -> Shape:
    order = memory_order(operand.shape, operand.strides)
    return order if order[3] == 3 else (0, 1, 2, 3)


def _rule(query: Spec, key: Spec, value: Spec, mask: Spec | None, *_: object) -> tuple[Spec, Spec]:
    check_same_dtype(query, key, value, mask)
    if not (
        query.ndim == key.ndim == value.ndim == 4
        and query.shape[:2] == key.shape[:2]
        and query.shape[3] == key.shape[3]
        and key.shape[:3] == value.shape[:3]
        and 0 not in query.shape + value.shape
    ):
        raise RuntimeError(
            "expected a non-empty query of [batch, heads, queries, dim], a key of [batch, heads, "
            "keys, dim] and a value of [batch, heads, keys, any], but got "
            f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
        )
    rows = query.shape[:3]
    scores = (*rows, key.shape[2])
    if mask and (mask.ndim != 4 or any(mask.shape[i] not in (1, scores[i]) for i in range(4))):
        raise RuntimeError(f"a mask of shape {list(mask.shape)} does not fit {list(scores)}")
    output = Spec.dense((*rows, value.shape[3]), query.dtype, _order_of(query))
    return output, Spec.dense(rows, accumulation_dtype(query.dtype))


def _backward_rule(grad: Spec, *arguments: Any) -> tuple[Spec, ...]:
    *operands, output, logsumexp, _, _ = arguments
    results = _rule(*operands)
    check_saved((grad, output, logsumexp), (results[0], *results))
    return tuple(Spec.dense(each.shape, each.dtype, _order_of(each)) for each in operands[:3])


def is_future(queries: int, keys: int, like: Tensor) -> Tensor:
    """Whether key number `column` comes after query number `row`."""
    return arange(queries, device=like.device).unsqueeze(1) < arange(keys, device=like.device)


def _scores(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    scores = (query * scale) @ key.mT
    scores = scores if mask is None else scores + mask
    if not is_causal:
        return scores
    return where(is_future(query.shape[-2], key.shape[-2], query), -math.inf, scores)


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    """How much each query takes of each value. A query with every key masked takes nothing."""
    scores = _scores(query, key, mask, is_causal, scale)
    if mask is None:
        return scores.softmax(-1)
    is_blind = (scores == -math.inf).all(-1, True)
    return where(is_blind, 0.0, where(is_blind, 0.0, scores).softmax(-1))


def laid_out_like(result: Tensor, operand: Tensor) -> Tensor:
    """Return `result` in the memory order that attention promises for `operand`."""
    order = _order_of(handles.spec_of(operand))
    return result.permute(order).contiguous().permute(inverse_permutation(order))


def attention_by_parts(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    factors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The decomposition of `ATTENTION`. Dropout's `factors` multiply the weights."""
    scores = _scores(query, key, mask, is_causal, scale)
    largest = scores.amax(-1, True)
    is_blind = largest == -math.inf
    largest = where(is_blind, 0.0, largest)
    powers = (scores - largest).exp()
    total = where(is_blind, 1.0, powers.sum(-1, True))
    result = _dropped(powers, factors) @ value / total
    return laid_out_like(result, query), (largest + total.log()).squeeze(-1)


def _dropped(weights: Tensor, factors: Tensor | None) -> Tensor:
    return weights if factors is None else weights * factors


def attention_gradients(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    output: Tensor,
    is_causal: bool,
    scale: float,
    factors: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the query, key, value and scores of `attention_by_parts`."""
    # The saved log-sum-exp has no graph, so using it here would break second derivatives.
    weights = attention_weights(query, key, mask, is_causal, scale)
    grad_scores = weights * (_dropped(grad @ value.mT, factors) - (grad * output).sum(-1, True))
    return (
        laid_out_like(grad_scores @ key * scale, query),
        laid_out_like(grad_scores.mT @ query * scale, key),
        laid_out_like(_dropped(weights, factors).mT @ grad, value),
        grad_scores,
    )


def _attention_backward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    grad, query, key, value, mask, output, _, is_causal, scale = arguments
    return attention_gradients(grad, query, key, value, mask, output, is_causal, scale)[:3]


# `softmax(scale * query @ key.mT + mask) @ value`, on [batch, heads, length, dim] with any strides.
# The mask has four dimensions, each of the scores' size or 1, and gets no gradient. With
# `is_causal`, query i also sees only the keys up to i. `logsumexp` is that of each row of masked
# scores, in float32 for the half types; a row that is all -inf has 0 there and zeros as its result.
#
# The result lies in the memory order of `query`, and each gradient in that of its operand, provided
# that `dim` is innermost there; otherwise they are contiguous. So joining heads copies nothing.
ATTENTION = Operation(
    "attention(query, key, value, mask?; is_causal, scale) -> (result, logsumexp)",
    _rule,
    dtypes=FLOAT_DTYPES,
    gradient=lambda grad, query, key, value, mask, result, logsumexp, is_causal, scale: call(
        ATTENTION_BACKWARD, grad, query, key, value, mask, result, logsumexp, is_causal, scale
    ),
    decomposition=attention_by_parts,
    autocast=Precision.LOWER,
    computes_in_float32=True,
)
ATTENTION_BACKWARD = Operation(
    "attention_backward(grad, query, key, value, mask?, output, logsumexp; is_causal, scale)"
    " -> (grad_query, grad_key, grad_value)",
    _backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_attention_backward,
    computes_in_float32=True,
)
