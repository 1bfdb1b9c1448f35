"""Attention with its weights in memory, for the calls that the fused op cannot serve."""

from __future__ import annotations

import math

from ctorch.dispatch import bool_
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.core.autocast import Precision, autocast_operand
from ctorch.frontend.core.modes import changed_mode
from ctorch.frontend.ops.nn.attention import attention_weights
from ctorch.frontend.ops.random.sampling import dropout
from ctorch.frontend.tensor import Tensor


def additive(mask: Tensor, query: Tensor) -> Tensor:
    """A mask to add to the scores of `query`. A boolean one is True where a key is hidden."""
    if mask.dtype is bool_:
        return query.new_zeros(()).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise RuntimeError(
            f"attention: a mask must hold booleans or floats, got {mask.dtype.name}; use bool()"
        )
    return mask.to(query.dtype)


def attend_with_weights(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """The output, and the weights after dropout."""
    value = autocast_operand(Precision.LOWER, value)
    with changed_mode(autocast=None):  # scores overflow in half precision
        query, key = (each.to(accumulation_dtype(each.dtype)) for each in (query, key))
        weights = attention_weights(query, key, mask, is_causal, scale)
    weights = dropout(weights.to(value.dtype), dropout_p)
    return weights @ value, weights
