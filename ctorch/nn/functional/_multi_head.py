"""Attention with several heads, and the projections around it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.ops.linalg.products import linear
from ctorch.frontend.ops.nn.attention import is_future
from ctorch.frontend.ops.shape.joining import cat, pad_constant
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._attention import (
    additive,
    attend_with_weights,
    scaled_dot_product_attention,
)


class Heads(NamedTuple):
    """The settings and input weights of `MultiheadAttention`, which errors call `caller`."""

    caller: str
    embed_dim: int
    num_heads: int
    batch_first: bool
    dropout: float
    weights: Tensor | Sequence[Tensor]  # packed, or one each for queries, keys and values
    bias: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None
    add_zero_attn: bool
    static_k: Tensor | None = None
    static_v: Tensor | None = None

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None,
        need_weights: bool,
        attn_mask: Tensor | None,
        average_attn_weights: bool,
        is_causal: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the joined heads, before the output projection, and the weights if needed."""
        self._check(query, key, value)
        width = self.embed_dim // self.num_heads
        # The order that takes [..., heads, width] to [batch, heads, length, width].
        order = (0, 2, 1, 3) if self.batch_first or query.ndim == 2 else (1, 2, 0, 3)
        queries, keys, values = (
            each.view(*(1, *each.shape[:-1])[-2:], self.num_heads, width).permute(order)
            for each in self._projections(query, key, value)
        )
        keys, values = (
            own if static is None else static.unflatten(0, queries.shape[:2])
            for own, static in ((keys, self.static_k), (values, self.static_v))
        )
        mask = self._mask(queries, keys, attn_mask, key_padding_mask)
        if extra := (self.bias_k is not None) + self.add_zero_attn:
            if is_causal:  # every query sees the extra keys, although they come last
                future = additive(is_future(queries.shape[2], keys.shape[2], queries), queries)
                mask, is_causal = future if mask is None else mask + future, False
            mask = None if mask is None else pad_constant(mask, [(0, extra)], 0)
            keys, values = self._extended(keys, self.bias_k), self._extended(values, self.bias_v)
        operands, weights = (queries, keys, values, mask, self.dropout, is_causal), None
        if need_weights:
            heads, weights = attend_with_weights(*operands, width**-0.5)
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights.squeeze(0) if query.ndim == 2 else weights
        else:
            heads = scaled_dot_product_attention(*operands)
        return heads.permute(inverse_permutation(order)).reshape(query.shape), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch = 0 if self.batch_first else 1
        if not (
            query.ndim == key.ndim in (2, 3)
            and key.shape[:-1] == value.shape[:-1]
            and (query.ndim == 2 or query.shape[batch] == key.shape[batch])
            and query.shape[-1] == self.embed_dim
        ):
            layout = "batch, length" if self.batch_first else "length, batch"
            raise AssertionError(
                f"{self.caller}: expected inputs of [{layout}, {self.embed_dim}] with a value "
                f"per key, got {list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
            )

    def _projections(self, *inputs: Tensor) -> list[Tensor]:
        # Three products on slices of the weight are faster than slices of one product, whose
        # gradients would each be spread into zeros and then added up.
        weights = self.weights
        if isinstance(weights, Tensor):
            weights = weights.view(3, self.embed_dim, self.embed_dim).unbind()
        biases = [None] * 3 if self.bias is None else self.bias.view(3, -1).unbind()
        return list(map(linear, inputs, weights, biases))

    def _extended(self, heads: Tensor, learned: Tensor | None) -> Tensor:
        """Append the learned position and the one of zeros to keys or values."""
        if learned is not None:
            position = learned.to(heads.dtype).view(1, self.num_heads, 1, -1)
            heads = cat([heads, position.expand(len(heads), -1, -1, -1)], 2)
        return pad_constant(heads, [(0, 1), (0, 0)], 0) if self.add_zero_attn else heads

    def _mask(
        self, queries: Tensor, keys: Tensor, attn_mask: Tensor | None, padding: Tensor | None
    ) -> Tensor | None:
        """Combine both masks into one to add to the scores."""
        batch, heads, *grid = (*queries.shape[:3], keys.shape[2])
        mask = None
        if attn_mask is not None:
            if list(attn_mask.shape) not in (grid, [batch * heads, *grid]):
                raise RuntimeError(
                    f"{self.caller}: attn_mask must be {grid} or {[batch * heads, *grid]}, "
                    f"got {list(attn_mask.shape)}"
                )
            mask = additive(attn_mask, queries)
            mask = mask if mask.ndim == 2 else mask.view(batch, heads, *grid)
        if padding is None:
            return mask
        if (1, *padding.shape)[-2:] != (batch, grid[1]) or padding.ndim > 2:
            raise AssertionError(
                f"{self.caller}: key_padding_mask must be {[batch, grid[1]]}, "
                f"got {list(padding.shape)}"
            )
        padding = additive(padding, queries).view(batch, 1, 1, grid[1])
        return padding if mask is None else mask + padding


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Run `MultiheadAttention` with the given weights, on inputs of [length, batch, features].

    The result, and the arguments that are not listed here, are those of the layer and its
    `forward`.

    Args:
        embed_dim_to_check: The layer's `embed_dim`, which is the number of features in `query`.
        in_proj_weight: The projections of the queries, keys and values, stacked as [3 * embed_dim,
            embed_dim].
        in_proj_bias: Their biases, of [3 * embed_dim], or None.
        bias_k: A further key of [1, 1, embed_dim] that every query sees, or None.
        bias_v: The value for that key.
        dropout_p: The probability of dropping each attention weight, if `training`.
        out_proj_weight: The projection of the joined heads, of [embed_dim, embed_dim].
        out_proj_bias: Its bias, or None.
        use_separate_proj_weight: Uses `q_proj_weight`, `k_proj_weight` and `v_proj_weight`, each of
            [embed_dim, its input's features], in place of `in_proj_weight`.
        static_k: Replaces the projected keys, as [batch * heads, length, embed_dim / heads].
        static_v: Replaces the projected values likewise.
    """
    name = "multi_head_attention_forward"
    separate = [each for each in (q_proj_weight, k_proj_weight, v_proj_weight) if each is not None]
    weights = separate if use_separate_proj_weight else in_proj_weight
    if weights is None or (use_separate_proj_weight and len(separate) < 3):
        raise AssertionError(
            f"{name}: give in_proj_weight, or use_separate_proj_weight and all three weights"
        )
    if embed_dim_to_check % num_heads:
        raise AssertionError(
            f"{name}: {num_heads} heads cannot share {embed_dim_to_check} features"
        )
    has_static = static_k is not None or static_v is not None
    if (bias_k is None) != (bias_v is None) or (bias_k is not None and has_static):
        raise AssertionError(
            f"{name}: give bias_k and bias_v together, and no static ones with them"
        )
    dropout = dropout_p if training else 0.0
    heads = Heads(
        name,
        embed_dim_to_check,
        num_heads,
        False,
        dropout,
        weights,
        in_proj_bias,
        bias_k,
        bias_v,
        add_zero_attn,
        static_k,
        static_v,
    )
    joined, attention = heads.attend(
        query,
        key,
        value,
        key_padding_mask,
        need_weights,
        attn_mask,
        average_attn_weights,
        is_causal,
    )
    return linear(joined, out_proj_weight, out_proj_bias), attention
