"""Inputs and settings of one to three dimensions. A sequence runs as an image of one row."""

from __future__ import annotations

from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.tensor import Tensor


def check_rank(caller: str, input: Tensor, spatial: int) -> None:
    """Raise unless `input` has channels and `spatial` more dimensions, with or without a batch."""
    if input.ndim - spatial not in (1, 2):
        raise RuntimeError(
            f"{caller}: expected an input of {spatial + 2} dimensions, or {spatial + 1} without "
            f"the batch, but got shape {list(input.shape)}"
        )


def as_image(caller: str, sequence: Tensor) -> Tensor:
    check_rank(caller, sequence, 1)
    return sequence.unsqueeze(-2)


def from_image(image: Tensor) -> Tensor:
    return as_base(image.squeeze(-2).contiguous())


def one_row(caller: str, setting: SizeArgument, down: int = 1) -> tuple[int, int]:
    """A setting for the length, with the one for the height that changes nothing."""
    values = as_ints(caller, (setting,))
    if len(values) != 1:
        raise RuntimeError(f"{caller}: each setting must be one integer, got {setting}")
    return down, values[0]


def per_dimension(caller: str, rank: int, **settings: SizeArgument) -> list[tuple[int, ...]]:
    """Return each of `settings`, which may be one integer, as one for each of `rank` dimensions."""
    spelled_out = []
    for name, setting in settings.items():
        values = as_ints(caller, (setting,))
        if len(values) not in (1, rank):
            raise RuntimeError(f"{caller}: {name} must be one integer or {rank}, got {setting}")
        spelled_out.append(tuple(values) * (rank // len(values)))
    return spelled_out
