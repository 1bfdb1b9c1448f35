"""From integers to vectors."""

from __future__ import annotations

from ctorch.dispatch import int32, int64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.nn.embedding import EMBEDDING, padding_row
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.tensor import Tensor


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each index in `input`. Row `padding_idx` gets no gradient.

    With `max_norm`, the rows in use that are longer are first shortened in place.
    """
    if sparse or scale_grad_by_freq:
        raise NotImplementedError(
            "embedding: gradients are dense and unscaled; leave sparse and scale_grad_by_freq False"
        )
    padding = padding_row(padding_idx, len(weight))
    indices = input.to(int64) if input.dtype is int32 else input
    if max_norm is not None:
        table = weight.detach()
        used = call(EMBEDDING, table, indices, -1)
        norms = used.norm(norm_type, -1, True)
        table[indices] = where(norms > max_norm, used * (max_norm / (norms + 1e-7)), used)
    return call(EMBEDDING, weight, indices, -1 if padding is None else padding)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For each label, a vector with a 1 at that place. The default length fits the largest."""
    if tensor.dtype is not int64:
        raise RuntimeError(
            f"one_hot: the labels must be int64, got {tensor.dtype.name}; use long()"
        )
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("one_hot: there are no labels to count classes in; pass num_classes")
        num_classes = int(tensor.amax()) + 1
    classes = arange(num_classes, device=tensor.device)
    try:
        # A look-up checks the range on the device, so that no value has to be read here.
        labels = call(EMBEDDING, classes.unsqueeze(1), tensor, -1)
    except IndexError:
        raise RuntimeError(f"one_hot: every label must be in [0, {num_classes - 1}]") from None
    return (labels == classes).to(int64).contiguous()
