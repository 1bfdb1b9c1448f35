"""Max pooling by any ratio, over windows whose uneven spacing is drawn for each channel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.size import SizeArgument
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.random.sampling import rand
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._ranks import check_rank, per_dimension


def _places(draws: Tensor, length: int, size: int, count: int) -> Tensor:
    """Return what each channel's windows read along one axis: [channel, window, element]."""
    windows, spacing = arange(count, device=draws.device), (length - size) / max(count - 1, 1)
    draws = draws.to(accumulation_dtype(draws.dtype)).unsqueeze(1)
    starts = ((windows + draws) * spacing).long() - (draws * spacing).long()
    starts = where(windows == count - 1, length - size, starts)
    return starts.unsqueeze(2) + arange(size, device=draws.device)


@autocasting(host=Precision.FULL)
def _pooled(
    rank: int,
    input: Tensor,
    kernel_size: SizeArgument,
    output_size: SizeArgument | None,
    ratio: float | Sequence[float] | None,
    draws: Tensor | None,
) -> tuple[Tensor, Tensor]:
    name, lengths = f"fractional_max_pool{rank}d", input.shape[-rank:]
    check_rank(name, input, rank)
    if output_size is None:
        if ratio is None:
            raise ValueError(f"{name}: give an output_size or an output_ratio")
        ratios = ratio if isinstance(ratio, Sequence) else [ratio] * rank
        output_size = [int(length * each) for length, each in zip(lengths, ratios, strict=True)]
    sizes, counts = per_dimension(name, rank, kernel_size=kernel_size, output_size=output_size)
    axes = list(zip(lengths, sizes, counts, strict=True))
    if min(*sizes, *counts) < 1 or any(size + count - 1 > length for length, size, count in axes):
        raise RuntimeError(f"{name}: {counts} windows of {sizes} do not fit {list(lengths)}")
    channels = input.shape[:-rank].numel()
    draws = rand(channels, rank, device=input.device) if draws is None else draws.detach()
    by_axis = draws.reshape(channels, rank).unbind(1)
    if rank == 2:  # for images, PyTorch's first draw is for the width
        by_axis = by_axis[::-1]
    places = input.new_zeros(channels, 1, 1).long()
    for own, (length, size, count) in zip(by_axis, axes, strict=True):
        along = _places(own, length, size, count)[:, None, :, None]
        places = (places[:, :, None, :, None] * length + along).flatten(3).flatten(1, 2)
    values = (
        input.reshape(channels, lengths.numel()).gather(1, places.flatten(1)).view(places.shape)
    )
    best, element = values.max(2, True)
    shape = (*input.shape[:-rank], *counts)
    return as_base(best.view(shape)), places.gather(2, element).view(shape)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: SizeArgument,
    output_size: SizeArgument | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """The largest elements of windows that shrink an image to a size, or by a ratio.

    Give `output_size`, or else `output_ratio`, by which each side is multiplied and then rounded
    down. The windows have the size `kernel_size`, and their spacing is drawn at random for each
    channel. With `return_indices`, it also returns each maximum's position in its flattened image.
    """
    pooled = _pooled(2, input, kernel_size, output_size, output_ratio, _random_samples)
    return pooled if return_indices else pooled[0]


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: SizeArgument,
    output_size: SizeArgument | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """`fractional_max_pool2d` for volumes. The arguments are the same, for three axes."""
    pooled = _pooled(3, input, kernel_size, output_size, output_ratio, _random_samples)
    return pooled if return_indices else pooled[0]
