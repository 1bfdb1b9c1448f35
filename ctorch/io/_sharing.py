"""Tensors that share memory: finding them to save, and making them share it again on loading."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctorch.dispatch import HostArray, Shape, Spec, uint8
from ctorch.dispatch.spec import inverse_permutation, is_dense, memory_order, span
from ctorch.frontend.autograd.history import View, as_base
from ctorch.frontend.autograd.tracking import detach
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.stand_ins import computed_by, mirror
from ctorch.frontend.core.storage import alias, allocation_of, byte_range
from ctorch.frontend.ops.shape.conjugates import flipped
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_numpy, values_of
from ctorch.frontend.tensor.ties import Unplaced
from ctorch.io._limits import UnreadableError
from ctorch.io._reading import Reading
from ctorch.io._streaming import adopted

# NumPy's steps to tell interleaving from overlap. Past them, it says overlap.
_OVERLAP_WORK: Any = 1000


def memory_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that are the same elements of the same memory, as tied weights are."""
    if not (tensor.numel() and tensor._key.backend.holds_values):
        return id(tensor)
    place = tensor._key.backend.address(tensor._handle) or id(tensor._handle)
    return tensor._key, place, tensor.shape, tensor.stride()


def dense_order(spec: Spec) -> Shape | None:
    """The dimensions from the outermost in memory; None if the elements have gaps or repeat."""
    order = memory_order(spec.shape, spec.strides)
    return order if is_dense(spec.shape, spec.strides, order) else None


def plain(tensor: Tensor) -> Tensor:
    """The memory of `tensor`, without its class and history."""
    return Tensor._make_subclass(Tensor, tensor)


def check_ties(tensors: Iterable[Tensor]) -> None:
    """Raise for a view that is saved beside its base, if no address tells where it lies there."""
    unplaced = Unplaced("save")
    for each in tensors:
        if not isinstance(each._history, View) or computed_by(each) or byte_range(each) is None:
            unplaced.add(each)


def tied_mirrors(tensors: Iterable[Tensor]) -> dict[Hashable, Tensor]:
    """By `memory_of`, the mirror of each conjugate whose base another of `tensors` shows too."""
    distinct = {memory_of(each): each for each in tensors}
    found = {memory: mirror(each) for memory, each in distinct.items()}
    mirrors = {memory: each for memory, each in found.items() if each is not None}
    blocks = {
        memory: id(allocation_of("save", each).owner)
        for memory, each in (distinct | mirrors if mirrors else {}).items()
        if each._key.backend.has_strided_views and each._key.backend.holds_values
    }
    users = Counter(blocks.values())
    return {memory: each for memory, each in mirrors.items() if users[blocks.get(memory, 0)] > 1}


class Member(NamedTuple):
    tensor: Tensor
    offset: int  # in bytes

    @property
    def stop(self) -> int:
        return self.offset + spec_of(self.tensor).span_bytes


class Overlap(NamedTuple):
    """Tensors with elements in common, and a dense tensor whose memory holds them all."""

    whole: Tensor
    members: list[Member]


def overlaps(tensors: Iterable[Tensor]) -> Iterator[Overlap]:
    """Group those of `tensors` that overlap. No two of them may have the same `memory_of`."""
    by_device = defaultdict(list)
    for tensor in tensors:
        reach = byte_range(tensor)
        if reach and not reach.start % tensor.dtype.itemsize:
            by_device[tensor.device].append(Member(tensor, reach.start))
    for run in (run for members in by_device.values() for run in _runs(members) if len(run) > 1):
        start = run[0].offset - run[0].offset % max(each.tensor.dtype.itemsize for each in run)
        members = [Member(each.tensor, each.offset - start) for each in run]
        if (whole := _whole(members)) is not None:
            yield Overlap(whole, members)


def host_copies(tensors: Iterable[Tensor]) -> dict[Hashable, Tensor]:
    """By `memory_of`, detached copies on the host that share memory wherever `tensors` do."""
    distinct = {memory_of(each): each for each in tensors}
    if mirrors := tied_mirrors(distinct.values()):
        copies = host_copies((distinct | mirrors).values())
        return copies | {key: flipped(copies[memory_of(each)]) for key, each in mirrors.items()}
    copies = {}
    for whole, members in overlaps(distinct.values()):
        block = plain(whole).to(HOST, copy=True)
        for tensor, offset in members:
            view = alias("clone_state", block, spec_of(tensor), offset // tensor.dtype.itemsize)
            view._version_counter = block._version_counter
            copies[memory_of(tensor)] = view
    rest = {memory: each for memory, each in distinct.items() if memory not in copies}
    return copies | {memory: each.detach().to(HOST, copy=True) for memory, each in rest.items()}


def _runs(members: list[Member]) -> list[list[Member]]:
    """Split `members` wherever no range of addresses crosses."""
    runs: list[list[Member]] = []
    reached = 0
    for member in sorted(members, key=lambda each: each.offset):
        if member.offset >= reached:
            runs.append([])
        runs[-1].append(member)
        reached = max(reached, member.stop)
    return runs


def _whole(members: list[Member]) -> Tensor | None:
    """One of `members` if it holds the others, or else a host copy; None if they only interleave.

    The copy has zeros between them, so that a file holds no element that was not saved.
    """
    nbytes = max(each.stop for each in members)
    for each in members:
        if (each.offset, each.stop) == (0, nbytes) and dense_order(spec_of(each.tensor)):
            return each.tensor
    if not _share_elements(members, nbytes):
        return None
    content = np.zeros(nbytes, np.uint8)
    for each in members:
        _window(content, each)[...] = values_of(each.tensor)
    dtypes = {each.tensor.dtype for each in members}
    return from_numpy(content.view((dtypes.pop() if len(dtypes) == 1 else uint8).numpy))


def _share_elements(members: list[Member], nbytes: int) -> bool:
    taken = np.zeros(nbytes, np.uint8)
    for each in members:
        marks = _window(taken, each)[..., None].view(np.uint8)
        if marks.any():
            return True
        marks[...] = 1
    return False


def _window(content: HostArray, member: Member) -> HostArray:
    shape, element, strides = spec_of(member.tensor)
    steps = [stride * element.itemsize for stride in strides]
    return np.ndarray(shape, element.numpy, content, member.offset, steps)


def _cut(flat: Tensor, spec: Spec, offset: int) -> Tensor | None:
    """The view `spec` of the vector `flat`, by ops that alias on any device; None if none do."""
    shape, _, strides = spec
    moving = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    moving.sort(key=strides.__getitem__, reverse=True)
    part, reach = flat, span(shape, strides)
    for dim in moving[:-1]:
        # The last dimension becomes rows of one stride each, in which the rest must fit.
        size, stride = shape[dim], strides[dim]
        start = min(offset, part.shape[-1] - size * stride)
        offset, reach = offset - start, reach - (size - 1) * stride
        if start < 0 or offset + reach > stride:
            return None
        part = part[..., start : start + size * stride].unflatten(-1, (size, stride))
    part = part[..., offset : offset + reach : strides[moving[-1]]] if moving else part[offset]
    order = [*moving, *(dim for dim in range(len(shape)) if dim not in moving)]
    part = part[(..., *[None] * (len(shape) - len(moving)))]
    return part.permute(inverse_permutation(tuple(order))).expand(shape)


class Block:
    """Memory from a file. It moves to its device as a whole, so that its views stay views."""

    def __init__(self, content: HostArray, saved_on: str, reading: Reading) -> None:
        self._nbytes = content.nbytes
        self._reading = reading
        host = adopted(content)
        self._dtype = host.dtype
        self._placed = detach(reading.place(host, saved_on))
        # Only on a device without strided views: where the views lie, and where the copies do.
        self._views: list[HostArray] = []
        self._copies: list[HostArray] = []

    def view(self, spec: Spec, offset: int) -> Tensor:
        """The tensor like `spec` that starts `offset` of its own elements into the block."""
        placed = self._placed
        # A function in `map_location` may have converted the elements.
        element = placed.dtype if spec.dtype is self._dtype else spec.dtype
        if 0 in spec.shape:
            return placed.new_empty(spec.shape, dtype=element)
        if offset * spec.dtype.itemsize + spec.span_bytes > self._nbytes:
            raise UnreadableError("is damaged: a tensor reaches outside its block")
        saved, spec = spec, spec._replace(dtype=element)
        if placed._key.backend.has_strided_views:
            tensor = alias("load", placed, spec, placed.storage_offset() + offset)
            tensor._version_counter = placed._version_counter
            return tensor
        cut = _cut(placed, spec, offset) if element is placed.dtype else None
        self._refuse_untying(saved, offset, is_copy=cut is None)
        if cut is not None:
            return as_base(cut)
        self._reading.limits.tensors.spend(self._nbytes + math.prod(spec.shape) * element.itemsize)
        return alias("load", placed.cpu(), spec, offset).to(placed.device)

    @cached_property
    def _addresses(self) -> HostArray:
        """Memory of the block's size, which is never touched."""
        return np.empty(self._nbytes, np.uint8)

    def _refuse_untying(self, spec: Spec, offset: int, *, is_copy: bool) -> None:
        """Raise if this tensor overlaps an earlier one, and either has to be a copy."""
        size = spec.dtype.itemsize
        steps = [stride * size for stride in spec.strides]
        window = np.ndarray(spec.shape, spec.dtype.numpy, self._addresses, offset * size, steps)
        others = self._copies + self._views if is_copy else self._copies
        if any(np.may_share_memory(window, each, _OVERLAP_WORK) for each in others):
            raise UnreadableError(
                f"holds overlapping tensors that would come apart on {self._placed.device}, which "
                "has no strided views. Pass map_location='cpu', and move copies if those will do"
            )
        (self._copies if is_copy else self._views).append(window)
