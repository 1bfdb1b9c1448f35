"""Which ops may raise for the values that they get, and so cannot always wait.

An error must come from the line that causes it, where the user's code may catch it. So such an op
runs at once, unless the bounds of its integer operands show that it is safe. This concerns only
the host, since other devices report these errors late in eager code too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np

from ctorch.dispatch import bool_, int64
from ctorch.dispatch.dtypes import INTEGRAL
from ctorch.frontend.core.defaults import HOST
from ctorch.plan._ir import Node, Value

if TYPE_CHECKING:
    from ctorch.plan.deferred._segment import Segment

# The least and the greatest that an element may be, or None if that is not known.
Bounds: TypeAlias = tuple[int, int] | None

_CHECK_REALS = {
    *("require", "binary_cross_entropy"),
    *("cholesky", "inverse", "pinv", "pseudo_inverse", "row_order", "solve"),
    *("eig", "eigh", "eigvals", "eigvalsh", "lowest_eigh", "svd", "svdvals"),
}
_DIVISIONS = {"floor_divide", "fmod", "remainder"}
# For each op that takes positions: the operand that holds them, and the one that they index.
_LOOK_UPS = {
    "cross_entropy": ("target", "input"),
    "dequantize": ("rows", "codes"),
    "embedding": ("indices", "weight"),
    "gather": ("index", "input"),
    "index": ("indices", "input"),
    "index_put": ("indices", "input"),
    "index_put_": ("indices", "target"),
    "index_select": ("index", "input"),
    "nll_loss": ("target", "input"),
    "scatter": ("index", "input"),
    "scatter_add": ("index", "input"),
    "scatter_extreme": ("index", "input"),
}
_OF_LABELS = ("cross_entropy", "nll_loss")
_KEEP_ELEMENTS = {"cast", "clone", "contiguous", "flip", "gather", "index", "index_select", "roll"}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "maximum": max,
    "minimum": min,
}
_MOST_NODES = 32  # how many ops behind an index are followed
_FEW_ELEMENTS = 64


class Hazard(NamedTuple):
    """The integer operands that can make an op raise. With none, nothing shows that it will not."""

    ranges: Sequence[tuple[Value, int, int]] = ()  # each with its lowest value and its limit
    ignored: int | None = None  # a value that is allowed besides
    divisor: Value | None = None

    def is_averted(self, segment: Segment) -> bool:
        """Whether the op is sure not to raise, as the next of `segment`."""
        if self.divisor is not None:
            bounds = _Analysis(segment).bounds(self.divisor)
            return bounds is not None and (bounds[0] > 0 or bounds[1] < 0)
        for positions, lowest, limit in self.ranges:
            bounds = _Analysis(segment).bounds(positions, self.ignored)
            if bounds is None or bounds[0] < lowest or bounds[1] >= limit:
                return False
        return bool(self.ranges)


def hazard_of(node: Node) -> Hazard | None:
    """How the values of its operands could make `node` raise; None if they cannot."""
    if not node.operands or node.operands[0].device is not HOST:
        return None
    if node.name in _DIVISIONS and node.result.dtype.kind == INTEGRAL:
        divisor = node.arguments[1]
        return Hazard(divisor=divisor) if type(divisor) is Value else None if divisor else Hazard()
    if node.name in _LOOK_UPS and (ranges := list(_ranges(node))):
        return Hazard(ranges, node["ignore_index"] if node.name in _OF_LABELS else None)
    return Hazard() if node.name in _CHECK_REALS else None


def _ranges(node: Node) -> Iterator[tuple[Value, int, int]]:
    """Each tensor of positions, with the lowest that is allowed and the size that it indexes."""
    positions, indexed = map(node.__getitem__, _LOOK_UPS[node.name])
    if type(positions) is list:
        for each, size in zip(positions, indexed.shape, strict=False):
            yield each, -size, size
    elif positions is not None:
        dim = node["dim"] if "dim" in node.op.attributes else int(node.name in _OF_LABELS)
        yield positions, 0, indexed.shape[dim]


class _Analysis:
    """Interval arithmetic over the pending ops, which starts from the values of the inputs."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._budget = _MOST_NODES

    def bounds(self, operand: Any, ignored: int | None = None) -> Bounds:
        """The bounds of an operand. They need not cover the elements that equal `ignored`."""
        if type(operand) is not Value:
            return operand, operand
        shape, element, _ = operand.spec
        if element is bool_ or 0 in shape:
            return 0, int(element is bool_)
        self._budget -= 1
        if element.kind != INTEGRAL or self._budget < 0:
            return None
        if (array := self._segment.contents_of(operand)) is not None:
            return _measured(array, ignored)
        if (node := self._segment.producer_of(operand)) is None:
            return None
        bounds = self._of_result(node, ignored)
        limits = np.iinfo(element.numpy)
        return bounds if bounds and limits.min <= bounds[0] and bounds[1] <= limits.max else None

    def _of_result(self, node: Node, ignored: int | None) -> Bounds:
        name, first = node.name, node.arguments[0]
        if name == "cast" and node.result.dtype is not int64:
            ignored = None  # it might turn into a position
        if node.is_view or name in _KEEP_ELEMENTS:
            return self.bounds(first, ignored)
        if name in ("argmax", "argsort", "running_argmax", "top_indices"):
            return 0, first.shape[node["dim"]] - 1
        if name == "cell_argmax":
            return 0, prod(first.shape[-2:]) - 1
        if name in ("arange", "nonzero"):
            return 0, (first if name == "arange" else prod(first.shape)) - 1
        if name == "full":
            return self.bounds(node["value"])
        if name in ("cat", "where"):
            choices = first if name == "cat" else node.arguments[:2]
            choices = [each for each in choices if type(each) is Value or each != ignored]
            return _spanning([self.bounds(each, ignored) for each in choices])
        if name == "cumsum" and (each := self.bounds(first)):
            count = first.shape[node["dim"]]
            return _spanning([each, (each[0] * count, each[1] * count)])
        if name == "clamp" and all(type(each) is int for each in node.arguments[1:]):
            return min(node.arguments[1:]), node.arguments[2]
        if name == "remainder" and (divisor := self.bounds(node.arguments[1])) and divisor[0] > 0:
            return 0, divisor[1] - 1
        if name in _ARITHMETIC:
            left, right = map(self.bounds, node.arguments)
            if left and right:
                corners = [_ARITHMETIC[name](a, b) for a in left for b in right]
                return min(corners), max(corners)
        return None


def _spanning(parts: list[Bounds]) -> Bounds:
    if None in parts:
        return None
    ends = [end for part in parts for end in cast(tuple[int, int], part)]
    return min(ends), max(ends)


def _measured(array: Any, ignored: int | None) -> Bounds:
    if array.size <= _FEW_ELEMENTS:  # NumPy takes longer to start than Python to finish
        elements = set(array.ravel().tolist())
        elements.discard(ignored)
        return (min(elements), max(elements)) if elements else (0, 0)
    lowest, highest = int(array.min()), int(array.max())
    if ignored in (lowest, highest):
        return _measured(array[array != ignored], None)
    return lowest, highest
