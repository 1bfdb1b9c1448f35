"""Attention with several heads."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.tensor import Tensor
from ctorch.nn import init
from ctorch.nn.functional._multi_head import Heads
from ctorch.nn.modules._weights import unset
from ctorch.nn.modules.linear import Linear, NonDynamicallyQuantizableLinear
from ctorch.nn.modules.module import Module


class MultiheadAttention(Module):
    """Projects queries, keys and values into heads, attends in each, and joins the results.

    Inputs are [length, batch, features], [batch, length, features] if `batch_first`, or unbatched.
    `add_bias_kv` appends a learned key and value, and `add_zero_attn` one of zeros.

    The queries and the result have `embed_dim` features, which `num_heads` must divide. Keys have
    `kdim` and values `vdim`, by default as many. `dropout` applies to the attention weights, and
    `bias` says whether the projections have one.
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
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = is_packed = self.kdim == self.vdim == embed_dim
        for name, shape, is_used in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, unset(shape, device, dtype) if is_used else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            if name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)
            else:
                (init.xavier_uniform_ if parameter.ndim > 1 else init.zeros_)(parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "add_zero_attn" not in state:  # release 0.1 had no extra keys, and a plain projection
            self.add_zero_attn, self._qkv_same_embed_dim = (
                False,
                self.kdim == self.vdim == self.embed_dim,
            )
            self._parameters = {"bias_k": None, "bias_v": None} | self._parameters
            if type(self.out_proj) is Linear:
                self.out_proj.__class__ = NonDynamicallyQuantizableLinear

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
        """Return the output, in the shape of `query`, and the attention weights.

        `key` and `value` have the same length. For self-attention, pass one tensor as all three. A
        boolean mask is True where a key is hidden, and a float one is added to the scores.

        Args:
            key_padding_mask: A mask of [batch, keys].
            need_weights: If false, the weights are None, and the call is much faster.
            attn_mask: A mask of [queries, keys], or of [batch * heads, queries, keys].
            average_attn_weights: Gives the heads' mean weights, [batch, queries, keys], in place of
                [batch, heads, queries, keys].
            is_causal: Hides the later keys too, with or without a mask.
        """
        projections = self.in_proj_weight
        if projections is None:
            projections = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        dropout = self.dropout if self.training else 0.0
        heads = Heads(
            "MultiheadAttention",
            self.embed_dim,
            self.num_heads,
            self.batch_first,
            dropout,
            projections,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
        )
        options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        joined, weights = heads.attend(query, key, value, *options)
        return self.out_proj(joined), weights
