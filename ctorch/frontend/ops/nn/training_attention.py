"""Attention with dropout, or with a mask that is learned, for the devices that fuse it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, Spec, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.nn.attention import (
    ATTENTION,
    ATTENTION_BACKWARD,
    attention_by_parts,
    attention_gradients,
)
from ctorch.frontend.ops.random.sampling import UNIFORM
from ctorch.frontend.ops.shape.joining import cat

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

SEED = Spec.dense((2,), int64)  # a key of Philox


def _check_dropout(seed: Spec | None, p: float) -> None:
    found = seed and (seed.shape, seed.dtype)
    if not 0 <= p < 1 or found != ((SEED.shape, SEED.dtype) if p else None):
        raise RuntimeError(f"p must be in [0, 1), with a seed of two int64 unless it is 0; got {p}")


def _rule(*arguments: Any) -> Any:
    *operands, seed, p, is_causal, scale = arguments
    _check_dropout(seed, p)
    return ATTENTION.rule(*operands, is_causal, scale)


def _backward_rule(*arguments: Any) -> tuple[Spec | None, ...]:
    *operands, seed, p, is_causal, scale, is_learned = arguments
    _check_dropout(seed, p)
    gradients = ATTENTION_BACKWARD.rule(*operands, is_causal, scale)
    if not is_learned:
        return *gradients, None
    query, key, _, mask = operands[1:5]
    if mask is None:
        raise RuntimeError("there is no mask to give a gradient")
    return *gradients, Spec.dense((*mask.shape[:2], query.shape[2], key.shape[2]), mask.dtype)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    p: float,
    is_causal: bool,
    scale: float,
) -> tuple[Tensor, Tensor]:
    factors = None
    if seed is not None:
        shape = (*query.shape[:3], key.shape[2])
        draws = call(UNIFORM, seed, seed.new_zeros(()), shape, query.dtype)
        factors = (draws >= p).to(query.dtype) / (1 - p)
    return attention_by_parts(query, key, value, mask, is_causal, scale, factors)


def _kept(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *others: Any) -> Tensor:
    """Which weights the forward op keeps on this device.

    With equal scores, and columns of the identity as values, its result is zero where it drops one.
    """
    keys, width = value.shape[2:]
    query, key = query.new_zeros(query.shape), key.new_zeros(key.shape)
    mask = None if mask is None else mask.new_zeros(mask.shape)
    offsets = arange(keys, device=key.device).unsqueeze(1) - arange(width, device=key.device)
    parts = []
    for start in range(0, keys, width):
        columns = (offsets == start).to(value.dtype).expand(value.shape)
        parts.append(call(TRAINING_ATTENTION, query, key, columns, mask, *others)[0] != 0)
    return cat(parts, 3)[..., :keys]


def _backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    output: Tensor,
    _: Tensor,
    seed: Tensor | None,
    p: float,
    is_causal: bool,
    scale: float,
    is_learned: bool,
) -> tuple[Tensor | None, ...]:
    # It widens for itself, and late, because another dtype may have other draws.
    element, wide, factors = grad.dtype, accumulation_dtype(grad.dtype), None
    if seed is not None:
        factors = _kept(query, key, value, mask, seed, p, is_causal, scale).to(wide) / (1 - p)
    grad, query, key, value, output = (each.to(wide) for each in (grad, query, key, value, output))
    mask = None if mask is None else mask.to(wide)
    *gradients, grad_scores = attention_gradients(
        grad, query, key, value, mask, output, is_causal, scale, factors
    )
    grad_mask = None
    if is_learned and mask is not None:
        grad_mask = grad_scores.sum_to_size(*mask.shape[:2], *grad_scores.shape[2:])
        grad_mask = grad_mask.to(element).contiguous()
    return *[each.to(element) for each in gradients], grad_mask


def _gradient(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    result: Tensor,
    logsumexp: Tensor,
    seed: Tensor | None,
    p: float,
    is_causal: bool,
    scale: float,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, ...]:
    saved = query, key, value, mask, result, logsumexp, seed
    return *call(TRAINING_ATTENTION_BACKWARD, grad, *saved, p, is_causal, scale, needs[3]), None


# `attention`, whose weights are each dropped with probability `p`, and whose mask gets a gradient.
# Drawing and scoring twice costs more than storing the weights unless a kernel does it, so this op
# is called only where `Backend.prefers` it.
#
# A kernel may draw in its own way, from `seed`, `p` and the shapes alone. It must then never pass
# a call on, since the decomposition draws otherwise. Its backward kernel may: that decomposition
# asks the forward op which weights it keeps.
TRAINING_ATTENTION = Operation(
    "training_attention(query, key, value, mask?, seed?; p, is_causal, scale)"
    " -> (result, logsumexp)",
    _rule,
    dtypes=FLOAT_DTYPES,
    gradient=_gradient,
    decomposition=_attention,
    autocast=Precision.LOWER,
    computes_in_float32=True,
)
# `grad_mask` comes with `is_learned`. It has a row for each query and a column for each key.
TRAINING_ATTENTION_BACKWARD = Operation(
    "training_attention_backward(grad, query, key, value, mask?, output, logsumexp, seed?;"
    " p, is_causal, scale, is_learned) -> (grad_query, grad_key, grad_value, grad_mask)",
    _backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_backward,
)
