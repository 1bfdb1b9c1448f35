"""Attention with several heads."""

from __future__ import annotations

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn import init
from ctorch.nn.functional._weighting import additive, attend_with_weights
from ctorch.nn.modules._weights import unset
from ctorch.nn.modules.linear import Linear
from ctorch.nn.modules.module import Module


class MultiheadAttention(Module):
    """Projects queries, keys and values into heads, attends in each, and joins the results.

    Inputs are [length, batch, features], [batch, length, features] if `batch_first`, or unbatched.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1:
            raise ValueError("MultiheadAttention: embed_dim and num_heads must be positive")
        if embed_dim % num_heads:
            raise AssertionError(
                f"MultiheadAttention: embed_dim {embed_dim} must be divisible by num_heads "
                f"{num_heads}"
            )
        if add_bias_kv or add_zero_attn:
            raise NotImplementedError(
                "MultiheadAttention: add_bias_kv and add_zero_attn are not supported; "
                "append the extra position to the keys and values instead"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first = dropout, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        for name, shape, is_used in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
        ):
            self.register_parameter(name, unset(shape, device, dtype) if is_used else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            (init.xavier_uniform_ if parameter.ndim > 1 else init.zeros_)(parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the attention weights if needed; without them it is much faster.

        A boolean mask is True where a key is hidden, and a float one is added to the scores.
        `key_padding_mask` is [batch, keys]; `attn_mask` is [queries, keys] or has batch * heads in
        front. `is_causal` hides the later keys too, with or without a mask.
        """
        self._check(query, key, value)
        # The order that takes [..., heads, head_dim] to [batch, heads, length, head_dim].
        batch_first = self.batch_first or query.ndim == 2
        order = (0, 2, 1, 3) if batch_first else (1, 2, 0, 3)
        queries, keys, values = (
            each.view(*(1, *each.shape[:-1])[-2:], self.num_heads, self.head_dim).permute(order)
            for each in self._projections(query, key, value)
        )
        mask = self._mask(queries, keys, attn_mask, key_padding_mask)
        dropout = self.dropout if self.training else 0.0
        operands, weights = (queries, keys, values, mask, dropout, is_causal), None
        if need_weights:
            heads, weights = attend_with_weights(*operands, self.head_dim**-0.5)
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights.squeeze(0) if query.ndim == 2 else weights
        else:
            heads = F.scaled_dot_product_attention(*operands)
        joined = heads.permute(inverse_permutation(order)).reshape(query.shape)
        return self.out_proj(joined), weights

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
                f"MultiheadAttention: expected inputs of [{layout}, {self.embed_dim}] with a value "
                f"per key, got {list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
            )

    def _projections(self, *inputs: Tensor) -> list[Tensor]:
        # Three products on slices of the weight are faster than slices of one product, whose
        # gradients would each be spread into zeros and then added up.
        weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        if self.in_proj_weight is not None:
            weights = self.in_proj_weight.view(3, self.embed_dim, self.embed_dim).unbind()
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.view(3, -1).unbind()
        return list(map(F.linear, inputs, weights, biases))

    def _mask(
        self, queries: Tensor, keys: Tensor, attn_mask: Tensor | None, padding: Tensor | None
    ) -> Tensor | None:
        """Both masks as one to add to the scores."""
        batch, heads, *grid = (*queries.shape[:3], keys.shape[2])
        mask = None
        if attn_mask is not None:
            if list(attn_mask.shape) not in (grid, [batch * heads, *grid]):
                raise RuntimeError(
                    f"MultiheadAttention: attn_mask must be {grid} or {[batch * heads, *grid]}, "
                    f"got {list(attn_mask.shape)}"
                )
            mask = additive(attn_mask, queries)
            mask = mask if mask.ndim == 2 else mask.view(batch, heads, *grid)
        if padding is None:
            return mask
        if (1, *padding.shape)[-2:] != (batch, grid[1]) or padding.ndim > 2:
            raise AssertionError(
                f"MultiheadAttention: key_padding_mask must be {[batch, grid[1]]}, "
                f"got {list(padding.shape)}"
            )
        padding = additive(padding, queries).view(batch, 1, 1, grid[1])
        return padding if mask is None else mask + padding
