"""Batches of sequences of different lengths: padded, or packed for the recurrent layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from ctorch.dispatch import int64
from ctorch.frontend.ops.shape.joining import pad_constant, stack
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.exporting import Exporter
from ctorch.frontend.tensor.host import from_data

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


@Exporter(__name__).function
def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Sequences of [length, ...] as one tensor of [longest, batch, ...].

    With `batch_first` it is [batch, longest, ...]. The shorter `sequences` are filled with
    `padding_value` on the `padding_side`: "right" is after their end, and "left" before their
    start.
    """
    parts = list(sequences)
    if not parts or padding_side not in ("left", "right"):
        raise RuntimeError(
            "pad_sequence: needs a sequence, and a padding_side of 'left' or 'right'"
        )
    longest, padded = max(map(len, parts)), []
    for each in parts:
        missing = longest - len(each)
        margin = (missing, 0) if padding_side == "left" else (0, missing)
        padded.append(pad_constant(each, [margin, *[(0, 0)] * (each.ndim - 1)], padding_value))
    return stack(padded, 0 if batch_first else 1)


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences without padding: `data` has step 0 of each, longest first, then step 1, and so on.

    `batch_sizes`, on the host, counts the sequences at each step. `sorted_indices` lead to that
    order from the caller's, and `unsorted_indices` back; the second are worked out if only the
    first are given, and None means that the orders are the same. The fields may also come as one
    tuple.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, list | tuple) or len(data) < 2:
                raise AssertionError("PackedSequence: needs the batch_sizes as well as the data")
            return cls(*data)
        if unsorted_indices is None and isinstance(sorted_indices, Tensor):
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *arguments: Any, **options: Any) -> PackedSequence:
        """The sequences with `Tensor.to` applied to their data."""
        data = self.data.to(*arguments, **options)
        orders = (None if each is None else each.to(data.device) for each in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)


def _places(sizes: list[int], order: Sequence[int], like: Tensor) -> tuple[Tensor, ...]:
    """The step and the batch entry of each row of packed data."""
    places = [(step, entry) for step, size in enumerate(sizes) for entry in order[:size]]
    return from_data(places, int64, like.device).unbind(1)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack `input`, of [steps, batch, ...], or of [batch, steps, ...] if `batch_first`.

    `lengths` gives each sequence's number of steps, which is at least 1. They must be in descending
    order, unless `enforce_sorted` is false.
    """
    steps = input.transpose(0, 1) if batch_first else input
    counts = [int(each) for each in (lengths.tolist() if isinstance(lengths, Tensor) else lengths)]
    if len(counts) != steps.shape[1] or not all(0 < count <= len(steps) for count in counts):
        raise RuntimeError(
            f"pack_padded_sequence: expected {steps.shape[1]} lengths from 1 to {len(steps)}, "
            f"got {counts}"
        )
    entries = range(len(counts))
    order = sorted(entries, key=lambda entry: -counts[entry])
    if enforce_sorted and order != list(entries):
        raise RuntimeError(
            "pack_padded_sequence: the lengths do not descend; pass enforce_sorted=False"
        )
    sizes = [sum(count > step for count in counts) for step in range(max(counts))]
    orders = [] if enforce_sorted else [order, sorted(entries, key=order.__getitem__)]
    indices = (from_data(each, int64, input.device) for each in orders)
    return PackedSequence(steps[_places(sizes, order, input)], from_data(sizes, int64), *indices)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack `sequences` of [length, ...]. With `enforce_sorted`, they must come longest first."""
    lengths = [len(each) for each in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: the padded tensor, and the lengths.

    The tensor is [steps, batch, ...], or has the batch first if `batch_first`, in the order from
    before packing. It is filled with `padding_value` to the longest length, or to `total_length`,
    which cannot be less. The lengths are on the host.
    """
    data, sizes, ranks = sequence.data, sequence.batch_sizes.tolist(), sequence.unsorted_indices
    if total_length is not None and total_length < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length {total_length} is under the longest, {len(sizes)}"
        )
    order = range(sizes[0]) if ranks is None else ranks.argsort().tolist()
    lengths = {entry: sum(size > rank for size in sizes) for rank, entry in enumerate(order)}
    axes = -1 if batch_first else 1
    leading = (total_length or len(sizes), sizes[0])[::axes]
    padded = data.new_full((*leading, *data.shape[1:]), padding_value)
    padded[_places(sizes, order, data)[::axes]] = data
    return padded, from_data([lengths[entry] for entry in sorted(lengths)], int64)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Undo `pad_sequence` on the right: a view of each sequence, cut to its entry in `lengths`.

    `padded_sequences` is [longest, batch, ...], or has the batch first if `batch_first`.
    """
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`: a list of tensors of [length, ...], in their original order."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
