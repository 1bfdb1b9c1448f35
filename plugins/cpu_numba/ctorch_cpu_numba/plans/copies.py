"""The packed copies of weights that plans keep from run to run.

A copy belongs to the stamp of its weight's memory, so it serves only while that is unchanged. It is
freed with the stamp, or with the last program that has used it.
"""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

from numpy.lib.stride_tricks import as_strided

from ctorch import plan
from ctorch.dispatch import OutOfMemoryError

from ..kernels.loops.walks import Array
from .tape import Weight

MOST_BYTES = 1 << 30  # of all copies together, so that a large model does not double
# Making a copy costs more than one run saves, so a weight must have lasted for so many.
RUNS_BEFORE_COPY = 2

# There is no lock: threads that meet here may both pack a weight, and either copy is right.
_copies: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


@dataclass(slots=True)
class _Record:
    runs: int = 0
    next_attempt: int = RUNS_BEFORE_COPY
    copy: Array | None = None


class Keeper:
    """Has the copies for one weight of a program, which is in its input at `position`."""

    def __init__(self, position: int, weight: Weight) -> None:
        self.position, self._weight = position, weight
        # By stamp and address, since one program may serve several layers in turn.
        self._records: WeakKeyDictionary[object, defaultdict[int, _Record]] = WeakKeyDictionary()

    def copy_for(self, input: Array) -> Array | None:
        """The packed weight for this run, or None if the kernel has to pack it."""
        if (stamp := plan.stamp_of(input)) is None:
            return None
        records = self._records.get(stamp) or self._records.setdefault(stamp, defaultdict(_Record))
        record = records[input.ctypes.data]
        if record.copy is None:
            if record.runs >= record.next_attempt:
                record.next_attempt *= 2
                with suppress(OutOfMemoryError):  # The run needs no copy.
                    record.copy = self._shared_copy(input, stamp)
            record.runs += 1
        return record.copy

    def _shared_copy(self, input: Array, stamp: object) -> Array | None:
        offset, shape, strides, packer = self._weight
        key = ref(stamp), input.ctypes.data + offset, packer.layout
        copy = _copies.get(key)
        if copy is not None or kept_bytes() + packer.nbytes > MOST_BYTES:
            return copy
        elements = input.ravel("K")[offset // input.itemsize :]
        copy = packer.pack(as_strided(elements, shape, strides))
        return None if copy is None else _copies.setdefault(key, copy)


def kept_bytes() -> int:
    """The memory that all copies take."""
    return sum(copy.nbytes for each in _copies.valuerefs() if (copy := each()) is not None)
