"""The look-up table. The module's name is PyTorch's; the gradient is dense."""

from __future__ import annotations

from typing import Self

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.ops.nn.embedding import padding_row
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn import init
from ctorch.nn.modules._printing import changed_settings, listed
from ctorch.nn.modules._weights import unset
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter

__all__ = ["Embedding"]


class Embedding(Module):
    """A learned vector for each integer. That of `padding_idx` starts at zero and stays so."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = unset(shape, device, dtype)
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight.to(device=device, dtype=dtype), False)
        else:
            raise AssertionError(
                f"Embedding: the weight is {list(_weight.shape)}, not {list(shape)}"
            )
        self.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A table over the memory of the matrix `embeddings`."""
        options = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        return cls(embeddings.size(0), embeddings.size(-1), *options, embeddings, freeze)

    def reset_parameters(self) -> None:
        """Draw the vectors again, from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        options = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse)
        return F.embedding(input, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        options = changed_settings(
            self,
            padding_idx=None,
            max_norm=None,
            norm_type=2,
            scale_grad_by_freq=False,
            sparse=False,
        )
        return listed(self.num_embeddings, self.embedding_dim, options)
