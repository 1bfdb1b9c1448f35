"""From integers to vectors."""

from __future__ import annotations

from ctorch.dispatch import int32, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.used_rows import note_look_up
from ctorch.frontend.calling.calls import call
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.gathering import SCATTER_ADD
from ctorch.frontend.ops.nn.embedding import EMBEDDING, padding_row
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._reduction import can_check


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

    With `max_norm`, the rows in use whose norm of order `norm_type` exceeds it are first shortened
    in place. With `scale_grad_by_freq`, a row's gradient is the mean over its uses. With `sparse`,
    the gradient is still dense, but `SparseAdam` learns which rows were looked up.
    """
    padding = padding_row(padding_idx, len(weight))
    indices = input.to(int64) if input.dtype is int32 else input
    if max_norm is not None:
        table = weight.detach()
        used = call(EMBEDDING, table, indices, -1)
        norms = used.norm(norm_type, -1, True)
        table[indices] = where(norms > max_norm, used * (max_norm / (norms + 1e-7)), used)
    rows: Tensor = call(EMBEDDING, weight, indices, -1 if padding is None else padding)
    if sparse:
        note_look_up(weight, indices, padding, rows)
    if scale_grad_by_freq and rows.requires_grad:
        uses = _counts(indices.flatten(), len(weight))[indices].unsqueeze(-1)
        return rows.detach() + (rows - rows.detach()) / uses
    return rows


def _counts(indices: Tensor, length: int) -> Tensor:
    return indices.new_zeros(length).index_add(0, indices, indices.new_ones(indices.shape))


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The `embedding` of each bag of indices, pooled into one row; zeros for an empty bag.

    The bags are the rows of a matrix `input`, or the runs of a vector that start at `offsets`,
    which rise from 0. With `include_last_offset`, the last offset is the end of the last bag. An
    index of `padding_idx` does not count.

    `mode` is "sum", "mean" or "max". For "sum" only, `per_sample_weights` in the shape of `input`
    scale the rows first. The other arguments are those of `embedding`.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be sum, mean or max, got {mode!r}")
    bags, count = _bags(input, offsets, include_last_offset)
    indices, padding = input.flatten(), padding_row(padding_idx, len(weight))
    rows = embedding(indices, weight, padding, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = rows.to(accumulation_dtype(rows.dtype))
    if per_sample_weights is not None:
        if mode != "sum":
            raise NotImplementedError("embedding_bag: per_sample_weights need mode='sum'")
        if per_sample_weights.shape != input.shape:
            raise ValueError(
                f"embedding_bag: per_sample_weights have shape {list(per_sample_weights.shape)}, "
                f"not the input's {list(input.shape)}"
            )
        rows = rows * per_sample_weights.reshape(-1, 1)
    # What does not count goes into one more bag, which is dropped.
    bags = bags if padding is None else bags.masked_fill(indices == padding, count)
    pooled = rows.new_zeros(count + 1, rows.shape[1])
    if mode == "max":
        pooled = pooled.scatter_reduce(
            0, bags.unsqueeze(1).expand(rows.shape), rows, "amax", include_self=False
        )
    else:
        pooled = pooled.index_add(0, bags, rows)
    if mode == "mean":
        pooled = pooled / _counts(bags, count + 1).clamp(min=1).unsqueeze(1)
    return pooled[:count].to(weight.dtype, copy=True)


def _bags(input: Tensor, offsets: Tensor | None, has_end: bool) -> tuple[Tensor, int]:
    """Return the bag of each index, and the number of bags."""
    places = arange(input.numel(), device=input.device)
    if input.ndim == 2 and offsets is None:
        return places // max(input.shape[1], 1), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1 or len(offsets) < has_end:
        raise ValueError(
            "embedding_bag: expected a matrix of indices, or a vector with a vector of offsets; "
            f"got {list(input.shape)} and {None if offsets is None else list(offsets.shape)}"
        )
    if not len(offsets):
        return places * 0, 0
    if (
        can_check(offsets)
        and (offsets[0] != 0) | (offsets[-1] > len(input)) | (offsets.diff() < 0).any()
    ):
        raise RuntimeError(f"embedding_bag: the offsets must rise from 0 to at most {len(input)}")
    return _counts(offsets[1:].to(int64), len(input) + 1).cumsum(0)[:-1], len(offsets) - has_end


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For each int64 label, a vector of `num_classes` zeros with a 1 at that place.

    The result is int64 too. By default `num_classes` is one more than the largest label.
    """
    if tensor.dtype is not int64:
        raise RuntimeError(
            f"one_hot: the labels must be int64, got {tensor.dtype.name}; use long()"
        )
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("one_hot: there are no labels to count classes in; pass num_classes")
        num_classes = int(tensor.amax()) + 1
    if num_classes < 0:
        raise RuntimeError(f"one_hot: num_classes must be positive, or -1, got {num_classes}")
    labels = tensor.unsqueeze(-1)
    zeros = tensor._full_like((), 0).expand((*tensor.shape, num_classes))
    try:
        return call(SCATTER_ADD, zeros, labels, tensor._full_like(labels.shape, 1), tensor.ndim)
    except RuntimeError as error:
        if type(error) is not RuntimeError:  # such as running out of memory
            raise
        raise RuntimeError(f"one_hot: every label must be in [0, {num_classes - 1}]") from None
