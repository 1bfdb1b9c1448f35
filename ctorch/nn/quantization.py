"""Storing the weights of a trained model's Linear and Embedding layers in 8 or 4 bits."""

from __future__ import annotations

import warnings
from collections import defaultdict
from typing import TypeVar

from ctorch.dispatch import int8, int32, int64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.ops.nn.quantized import QUANTIZED_LINEAR, dequantize, encode
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules._printing import settings
from ctorch.nn.modules.linear import Linear, NonDynamicallyQuantizableLinear
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.sparse import Embedding
from ctorch.nn.parameter import Parameter

__all__ = ["QuantizedEmbedding", "QuantizedLinear", "quantize"]

Model = TypeVar("Model", bound=Module)


class _Quantized(Module):
    """A layer whose weight is integer `codes`, times one of `scales` for each group of them."""

    codes: Tensor
    scales: Parameter

    @property
    def bits(self) -> int:
        """The width of a code."""
        return 8 if self.codes.dtype is int8 else 4

    @property
    def group_size(self) -> int:
        """How many neighbouring weights of a row share a scale."""
        return self.codes.shape[-1] * 8 // self.bits


class QuantizedLinear(_Quantized):
    """What `quantize` makes of a `Linear`. It computes in the dtype of its scales."""

    in_features: int
    out_features: int
    bias: Parameter | None

    @property
    def weight(self) -> Tensor:
        """A decoded copy of the weight."""
        return dequantize(self.codes, self.scales, self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        return call(QUANTIZED_LINEAR, input, self.codes, self.scales, self.bias, self.in_features)

    def extra_repr(self) -> str:
        shown = settings(self, "in_features", "out_features", "bits", "group_size")
        return f"{shown}, bias={self.bias is not None}"


class QuantizedEmbedding(_Quantized):
    """What `quantize` makes of an `Embedding`. It decodes only the rows that are looked up."""

    num_embeddings: int
    embedding_dim: int

    @property
    def weight(self) -> Tensor:
        """A decoded copy of the table."""
        return dequantize(self.codes, self.scales, self.embedding_dim)

    def forward(self, input: Tensor) -> Tensor:
        rows = input.to(int64) if input.dtype is int32 else input
        return dequantize(self.codes, self.scales, self.embedding_dim, rows)

    def extra_repr(self) -> str:
        return settings(self, "num_embeddings", "embedding_dim", "bits", "group_size")


_QUANTIZED: dict[type[Module], type[_Quantized]] = {
    Linear: QuantizedLinear,
    NonDynamicallyQuantizableLinear: QuantizedLinear,
    Embedding: QuantizedEmbedding,
}


def quantize(model: Model, bits: int = 8, group_size: int | None = 64) -> Model:
    """Round the weights of `model`'s Linear and Embedding layers to 8 or 4 bits, in place.

    Each `group_size` neighbours in a row share a scale, or the whole row does if it is None.
    Tied weights stay tied. A layer that must keep its float weight, such as a subclass, is named
    in a warning. This returns `model`, and leaves it unchanged if it raises.
    """
    _check_arguments(model, bits, group_size)
    owners: dict[Parameter, list[tuple[Module, str]]] = defaultdict(list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            owners[parameter].append((module, name))
    names = {module: name or "the model" for name, module in model.named_modules()}
    encoded = [
        (places, _encoded(names[places[0][0]], weight, bits, group_size))
        for weight, places in owners.items()
        if weight.numel() and all(_is_plain_weight(*place) for place in places)
    ]
    for places, (codes, scales) in encoded:
        for layer, _ in places:
            del layer.weight
            # The layer stays the same object, so its hooks and every reference to it hold.
            layer.__class__ = _QUANTIZED[type(layer)]
            layer.register_buffer("codes", codes)
            layer.register_parameter("scales", scales)
    if left := [name for module, name in names.items() if isinstance(module, Linear | Embedding)]:
        warnings.warn(
            f"quantize: left {', '.join(left)} in floating point. Only a plain Linear, or an "
            "Embedding without max_norm, whose weight is a parameter of no other kind of layer "
            "can be quantized",
            stacklevel=2,
        )
    return model


def _check_arguments(model: Module, bits: int, group_size: int | None) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a module, got {type(model).__name__}")
    if not isinstance(bits, int) or bits not in (8, 4):
        raise ValueError(f"quantize: bits must be 8 or 4, got {bits!r}")
    if group_size is not None and (
        type(group_size) is not int or group_size < 1 or group_size * bits % 8
    ):
        raise ValueError(
            "quantize: group_size must be None or a positive integer, and even at 4 bits; got "
            f"{group_size!r}"
        )
    for name, module in model.named_modules():
        if isinstance(module, _Quantized):
            raise ValueError(
                f"quantize: {name or 'the model'} already has {module.bits}-bit weights; quantize "
                "a floating-point model, or only the submodules that still are"
            )


def _is_plain_weight(module: Module, name: str) -> bool:
    is_plain = type(module) in _QUANTIZED and getattr(module, "max_norm", None) is None
    return is_plain and name == "weight"


def _encoded(
    layer: str, weight: Tensor, bits: int, group_size: int | None
) -> tuple[Tensor, Parameter]:
    columns = weight.shape[1]
    whole_row = columns + columns % 2 if bits == 4 else columns
    codes, scales = encode(weight.detach(), bits, min(group_size or whole_row, whole_row))
    if not scales.is_meta and not scales.isfinite().all():
        raise ValueError(f"quantize: the weight of {layer} holds NaN or infinity")
    return codes, Parameter(scales, requires_grad=False)
