"""Recording a backward pass at one stroke, where an earlier call has walked an equal graph.

The built-in gradient rules call the same ops whenever the graph is the same, so only the graph has
to be looked at. One with hooks, custom functions or checkpoints runs user code, and is walked.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

from ctorch.frontend.autograd.graph import AccumulateGrad, Dropped, Node, Output, Packed, Saved
from ctorch.frontend.autograd.history import ViewNode
from ctorch.frontend.autograd.recording import OpNode
from ctorch.frontend.calling.copy_slices import CopySlices
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.deferral import Pending
from ctorch.frontend.core.handles import spec_of, wrap
from ctorch.frontend.tensor import Tensor
from ctorch.plan._ir import Value
from ctorch.plan.deferred._segment import CannotWait, Segment
from ctorch.plan.deferred._tape import Step

_MOST_PASSES = 4  # that start at one step
_OTHER_KINDS = (ViewNode, Output, AccumulateGrad, CopySlices)


class _Gradient(NamedTuple):
    """A result of `step` that becomes a leaf's `grad`. A view has the result that it shows."""

    step: Step
    result: Any
    base: _Gradient | None


class _Pass(NamedTuple):
    """What a backward pass adds to a segment."""

    last: Step
    size: int
    numbers: list[Any]
    written: set[Value]
    gradients: list[_Gradient | int]  # for each leaf: a new one, or how often its own is written


class _Start(NamedTuple):
    """A segment as it was before a pass."""

    segment: Segment
    fingerprint: Hashable
    step: Step
    size: int
    counts: tuple[int, int, int]  # of the inputs, the numbers and the pending results
    grads: list[tuple[Tensor | None, int]]  # each leaf's, with its version


class Graph:
    """The nodes behind `roots`. It `is_plain` if a pass through them runs no user code."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.nodes = nodes = list(dict.fromkeys(roots))
        self.leaves: list[AccumulateGrad] = []
        self.is_plain = True
        places = {node: place for place, node in enumerate(nodes)}
        self._edges: list[int | None] = [places[root] for root in roots]
        self._start: _Start | None = None
        for node in nodes:
            if node.hooks is not None or not (
                isinstance(node, OpNode) or type(node) in _OTHER_KINDS
            ):
                self.is_plain = False
            if type(node) is AccumulateGrad:
                self.leaves.append(node)
            for edge in node.edges:
                if edge is not None and edge not in places:
                    places[edge] = len(nodes)
                    nodes.append(edge)
                self._edges.append(None if edge is None else places[edge])

    def saved_host_bytes(self) -> int:
        """How much the graph holds for its gradients, at most, in the host's memory."""
        return sum(
            prod(getattr(each.handle, "shape", ())) * each.key.dtype.itemsize
            for node in self.nodes
            for each in node.saved_values()
            if each.key.device is HOST and type(each.history) is not AccumulateGrad
        )

    def repeat(self, segment: Segment, seeds: Sequence[Tensor], retains: bool) -> bool:
        """Add the pass to `segment`, if it is a known one. With `retains`, free nothing."""
        if segment.is_closed or not self.is_plain:
            return False
        locks = []
        try:
            for leaf in self.leaves:  # waiting for one could deadlock
                if not leaf.lock.acquire(False):
                    return False
                locks.append(leaf.lock)
            return self._repeat(segment, seeds, retains)
        except CannotWait:
            return False
        finally:
            for lock in locks:
                lock.release()

    def _repeat(self, segment: Segment, seeds: Sequence[Tensor], retains: bool) -> bool:
        tensors = self._leaf_tensors()
        fingerprint = self._fingerprint(segment, seeds, tensors, retains)
        known: _Pass | None = segment.step.passes.get(fingerprint)
        if known is None:
            grads = [None if each is None else each._grad for each in tensors]
            counts = len(segment.handles), len(segment.numbers), len(segment.pendings)
            versions = [(each, 0 if each is None else each._version_counter[0]) for each in grads]
            self._start = _Start(segment, fingerprint, segment.step, segment.size, counts, versions)
            return False
        segment.step = known.last
        segment.size += known.size
        segment.numbers += known.numbers
        segment.written |= known.written
        for tensor, gradient in zip(tensors, known.gradients, strict=True):
            if type(gradient) is _Gradient:
                step, result, base = gradient
                memory = base and segment.pending_tensor(base.step, base.result)._handle
                tensor._grad = segment.pending_tensor(step, result, memory)
            elif gradient:
                tensor._grad._version_counter[0] += gradient
        if not retains:
            for node in self.nodes:
                node.release()
        return True

    def _leaf_tensors(self) -> list[Any]:
        """The tensor of each leaf; None for one that is gone or has been frozen."""
        pairs = [(leaf, leaf.tensor()) for leaf in self.leaves]
        return [x if x is not None and x._history is leaf else None for leaf, x in pairs]

    def _fingerprint(
        self, segment: Segment, seeds: Sequence[Tensor], tensors: list[Any], retains: bool
    ) -> Hashable:
        """All that the pass depends on. Whatever it reads becomes an input of `segment` first."""
        parts: list[Any] = [*self._edges, *segment.values_of(seeds, None, False)]
        for node in self.nodes:
            parts += (node.shape, node.key, len(node.edges))
            if isinstance(node, OpNode):
                parts.append(id(node.recipe))
                # Only an op from `define_op` has a prefix, and its rules are the user's code.
                if node.saved is None or "." in node.recipe.node_name:
                    raise CannotWait(None)
                for value in node.saved:
                    if type(value) is Saved:
                        parts.append(_value_of(value, segment, retains))
                    elif type(value) is list:
                        parts += [_value_of(each, segment, retains) for each in value]
                    else:
                        parts.append(value)
            elif type(node) is ViewNode:
                parts += (node.op, node.source_shape, node.attributes)
            elif type(node) is Output:
                parts.append(node.index)
            elif type(node) is CopySlices:
                parts += node.steps
        for tensor in tensors:
            if tensor is None:
                parts.append(None)
                continue
            parts.append(segment.inputs.get(id(tensor._handle)) or spec_of(tensor))
            if tensor._grad is not None:
                parts += (True, *segment.values_of((tensor._grad,), None, True))
        return tuple(parts)

    def remember(self) -> None:
        """Keep the pass that has just been walked, unless it did more than add to its segment."""
        if self._start is None:
            return
        segment, fingerprint, first, size, (inputs, numbers, pendings), before = self._start
        if segment.is_closed or len(segment.handles) != inputs or len(first.passes) >= _MOST_PASSES:
            return
        held = {id(pending) for each in segment.pendings[pendings:] if (pending := each())}
        gradients: list[_Gradient | int] = []
        for tensor, (earlier, version) in zip(self._leaf_tensors(), before, strict=True):
            grad = None if tensor is None else tensor._grad
            if grad is earlier:
                gradients.append(0 if grad is None else grad._version_counter[0] - version)
                continue
            if earlier is not None or grad is None:
                return
            pending = grad._handle
            if id(pending) not in held or (
                pending.base is not None and id(pending.base) not in held
            ):
                return
            held -= {id(pending), id(pending.base)}
            gradients.append(_gradient_of(pending))
        if not held:
            steps = segment.step.path()[len(first.path()) :]
            written = {value for step in steps for value in step.written}
            first.passes[fingerprint] = _Pass(
                segment.step, segment.size - size, segment.numbers[numbers:], written, gradients
            )


def _gradient_of(pending: Pending) -> _Gradient:
    result = next(each for each in pending.step.results if each and each[0] is pending.value)
    base = None if pending.base is None else _gradient_of(pending.base)
    return _Gradient(pending.step, result, base)


def _value_of(saved: Saved, segment: Segment, retains: bool) -> Value:
    handle = saved.handle
    if saved.counter[0] != saved.version or type(handle) is Dropped or type(handle) is Packed:
        raise CannotWait(None)
    if type(handle) is Pending and handle.segment is segment:
        return handle.value
    if (value := segment.inputs.get(id(handle))) is not None:
        return value
    tensor = wrap(handle, saved.key)
    (value,) = segment.values_of((tensor,), None, False)
    if id(tensor._handle) not in segment.inputs and not retains:
        saved.handle = segment.handles[-1]  # a copy of shared memory, which the pass now reads
    return value
