"""Gradients that are zero outside some parts of a tensor.

A loop that reads `x[t]` sends `x` a small gradient at each step. Padding each with zeros would make
the backward pass quadratic, so the parts are collected, and added into one buffer.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ctorch.dispatch import Shape, dtype
from ctorch.dispatch.spec import (
    dense_strides,
    inverse_permutation,
    may_overlap_itself,
    view_strides,
)
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.wrappers import WrapperKey

if TYPE_CHECKING:
    from ctorch.frontend.calling.schema import ViewOperation
    from ctorch.frontend.tensor import Tensor

AnyGradient: TypeAlias = "Tensor | PartialGradient"

# Parts are added up once they hold this many times the elements of the whole. Above 1, the cost of
# the buffer is paid for by the parts that it replaces.
_MOST_HELD = 2
# Up to this many parts take their op's own kernel for the whole, which devices and plans tune.
_MOST_MADE_WHOLE = 4
# For each change that a view makes to the dtype, the change back.
_RETYPED_BACK: dict[Any, Any] = {dtype.to_real: dtype.to_complex, dtype.to_complex: dtype.to_real}


class _InView(NamedTuple):
    op: ViewOperation
    attributes: tuple[Any, ...]
    grad: AnyGradient


class _Scattered(NamedTuple):
    add_to: Callable[[Tensor], Any]
    whole: Callable[[], Tensor] | None


class PartialGradient:
    """A gradient of `shape`, as parts that wait to be added up or as the buffer they were added to.

    It has one owner at a time, and nobody else sees its buffer, so that can be changed in place.
    """

    __slots__ = ("shape", "key", "_like", "_parts", "_held", "_total")

    def __init__(self, shape: Shape, like: Tensor, part: Any, held: int) -> None:
        self.shape, self.key, self._like = shape, like._key, like
        self._parts: list[Tensor | _InView | _Scattered] = [part]
        self._held = held  # how many elements the parts have
        self._total: Tensor | None = None

    @classmethod
    def owning(cls, total: Tensor) -> PartialGradient:
        """The gradient `total`, which nobody else may refer to."""
        gradient = cls(total._handle.shape, total, None, total.numel())
        gradient._parts, gradient._total = [], total
        return gradient

    def add(self, other: AnyGradient) -> PartialGradient:
        """The sum with `other`, which uses up both."""
        if not isinstance(other, PartialGradient):
            other = PartialGradient(self.shape, other, other, other.numel())
        elif self._total is None and (other._total is not None or other._held > self._held):
            self, other = other, self
        if self._total is not None:
            _add_into(self._total, other, is_zero=False)
            return self
        self._parts += other._parts
        self._held += other._held
        return self.owning(self.total()) if self._held > _MOST_HELD * prod(self.shape) else self

    def total(self) -> Tensor:
        """The sum of the parts, in memory of its own. This uses up the gradient."""
        if self._total is not None:
            return self._total
        if len(self._parts) <= _MOST_MADE_WHOLE:
            parts = self._parts
            wholes = [each.whole for each in parts if type(each) is _Scattered and each.whole]
            if wholes:
                self._parts = [x for x in parts if type(x) is not _Scattered or not x.whole]
                total = wholes[0]()
                for whole in wholes[1:]:
                    total.add_(whole())
                return _add_into(total, self, is_zero=False)
        for position, part in enumerate(self._parts):
            if isinstance(part, handles.Tensor):
                del self._parts[position]
                return _add_into(part.clone(), self, is_zero=False)
        return _add_into(self._zeros(), self, is_zero=True)

    def _zeros(self) -> Tensor:
        """A buffer in C order, unless the first part is in a view that needs another."""
        match self._parts[0]:
            case _InView(
                op, (dims,), PartialGradient(_parts=[_InView(then, (wanted,), _), *_])
            ) if op.name == "permute" and then.name == "view":
                shape, strides = (
                    tuple([each[dim] for dim in dims])
                    for each in (self.shape, dense_strides(self.shape))
                )
                if view_strides(shape, strides, wanted) is None:
                    return self._like._full_like(shape, 0.0).permute(inverse_permutation(dims))
        return self._like._full_like(self.shape, 0.0)


def dense(grad: AnyGradient) -> Tensor:
    """`grad` as a tensor."""
    return grad.total() if isinstance(grad, PartialGradient) else grad


def added(first: AnyGradient, second: AnyGradient) -> AnyGradient:
    """The sum of two gradients of one tensor, which uses up any partial one."""
    for one, other in ((first, second), (second, first)):
        if isinstance(one, PartialGradient) and (
            isinstance(other, PartialGradient) or other._key is one.key
        ):
            return one.add(other)
    return dense(first) + dense(second)


def scattered(
    grad: Tensor,
    shape: Shape,
    add_to: Callable[[Tensor], Any],
    whole: Callable[[], Tensor] | None = None,
) -> AnyGradient:
    """The gradient `add_to(zeros(shape))`, where `add_to` adds `grad` to some elements.

    `whole` gives the same in fresh memory, by a kernel that is faster unless `grad` is small.
    """
    is_wrapper = type(grad._key) is WrapperKey
    if whole is not None and (is_wrapper or _MOST_MADE_WHOLE * grad.numel() >= prod(shape)):
        return whole()
    if is_wrapper:
        return add_to(grad._full_like(shape, 0.0))
    return PartialGradient(shape, grad, _Scattered(add_to, whole), grad.numel())


def through_view(
    grad: AnyGradient, op: ViewOperation, shape: Shape, attributes: tuple[Any, ...]
) -> AnyGradient:
    """The gradient of a tensor of `shape`, from that of its view `op(tensor, *attributes)`."""
    if op.locate is not None and op.retype is None:
        if isinstance(grad, PartialGradient):
            if grad._total is None or grad._held < prod(shape):
                return PartialGradient(shape, grad._like, _InView(op, attributes, grad), grad._held)
        elif (held := prod(grad._handle.shape)) < prod(shape) and type(grad._key) is not WrapperKey:
            return PartialGradient(shape, grad, _InView(op, attributes, grad), held)
    if isinstance(grad, PartialGradient) and _is_small(grad):
        like, part = grad._like, _InView(op, attributes, grad)
        if op.retype in _RETYPED_BACK:
            like = like.new_empty(0, dtype=_RETYPED_BACK[op.retype](like.dtype))
            return PartialGradient(shape, like, part, grad._held)
        if op.locate_repeating is not None and not is_grad_enabled():
            return PartialGradient(shape, like, part, grad._held)
    return op.backward(dense(grad), shape, *attributes)


def _is_small(grad: PartialGradient) -> bool:
    return _MOST_MADE_WHOLE * grad._held < prod(grad.shape)


def _add_into(total: Tensor, gradient: PartialGradient, *, is_zero: bool) -> Tensor:
    """Add `gradient` to `total`. Views can be nested deeply, so this does not recurse."""
    # Each entry has a view of `total`, what to add to it, and whether it may repeat an element.
    stack: list[tuple[Tensor, Any, bool]] = [(total, gradient, False)]
    while stack:
        region, part, repeats = stack.pop()
        if type(part) is PartialGradient:
            parts = part._parts if part._total is None else [part._total]
            stack += [(region, each, repeats) for each in reversed(parts)]
        elif type(part) is _InView:
            op, attributes, grad = part
            if op.locate and (inner := op.locate(region, *attributes)) is not None:
                stack.append((inner, grad, repeats))
            elif (inner := _repeating_view(region, part)) is not None:
                stack.append((inner, grad, True))
            else:
                whole = op.backward(dense(grad), region._handle.shape, *attributes)
                stack.append((region, whole.sum_to_size(region._handle.shape), repeats))
        else:
            if repeats and may_overlap_itself(region._handle.shape, region.stride()):
                _add_with_repeats(region, part)
            elif not isinstance(part, handles.Tensor):
                part.add_to(region)
            elif is_zero:
                region.copy_(part)
            else:
                region.add_(part)
            is_zero = False
    return total


def _repeating_view(region: Tensor, part: _InView) -> Tensor | None:
    """The view of `region` that `part` names, if adding through it beats making it whole."""
    op, attributes, grad = part
    if op.locate_repeating is None or is_grad_enabled():  # no gradient follows such a write
        return None
    is_worthwhile = isinstance(grad, PartialGradient) and _is_small(grad)
    return op.locate_repeating(region, *attributes) if is_worthwhile else None


def _add_with_repeats(region: Tensor, part: Tensor | _Scattered) -> None:
    """Add to each element of memory all that `part` has for the places where `region` shows it."""
    if isinstance(part, _Scattered):
        add_to, part = part.add_to, region._full_like(region._handle.shape, 0.0)
        add_to(part)
    for dim, (size, stride) in enumerate(zip(region.shape, region.stride(), strict=True)):
        if stride == 0 and size > 1:
            region, part = region.narrow(dim, 0, 1), part.sum(dim, True)
    region.add_(part)  # which takes overlapping windows one at a time
