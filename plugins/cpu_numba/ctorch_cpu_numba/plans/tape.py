"""The launches and allocations of one pass through a plan's kernels."""

import struct
from bisect import bisect_right, insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels.loops.walks import Array, Shape
from ..runtime.arrays import empty
from ..runtime.keeping import Packer


@dataclass(eq=False)
class Buffer:
    """Memory that the kernels were shown."""

    stand_in: Array


class Place(NamedTuple):
    """An operand: an offset into a buffer, or with none a word that never changes."""

    buffer: Buffer | None
    offset: int


class Step(NamedTuple):
    job: Array | None  # None for a check
    operands: list[Place]
    unless: Buffer | None = None  # a kept copy, which makes this step needless


class Weight(NamedTuple):
    """A part of an input that a kernel packs. The offset and the strides count bytes."""

    offset: int
    shape: Shape
    strides: Shape
    packer: Packer


class Tape:
    """Listens to the recorder. Arrays that it did not see made are constants, and are kept."""

    def __init__(self, rounds_like_eager: bool = True) -> None:
        self._rounds_like_eager = rounds_like_eager
        self.steps: list[Step] = []
        self.constants: list[Any] = []
        self.steady: set[Buffer | None] = set()  # the inputs of which copies may be kept
        self.copies: dict[Buffer | None, tuple[Buffer, Weight]] = {}  # with the input of each
        self._starts: list[int] = []
        self._buffers: dict[int, tuple[Buffer, int]] = {}  # with its end, by its start

    def allocated(self, array: Array) -> None:
        start, end = np.lib.array_utils.byte_bounds(array)
        insort(self._starts, start)
        self._buffers[start] = Buffer(array), max(end, start + 1)

    def checked(self, flag: Array) -> None:
        self.steps.append(Step(None, [self.place_of(flag)]))

    def expects_copy(self, weight: Array) -> bool:
        return not self._rounds_like_eager and self.place_of(weight).buffer in self.steady

    def copy_of(self, weight: Array, packer: Packer, replaces: bool) -> Array | None:
        input, offset = self.place_of(weight)
        if input is None or input not in self.steady or input.stand_in.dtype != weight.dtype:
            return None
        stand_in = empty(1, weight.dtype)
        copy = self.place_of(stand_in).buffer
        self.copies[copy] = input, Weight(offset, weight.shape, weight.strides, packer)
        if replaces:
            self.steps[-1] = self.steps[-1]._replace(unless=copy)
        return stand_in

    def launcher_for(self, job: Array) -> Callable[..., None]:
        self.constants.append(job)
        return lambda *operands: self.steps.append(Step(job, list(map(self.place_of, operands))))

    def place_of(self, operand: Array | float | None) -> Place:
        if operand is None:
            return Place(None, 0)
        if isinstance(operand, float):
            return Place(None, struct.unpack("q", struct.pack("d", operand))[0])
        address = operand.__array_interface__["data"][0]
        if position := bisect_right(self._starts, address):
            start = self._starts[position - 1]
            buffer, end = self._buffers[start]
            if address < end:
                return Place(buffer, address - start)
        self.constants.append(operand)
        return Place(None, address)
