"""Attention and its masks."""

from __future__ import annotations

import math

from ctorch.dispatch import HALF_DTYPES, bool_, float32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.mutation import check_fits
from ctorch.frontend.core.autocast import Precision, autocast_operand, is_autocast_enabled
from ctorch.frontend.core.modes import changed_mode, is_exporting
from ctorch.frontend.ops.nn.attention import ATTENTION, attention_weights, is_future, laid_out_like
from ctorch.frontend.ops.nn.fused import is_preferred
from ctorch.frontend.ops.nn.training_attention import SEED, TRAINING_ATTENTION
from ctorch.frontend.ops.random.generator import generator_for
from ctorch.frontend.ops.random.replay import draw
from ctorch.frontend.ops.random.sampling import RANDOM_BITS, dropout
from ctorch.frontend.tensor import Tensor

FEW_QUERIES = 16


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
    """Return the output and the weights after dropout, which the fused op cannot."""
    value = autocast_operand(Precision.LOWER, value)
    with changed_mode(autocast=None):  # scores overflow in half precision
        query, key = (each.to(accumulation_dtype(each.dtype)) for each in (query, key))
        weights = attention_weights(query, key, mask, is_causal, scale)
    weights = dropout(weights.to(value.dtype), dropout_p)
    return weights @ value, weights


def causal_mask(q: Tensor | int, k: Tensor | int) -> Tensor:
    """A mask of [queries, keys] to add to the scores: 0 up to the diagonal and -inf after it.

    `q` and `k` are the two lengths, or the query and the key as [..., length, dim]. A tensor also
    gives the mask its dtype and device.
    """
    like = q if isinstance(q, Tensor) else k if isinstance(k, Tensor) else Tensor()
    queries, keys = (each.size(-2) if isinstance(each, Tensor) else each for each in (q, k))
    return additive(is_future(queries, keys, like), like)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + attn_mask) @ value`.

    Args:
        query: The queries, of [..., queries, dim]. The leading dimensions, usually [batch, heads],
            broadcast with those of `key` and `value`.
        key: The keys, of [..., keys, dim].
        value: A vector for each key, as [..., keys, width]. The result is [..., queries, width].
        attn_mask: Broadcasts to [..., queries, keys]. A boolean one is True where a query may look,
            and a float one is added to the scores.
        dropout_p: The probability of dropping each attention weight. It applies on every call, so
            pass 0 in evaluation.
        is_causal: Lets query i see only the keys 0 to i, with or without a mask.
        scale: The factor on the scores; by default 1 / sqrt(dim).
        enable_gqa: Lets the keys and values have fewer heads (dimension -3), each of which serves a
            run of the query's heads.
    """
    if attn_mask is not None and _would_be_rounded(attn_mask, query, key, value):
        wide = query.float(), key.float(), value.float(), attn_mask, dropout_p, is_causal
        exact = scaled_dot_product_attention(*wide, scale=scale, enable_gqa=enable_gqa)
        return exact.to(query.dtype)
    if enable_gqa:
        if not (is_causal or dropout_p) and _can_stack_groups(query, key, value, attn_mask):
            return _attend_by_group(query, key, value, attn_mask, scale)
        key, value = (_for_each_head(each, query.size(-3)) for each in (key, value))
    batch = _batch_shape(query, key, value, attn_mask)
    mask, scale = _terms(attn_mask, query), _scale(scale, query)
    output: Tensor | None
    if len(batch) > 2 or not query.numel() * value.numel():
        output = None
    elif dropout_p or (mask is not None and is_differentiated(mask)):
        value = autocast_operand(Precision.LOWER, value)  # so that its dtype finds the kernels
        output = _attend_in_training(batch, query, key, value, mask, dropout_p, is_causal, scale)
    else:
        operands = _as_heads(batch, query, key, value, mask)
        output = call(ATTENTION, *operands, bool(is_causal), scale)[0]
    if output is None:
        return attend_with_weights(query, key, value, mask, dropout_p, is_causal, scale)[0]
    if len(batch) == 2:
        return output
    return as_base(output.contiguous().view(*batch, *output.shape[2:]))


def _as_heads(
    batch: tuple[int, ...], query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> list[Tensor | None]:
    """The operands of the fused ops, which have four dimensions."""
    heads = (1,) * (2 - len(batch)) + batch
    operands = [
        each if each.shape[:-2] == heads else each.expand(*heads, -1, -1)
        for each in (query, key, value)
    ]
    return [*operands, None if mask is None else mask[(None,) * (4 - mask.ndim)]]


def _attend_in_training(
    batch: tuple[int, ...],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    p: float,
    is_causal: bool,
    scale: float,
) -> Tensor | None:
    """Attention with dropout or a learned mask, or None if the device would not fuse it."""
    if not (TRAINING_ATTENTION.kernels[value._key] and 0 <= p < 1):
        return None
    operands = autocast_operand(Precision.LOWER, _as_heads(batch, query, key, value, mask))
    settings, seed = (float(p), bool(is_causal), scale), None
    if not is_preferred(TRAINING_ATTENTION, *operands, SEED if p else None, *settings):
        return None
    if p:
        generator = generator_for("scaled_dot_product_attention", query.device, None)
        seed = draw(generator, RANDOM_BITS, (), SEED.shape)
    output: Tensor = call(TRAINING_ATTENTION, *operands, seed, *settings)[0]
    return output


def _would_be_rounded(mask: Tensor, query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether a float32 mask meets half operands, in whose dtype large biases lose their digits."""
    is_half = query.dtype in HALF_DTYPES and query.dtype is key.dtype is value.dtype
    return is_half and mask.dtype is float32 and not is_autocast_enabled(query.device.type)


def _terms(mask: Tensor | None, query: Tensor) -> Tensor | None:
    return mask if mask is None else additive(~mask if mask.dtype is bool_ else mask, query)


def _scale(scale: float | None, query: Tensor) -> float:
    return 1 / math.sqrt(query._handle.shape[-1] or 1) if scale is None else float(scale)


def _can_stack_groups(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Whether the queries are few, and all shapes fit. An export must not branch on a length."""
    queries, keys, values = query._handle.shape, key._handle.shape, value._handle.shape
    if not len(queries) == len(keys) == len(values) == 4 or 0 in (*queries, *values):
        return False
    if is_exporting() or queries[2] > FEW_QUERIES or keys[:3] != values[:3]:
        return False
    if (queries[0], queries[1] % keys[1], queries[3]) != (keys[0], 0, keys[3]):
        return False
    if mask is None:
        return True
    pairs = zip(reversed(mask.shape), (keys[2], *queries[2::-1]), strict=False)
    fits = mask.ndim <= 4 and all(size in (1, whole) for size, whole in pairs)
    return fits and not is_differentiated(mask)


def _attend_by_group(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """The heads that share keys count as further queries of one head, so no key is copied."""
    (batch, heads, length, dim), groups = query._handle.shape, key._handle.shape[1]
    if (mask := _terms(mask, query)) is not None:
        mask = mask[(None,) * (4 - mask.ndim)]
        if mask.shape[1:3] != (1, 1):
            distinct = groups if mask.shape[1] > 1 else 1
            mask = mask.expand(-1, heads // groups * distinct, length, -1)
            mask = mask.reshape(len(mask), distinct, -1, mask.shape[3])
    stacked = query.reshape(batch, groups, heads // groups * length, dim)
    output = call(ATTENTION, stacked, key, value, mask, False, _scale(scale, query))[0]
    output = output.reshape(batch, heads, length, value._handle.shape[3])
    return as_base(output if length == 1 else laid_out_like(output, query))


def _for_each_head(shared: Tensor, heads: int) -> Tensor:
    group, left_over = divmod(heads, shared.size(-3))
    if left_over:
        raise RuntimeError(
            f"scaled_dot_product_attention: the query's {heads} heads cannot be divided among "
            f"{shared.size(-3)} heads of keys and values"
        )
    return shared.unsqueeze(-3).expand(*shared.shape[:-2], group, -1, -1).flatten(-4, -3)


def _batch_shape(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[int, ...]:
    queries, keys, values = shapes = [each._handle.shape for each in (query, key, value)]
    try:
        if min(map(len, shapes)) < 2 or queries[-1] != keys[-1] or keys[-2] != values[-2]:
            raise RuntimeError(
                "expected [..., queries, dim], [..., keys, dim] and [..., keys, any], got "
                f"{list(queries)}, {list(keys)} and {list(values)}"
            )
        batch = broadcast_shapes(*[shape[:-2] for shape in shapes])
        if mask is not None:
            check_fits(mask.shape, (*batch, queries[-2], keys[-2]))
    except RuntimeError as error:
        raise RuntimeError(f"scaled_dot_product_attention: {error}") from None
    return batch
