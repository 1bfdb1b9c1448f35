"""Padding, with a constant or with the tensor's own edges."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.size import as_ints
from ctorch.frontend.ops.shape.edges import PAD_EDGES
from ctorch.frontend.ops.shape.joining import pad_constant
from ctorch.frontend.tensor import Tensor


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Grow the last dimensions: `pad` is (before, after) for the last one, then for the one before.

    For an image that is (left, right, top, bottom). A negative amount crops. The `mode` "constant"
    fills with `value`, by default 0. "reflect" mirrors the input without repeating its edge,
    "replicate" repeats the edge, and "circular" wraps around. These three take no `value`, and need
    amounts for all but the first one or two dimensions.
    """
    amounts = as_ints("pad", (pad,))
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(
            f"pad: expected two amounts for each of at most {input.ndim} dimensions, "
            f"got {list(amounts)}"
        )
    margins = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    grown = [(max(before, 0), max(after, 0)) for before, after in margins]
    if mode == "constant":
        output = pad_constant(_cropped(input, margins), grown, value or 0)
        return in_layout_of(output, input) if any(map(any, grown)) else output.clone()
    first = input.ndim - len(margins)
    _check_mode(mode, value, first, input)
    # What is cropped does not wrap around, but it still shows in a mirror.
    output = _cropped(input, margins) if mode == "circular" else _full_on_host(input)
    for dim, (before, after) in enumerate(grown, first):
        size = output.shape[dim]
        if mode == "replicate" and not size:
            raise RuntimeError(f"pad: dimension {dim} is empty, so it has no edge to replicate")
        if mode != "replicate" and max(before, after) > size - (mode == "reflect"):
            raise RuntimeError(
                f"pad: dimension {dim}, of size {size}, is too short for {mode} padding of "
                f"({before}, {after}); pad by less, or use 'replicate'"
            )
    output = call(PAD_EDGES, output, tuple(grown), mode)
    if mode == "circular":
        return output
    return in_layout_of(as_base(_cropped(output, margins).contiguous()), input)


@autocasting(host=Precision.FULL)
def _full_on_host(input: Tensor) -> Tensor:
    return input


def _cropped(input: Tensor, margins: list[tuple[int, int]]) -> Tensor:
    for dim, (before, after) in enumerate(margins, input.ndim - len(margins)):
        if min(before, after) < 0:
            start, end = max(-before, 0), max(-after, 0)
            input = input.narrow(dim, start, input.shape[dim] - start - end)
    return input


def _check_mode(mode: str, value: float | None, unpadded: int, input: Tensor) -> None:
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: the mode must be constant, reflect, replicate or circular, got {mode!r}"
        )
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value")
    if unpadded not in (1, 2) or unpadded == input.ndim:
        raise NotImplementedError(
            f"pad: mode {mode!r} needs amounts for every dimension after the batch and channels, "
            f"but the input's shape is {list(input.shape)}"
        )
