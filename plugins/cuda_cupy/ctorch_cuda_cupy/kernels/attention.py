"""Attention where cuDNN declines: cuBLAS's products around one kernel on the rows of scores."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, HALF_DTYPES, Kernel
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch_cuda_cupy.cudnn import attention as fused
from ctorch_cuda_cupy.cudnn import dropout
from ctorch_cuda_cupy.generate.operands import Counter, Operand, Write
from ctorch_cuda_cupy.generate.rows import Columns, PerRow, rowwise
from ctorch_cuda_cupy.kernels.copies import converting
from ctorch_cuda_cupy.kernels.products import product, readable
from ctorch_cuda_cupy.kernels.softmax import exponentials, row_sum
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, filling, first_of, planned


def _softmax(mask: Layout | None) -> tuple[list[str], str]:
    """The start of a row's body, and then a column's weight. A row that sees no key has zeros."""
    seen = f"times(scores, scale) {'+ mask' if mask else ''}"
    score = f"(is_causal && column > query ? Real(-infinity()) : Real({seen}))"
    blind = "const bool is_blind = powers.top == -infinity() && powers.total == powers.total;"
    weight = f"(is_blind ? Real(0) : exp({score} - powers.top) / powers.total)"
    return ["Exponentials<Real> powers;", *exponentials(score), blind], weight


def _settings(is_causal: bool, scale: float) -> dict[str, Operand]:
    return {"is_causal": int(is_causal), "scale": float(scale), "query": Counter.along(2, 4)}


def _scoring(left: Layout, right: Layout) -> tuple[Layout, Routine]:
    """Each row of `left` times each row of `right`, in full precision."""
    scores = dense((*left.shape[:3], right.shape[2]), accumulation_dtype(left.dtype))
    return scores, filling(product(left, right.transposed(), scores), 2, scores)


def _mixing(weights: Layout, rows: Layout, like: Layout) -> Routine:
    """`weights @ rows`, in the memory order that the op promises for `like`."""
    packed = dense((*weights.shape[:3], rows.shape[3]), rows.dtype)
    multiply = filling(product(weights, rows, packed), 2, packed)
    lay_out = converting(packed, fused.laid_out_like(like, packed.shape))
    return lambda weights, rows: lay_out(multiply(weights, rows))


@planned
def _attention(
    query: Layout, key: Layout, value: Layout, mask: Layout | None, is_causal: bool, scale: float
) -> Routine:
    scores, score = _scoring(query, key)
    weights, logsumexp = dense(scores.shape, query.dtype), dense(query.shape[:3], scores.dtype)
    body, weight = _softmax(mask)
    body.append(Columns(f"weights = {weight};"))
    body.append("logsumexp = is_blind ? 0 : powers.top + log(powers.total);")
    operands = {"scores": scores, "mask": mask, **_settings(is_causal, scale)}
    operands |= {"weights": Write(weights), "logsumexp": PerRow(logsumexp.unsqueezed(3))}
    weigh = filling(rowwise("attention", scores.shape, body, **operands), 2, weights, logsumexp)
    mix = _mixing(weights, value, query)

    def routine(
        query: Array, key: Array, value: Array, mask: Array, *_: object
    ) -> tuple[Array, ...]:
        weights, logsumexp = weigh(score(query, key), mask)
        return mix(weights, value), logsumexp

    return routine


@planned
def _attention_backward(
    grad: Layout,
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    output: Layout,
    logsumexp: Layout,
    is_causal: bool,
    scale: float,
) -> Routine:
    # Each of these is in two products, so any copy of it is made once, here.
    (grads, take_grad), (queries, take_query), (keys, take_key) = map(readable, (grad, query, key))
    (scores, score), (_, score_values) = _scoring(queries, keys), _scoring(grads, value)
    narrow = dense(scores.shape, query.dtype)
    body, weight = _softmax(mask)
    body += row_sum("shared", f"{weight} * slopes")
    body.append(Columns(f"weights = {weight}; grad_scores = weights * (slopes - shared) * scale;"))
    operands = {"scores": scores, "slopes": scores, "mask": mask, **_settings(is_causal, scale)}
    operands |= {"weights": Write(narrow), "grad_scores": Write(narrow)}
    weigh = rowwise("attention_backward", scores.shape, body, **operands)
    to_query = _mixing(narrow, keys, query)
    to_key = _mixing(narrow.transposed(), queries, key)
    to_value = _mixing(narrow.transposed(), grads, value)

    def routine(
        grad: Array, query: Array, key: Array, value: Array, mask: Array, *_: object
    ) -> tuple[Array, ...]:
        grad, query, key = take_grad(grad), take_query(query), take_key(key)
        weights, grad_scores = empty(narrow), empty(narrow)
        weigh(score(query, key), score_values(grad, value), mask, weights, grad_scores)
        return to_query(grad_scores, key), to_key(grad_scores, query), to_value(weights, grad)

    return routine


def _forward(query: Array, key: Array, value: Array, mask: Array | None, *settings: Any) -> Any:
    results = fused.forward(query, key, value, mask, None, 0.0, *settings)
    return _attention(query, key, value, mask, *settings) if results is NotImplemented else results


def _backward(*arguments: Any) -> Any:
    results = fused.backward(*arguments[:7], None, 0.0, *arguments[7:], False)
    return _attention_backward(*arguments) if results is NotImplemented else results[:3]


def _without_cudnn(*arguments: Any) -> Any:
    """The gradient might come from cuDNN, so no other kernel may draw in its place."""
    *operands, _, p, is_causal, scale = arguments
    if p:
        raise RuntimeError(
            "cuDNN accepted this attention with dropout, and now has no plan for it; make the call "
            "with ctorch.backends.cudnn.enabled = False"
        )
    return _attention(*operands, is_causal, scale)


def fuses_training(*arguments: Any) -> bool:
    """Whether to call `training_attention` on these layouts. Only cuDNN gains by it."""
    query, _, value, mask, _, p, is_causal, _ = arguments
    kind = query.dtype, (query.shape[3], value.shape[3]), mask is not None, is_causal, query.device
    return fused.takes(*arguments) and dropout.is_faithful(p, *kind)


KERNELS = [
    Kernel("attention", _forward, FLOAT_DTYPES),
    Kernel("attention_backward", _backward, FLOAT_DTYPES),
    Kernel("training_attention", first_of(fused.forward, _without_cudnn), HALF_DTYPES),
    Kernel("training_attention_backward", fused.backward, HALF_DTYPES),
]
