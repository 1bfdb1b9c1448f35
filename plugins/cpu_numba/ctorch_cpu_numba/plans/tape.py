"""The launches and allocations of one pass through a plan's kernels."""

import struct
from bisect import bisect_right, insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels.loops.walks import Array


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


class Tape:
    """Listens to the recorder. Arrays that it did not see made are constants, and are kept."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.constants: list[Any] = []
        self._starts: list[int] = []
        self._buffers: dict[int, tuple[Buffer, int]] = {}  # with its end, by its start

    def allocated(self, array: Array) -> None:
        start, end = np.lib.array_utils.byte_bounds(array)
        insort(self._starts, start)
        self._buffers[start] = Buffer(array), max(end, start + 1)

    def checked(self, flag: Array) -> None:
        self.steps.append(Step(None, [self.place_of(flag)]))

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
