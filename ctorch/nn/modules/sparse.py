"""Look-up tables. The module's name is PyTorch's; the gradients are dense."""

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

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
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

    def reset_parameters(self) -> None:
        """Draw the vectors again, from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0


class Embedding(_Table):
    """A learned vector for each integer. That of `padding_idx` starts at zero and stays so.

    `weight` has `num_embeddings` rows of length `embedding_dim`, and the result has the input's
    shape with that length appended. See `functional.embedding` for `max_norm`, whose norm is of
    order `norm_type`, and for `scale_grad_by_freq` and `sparse`.
    """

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
        """A table over the memory of the matrix `embeddings`.

        With `freeze`, it is not trained. The other arguments are those of the class.
        """
        options = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        return cls(embeddings.size(0), embeddings.size(-1), *options, embeddings, freeze)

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


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the learned vectors for each bag of integers.

    `weight` has `num_embeddings` rows of length `embedding_dim`, and the result has such a row for
    each bag. The other arguments, here and in a call, are those of `functional.embedding_bag`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A table over the memory of the matrix `embeddings`.

        With `freeze`, it is not trained. The other arguments are those of the class.
        """
        rows, width = embeddings.size(0), embeddings.size(-1)
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        table = cls(rows, width, *options, embeddings, include_last_offset, padding_idx)
        return table.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Pool the rows of a matrix, or the runs of a vector that start at `offsets`.

        `per_sample_weights`, in the shape of `input`, scale the vectors; they need `mode="sum"`.
        """
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bags)

    def extra_repr(self) -> str:
        options = changed_settings(self, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        last = f"mode={self.mode!r}", changed_settings(self, padding_idx=None)
        return listed(self.num_embeddings, self.embedding_dim, options, *last)
