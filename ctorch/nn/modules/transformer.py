"""The Transformer's layers and stacks. None of them adds positions to its input.

Masks are as in `MultiheadAttention`, and so are the `is_causal` flags.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import ClassVar, TypeAlias

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.autocast import is_autocast_enabled
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn import init
from ctorch.nn.modules._attention import MultiheadAttention
from ctorch.nn.modules.activation import GELU, ReLU
from ctorch.nn.modules.container import ModuleList
from ctorch.nn.modules.dropout import Dropout
from ctorch.nn.modules.linear import Linear
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Block: TypeAlias = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Block] = {"relu": F.relu, "gelu": F.gelu}


class _Layer(Module):
    """Attention blocks and a feed-forward block, each with a residual, a norm and a dropout."""

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise RuntimeError(
                f"{type(self).__name__}: activation must be 'relu', 'gelu' or a function, "
                f"got {activation!r}"
            )
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            self.add_module(f"norm{block}", norm)
        for block in blocks:
            self.add_module(f"dropout{block}", Dropout(dropout))
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation
        self.norm_first = norm_first

    def _through(self, x: Tensor, *attentions: Block) -> Tensor:
        for number, block in enumerate((*attentions, self._feed_forward), 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attend(
    attention: Module,
    memory: Tensor | None,
    mask: Tensor | None,
    padding: Tensor | None,
    is_causal: bool,
    x: Tensor,
) -> Tensor:
    """`x` attending to `memory`, or to itself."""
    source = x if memory is None else memory
    masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
    return attention(x, source, source, need_weights=False, **masks)[0]


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network. `d_model` must be divisible by `nhead`.

    Args:
        d_model: The number of features of a token, in the input and in the result.
        nhead: The number of attention heads.
        dim_feedforward: The width of the feed-forward network's hidden layer.
        dropout: The probability of each dropout in the layer.
        activation: "relu", "gelu" or a function, for the feed-forward network.
        layer_norm_eps: The `eps` of the layer norms.
        batch_first: Takes [batch, length, features] in place of [length, batch, features].
        norm_first: Normalises before each block, and not after its residual sum.
        bias: Whether the linear layers and the norms have biases.
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Return a tensor in the shape of `src`.

        `src_mask` is [length, length], and `src_key_padding_mask` is [batch, length]. As in
        `MultiheadAttention.forward`, True hides a key, a float is added to its score, and
        `is_causal` hides the later positions, with or without a mask.
        """
        own = partial(_attend, self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        return self._through(src, own)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to an encoder's `memory`, then a feed-forward network.

    The arguments are those of `TransformerEncoderLayer`.
    """

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Return a tensor in the shape of the target `tgt`, which attends to itself and `memory`.

        The arguments that start with `tgt_` apply to the self-attention, and those with `memory_`
        to the other. Each three are the `attn_mask`, `key_padding_mask` and `is_causal` of
        `MultiheadAttention.forward`, so `memory_mask` is [target length, memory length].
        """
        own = (self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        cross = (
            self.multihead_attn,
            memory,
            memory_mask,
            memory_key_padding_mask,
            memory_is_causal,
        )
        return self._through(tgt, partial(_attend, *own), partial(_attend, *cross))


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *arguments: Tensor, **masks: object) -> Tensor:
        for layer in self.layers:
            x = layer(x, *arguments, **masks)
        return x

    def _normalized(self, x: Tensor) -> Tensor:
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of `encoder_layer`, then the module `norm`, if there is one.

    The copies start with the same weights. In inference, padding at the end of the sequences comes
    out of the layers as zeros wherever PyTorch's does, which `enable_nested_tensor=False` turns
    off. `mask_check` is a speed hint: where the padding lies is always checked.
    """

    use_nested_tensor = False

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _is_standard(encoder_layer)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        """Run the layers on `src`.

        The arguments are those of `TransformerEncoderLayer.forward`, with `mask` for `src_mask`.
        """
        padding = src_key_padding_mask
        x = self._through(
            src, src_mask=mask, src_key_padding_mask=padding, is_causal=bool(is_causal)
        )
        if padding is not None and mask is None and self._drops_padding(src):
            padding = padding != 0
            is_at_the_end = (padding[:, 1:] | ~padding[:, :-1]).all()
            x = x.masked_fill((padding & is_at_the_end).unsqueeze(2), 0)
        return self._normalized(x)

    def _drops_padding(self, src: Tensor) -> bool:
        if not (self.use_nested_tensor and self.layers and src.ndim == 3) or is_autocast_enabled():
            return False
        tensors = src, *self.layers[0].parameters()
        is_tracked = is_grad_enabled() and any(each.requires_grad for each in tensors)
        return not (self.layers[0].training or is_tracked)


def _is_standard(layer: Module) -> bool:
    """Whether PyTorch would run `layer` on sequences without their padding."""
    return (
        isinstance(layer, TransformerEncoderLayer)
        and not layer.norm_first
        and layer.self_attn.batch_first
        and layer.self_attn.in_proj_bias is not None
        and layer.self_attn.num_heads % 2 == 0
        and layer.norm1.eps == layer.norm2.eps
        and (layer.activation in (F.relu, F.gelu) or isinstance(layer.activation, ReLU | GELU))
    )


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer`, then the module `norm`, if there is one.

    The copies start with the same weights.
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Run the layers on `tgt`. The arguments are those of `TransformerDecoderLayer.forward`."""
        output = self._through(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )
        return self._normalized(output)


class Transformer(Module):
    """An encoder for the source sequence, and a decoder for the target that attends to it.

    They have `num_encoder_layers` and `num_decoder_layers` layers, unless `custom_encoder` or
    `custom_decoder` takes their place. The other arguments are those of `TransformerEncoderLayer`.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        sizes = (d_model, nhead, dim_feedforward)
        layer = (*sizes, dropout, activation, layer_norm_eps, batch_first, norm_first, bias)
        norm = partial(LayerNorm, d_model, layer_norm_eps, True, bias, device, dtype)
        if custom_encoder is None:
            first = TransformerEncoderLayer(*layer, device, dtype)
            custom_encoder = TransformerEncoder(first, num_encoder_layers, norm())
        if custom_decoder is None:
            second = TransformerDecoderLayer(*layer, device, dtype)
            custom_decoder = TransformerDecoder(second, num_decoder_layers, norm())
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Encode `src`, decode `tgt` against that memory, and return a tensor in `tgt`'s shape.

        Both are [length, batch, d_model], or have the batch first if `batch_first`. The arguments
        that start with `src_` are as in `TransformerEncoderLayer.forward`, and the others as in
        `TransformerDecoderLayer.forward`. No mask is implied: pass `tgt_is_causal=True` to hide the
        later targets, and the source's padding as `memory_key_padding_mask` too.
        """
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        return self.decoder(
            tgt, memory, *masks, tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal
        )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike | None = None, dtype: DType | None = None
    ) -> Tensor:
        """Make a [sz, sz] mask that keeps each position from attending to later ones.

        It holds 0 up to the diagonal and -inf after it.
        """
        return F.causal_mask(empty(sz, 0, device=device, dtype=dtype), sz)
