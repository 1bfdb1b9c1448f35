"""Making copies of tensors overlap as their originals do."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from ctorch.dispatch import Handle, Spec, uint8
from ctorch.frontend.autograd.history import View
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.mutation import COPY_
from ctorch.frontend.core import handles, stand_ins, storage
from ctorch.frontend.core.wrappers import WrapperKey
from ctorch.frontend.ops.creation import zeros

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_ALIGNMENT = 64


class Place(NamedTuple):
    """Where a tensor lies: its storage, its offset there in bytes, and its layout."""

    ties: Ties
    offset: int
    spec: Spec

    def tie(self, twin: Tensor) -> None:
        """Move `twin`, the tensor's copy, into the memory of any copies that it should overlap."""
        self.ties.add(_Member(twin, self.offset, self.spec))


class _Member(NamedTuple):
    twin: Tensor
    offset: int
    spec: Spec


@dataclass
class _Stretch:
    """The copies of what lies in bytes `start` to `stop`. A lone one keeps its own memory."""

    start: int
    stop: int
    members: list[_Member]
    memory: Tensor | None = None

    def move_in(self, member: _Member) -> None:
        twin, offset, spec = member
        assert self.memory is not None
        first = (offset - self.start // _ALIGNMENT * _ALIGNMENT) // spec.dtype.itemsize
        alias = storage.alias("copy", self.memory, spec, first)
        call(COPY_, alias, twin)
        handles.rebind(twin, alias)
        self.members.append(member)


class Ties:
    """Stands for one storage. A `deepcopy` or a pickle has one copy of it, which ties its tensors.

    Only overlapping tensors share memory, so a few rows of a large table stay small.
    """

    def __init__(self, owner: object = None) -> None:
        self._owner = owner  # which keeps its id in `_by_owner` from being reused
        self._stretches: list[_Stretch] = []  # in order, and disjoint

    def __reduce__(self) -> tuple[Any, ...]:
        return Ties, ()

    def add(self, member: _Member) -> None:
        stretches, start = self._stretches, member.offset
        stop = start + member.spec.span_bytes
        met = stretches[(among := self._overlapping(start, stop))]
        if not met:
            stretches[among] = [_Stretch(start, stop, [member])]
            return
        if met[0].memory is None or start < met[0].start or stop > met[0].stop:
            start, stop = min(start, met[0].start), max(stop, met[-1].stop)
            # Room to spare, or a run of sliding windows would move all the earlier ones each time.
            spare = stop - start if any(each.memory is not None for each in met) else 0
            start, stop = max(0, start - spare), stop + spare
            met = stretches[(among := self._overlapping(start, stop))]
            start, stop = min(start, met[0].start), max(stop, met[-1].stop)
            memory = zeros(
                stop - start + start % _ALIGNMENT, dtype=uint8, device=member.twin.device
            )
            stretches[among] = [merged := _Stretch(start, stop, [], memory)]
            for each in [each for stretch in met for each in stretch.members]:
                merged.move_in(each)
        stretches[among.start].move_in(member)

    def _overlapping(self, start: int, stop: int) -> slice:
        return slice(
            bisect_right(self._stretches, start, key=lambda each: each.stop),
            bisect_left(self._stretches, stop, key=lambda each: each.start),
        )


# An entry lasts as long as the memo of a `deepcopy` or a pickler holds it.
_by_owner: WeakValueDictionary[int, Ties] = WeakValueDictionary()


class Unplaced:
    """The tensors of one copy that lie on devices without strided views, where none can be tied."""

    def __init__(self, caller: str) -> None:
        self._caller = caller
        # By the id of a base's handle: the handle, and whether the first to come was a view of it.
        self._seen: dict[int, tuple[Handle, bool]] = {}

    def add(self, tensor: Tensor) -> None:
        """Raise once a base and a view of it have both been added."""
        key, history = tensor._key, tensor._history
        if type(key) is WrapperKey or key.backend.has_strided_views or not tensor.numel():
            return
        base = (history.root() if isinstance(history, View) else tensor)._handle
        is_view = base is not tensor._handle
        if self._seen.setdefault(id(base), (base, is_view))[1] != is_view:
            raise NotImplementedError(
                f"{self._caller}: cannot keep a view tied to its base on {tensor.device}, which "
                "has no strided views; clone() the view, or take it again afterwards"
            )


def place_of(tensor: Tensor) -> Place | None:
    """Where `tensor` lies; None if its device does not tell, or it has no memory to share.

    The copy of a conjugate holds its values apart, as in PyTorch.
    """
    if type(tensor._key) is WrapperKey or stand_ins.is_flipped(tensor):
        return None
    backend, spec = tensor._key.backend, handles.spec_of(tensor)
    if not (backend.has_strided_views and backend.holds_values and spec.span_bytes):
        return None
    block = storage.allocation_of("copy", tensor)
    if block.offset % spec.dtype.itemsize:
        return None
    return Place(_by_owner.setdefault(id(block.owner), Ties(block.owner)), block.offset, spec)
