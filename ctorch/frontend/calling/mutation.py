"""In-place writes: what they refuse, and how they enter the graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from ctorch.dispatch import Shape, Spec
from ctorch.dispatch.dtypes import can_cast
from ctorch.dispatch.spec import broadcast_shapes, may_overlap_itself
from ctorch.frontend.autograd.graph import AccumulateGrad, Node, next_order, nodes_since
from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.autograd.recording import edges_of, record
from ctorch.frontend.autograd.rules import OPERAND
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.copy_slices import CopySlices
from ctorch.frontend.calling.fastpaths import needs_no_promotion
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles, stand_ins
from ctorch.frontend.core.deferral import live
from ctorch.frontend.core.modes import capturing, get_mode, inference_mode
from ctorch.frontend.core.wrappers import WrapperKey

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

P = ParamSpec("P")


def check_fits(source: Shape, target: Shape) -> None:
    """Raise unless `source` broadcasts to `target`."""
    if broadcast_shapes(source, target) != target:
        raise RuntimeError(f"shape {list(source)} does not fit the target's shape {list(target)}")


def _copy_rule(target: Spec, source: Spec) -> None:
    check_fits(source.shape, target.shape)


COPY_ = Operation("copy_(target!, source)", _copy_rule, gradient=())


def write(caller: str, target: Tensor, source: Tensor) -> Tensor:
    """Copy `source`, broadcast and cast, into `target`. Both are on one device."""
    if type(target._key) is WrapperKey or type(source._key) is WrapperKey:
        check_write(caller, target, False)
        if type(target._key) is WrapperKey:
            target._key.handler.before_write(caller, target)
        call(COPY_, target, source)  # the handler's writes to the parts are what is recorded
        if stand_ins.live:
            stand_ins.refresh([target])
        return target
    node = node_of(source) if target._key.dtype.is_differentiable else None
    recording = check_write(caller, target, node is not None)
    call(COPY_, target, source)
    if recording:
        record_write(target, node, replaces=False)
    return target


def in_place(
    function: Callable[Concatenate[Tensor, P], Tensor], op: Operation | None = None
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Derive `add_` from `add`. Give `op` if the function just calls it, to save a temporary."""
    name = f"{function.__name__}_"
    is_pointwise = ".pointwise." in function.__module__

    @functools.wraps(function)
    def method(target: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if op is not None and not kwargs and _ran_directly(name, op, target, args):
            return target
        if _overlaps_itself(target):
            check_write(name, target, False)
            if not is_pointwise:
                raise RuntimeError(
                    f"{name}: several elements of the tensor share one memory location, as "
                    "overlapping windows do; write to a clone() of it"
                )
            return _slice_by_slice(method, target, args, kwargs)
        start = next_order()
        return adopt(name, target, function(before_write(target), *args, **kwargs), start)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{function.__name__}`, written into the tensor itself."
    return method


def before_write(target: Tensor) -> Tensor:
    """What to compute the new values of `target` from, for `adopt`.

    That cannot see what gradients save of a wrapper's parts, so they get a copy to save.
    """
    return target.clone() if type(target._key) is WrapperKey and get_mode().grad else target


def _overlaps_itself(target: Tensor) -> bool:
    if type(target._key) is WrapperKey:
        return False
    backend, handle = target._key.backend, target._handle
    return not backend.is_contiguous(handle) and may_overlap_itself(
        handle.shape, backend.strides(handle)
    )


def _slice_by_slice(
    method: Callable[..., Tensor], target: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Tensor:
    """Apply a pointwise `method` so that an element is updated once for each window it is in."""
    shape, strides = target.shape, target.stride()

    def cost(dim: int) -> tuple[bool, int]:
        return may_overlap_itself((*shape[:dim], 1, *shape[dim + 1 :]), strides), shape[dim]

    def part(operand: Any, index: int) -> Any:
        is_sliced = isinstance(operand, handles.Tensor) and operand.ndim
        return operand.expand(shape).select(dim, index) if is_sliced else operand

    dim = min((dim for dim, size in enumerate(shape) if size > 1), key=cost)
    for index in range(shape[dim]):
        keywords = {name: part(each, index) for name, each in kwargs.items()}
        method(target.select(dim, index), *[part(each, index) for each in args], **keywords)
    return target


def adopt(caller: str, target: Tensor, result: Tensor, start: int) -> Tensor:
    """Write `result`, computed from `target` since `start = next_order()`, into `target`."""
    if result._handle.shape != target._handle.shape:
        raise RuntimeError(
            f"{caller}: the result's shape {list(result.shape)} does not fit the target's shape "
            f"{list(target.shape)}; use the out-of-place form"
        )
    if not can_cast(result._key.dtype, target._key.dtype):
        raise RuntimeError(
            f"{caller}: the result's dtype {result.dtype.name} can't be cast to the target's "
            f"{target.dtype.name}; convert the target first, or use the out-of-place form"
        )
    if result._key is not target._key:
        result = result.to(target.dtype)
    if type(target._key) is WrapperKey or type(result._key) is WrapperKey:
        return write(caller, target, result)
    node = node_of(result)
    if not check_write(caller, target, node is not None):
        call(COPY_, target, result)
        return target

    saved = [(each, value) for each in nodes_since(start, [node]) for value in each.saved_values()]
    for owner, value in saved:  # the gradient may need what is about to be overwritten
        if value.counter is target._version_counter:
            value.move_to(value.unpack(owner).detach().clone())
    call(COPY_, target, result)
    if isinstance(target._history, View) or node is None or node.order > start:
        record_write(target, node, replaces=False)
    else:
        for _, value in saved:
            if value.handle is result._handle:  # so that the temporary can be freed
                value.move_to(target)
        record_write(target, node, replaces=True)
    return target


def check_write(caller: str, target: Tensor, source_is_tracked: bool) -> bool:
    """Raise if `target` must not be written to. Returns whether the write has to be recorded."""
    backend, handle = target._key.backend, target._handle
    if (
        not backend.is_writable(handle)
        or type(target._version_counter) is stand_ins.ReadOnlyCounter
    ):
        raise RuntimeError(
            f"{caller}: the tensor's memory is read-only; write to a clone() of it"
            + (", and spell x[i] += y as x[i] = x[i] + y" if capturing.get() else "")
        )
    if not backend.is_contiguous(handle) and any(
        stride == 0 and size > 1
        for size, stride in zip(handle.shape, backend.strides(handle), strict=True)
    ):
        raise RuntimeError(
            f"{caller}: several elements of an expanded tensor share one memory location; "
            "write to a clone() of it"
        )
    history = target._history
    base = history.root() if isinstance(history, View) else target
    if not (get_mode().grad and (source_is_tracked or base._history is not None)):
        return False
    if isinstance(base._history, AccumulateGrad):
        raise RuntimeError(
            f"{caller}: {'' if base is target else 'a view of '}a leaf that requires grad is being "
            "used in an in-place operation. Write under no_grad, or to a clone()"
        )
    if isinstance(history, View) and (refusal := history.why_not_writable()):
        raise RuntimeError(
            f"{caller}: the gradient cannot follow a write to this tensor, because {refusal}. "
            "Use the out-of-place form, or write to a clone()"
        )
    return True


def record_write(
    target: Tensor, source: Node | None, *, replaces: bool, kind: Callable[..., Node] = CopySlices
) -> None:
    """Make the node of what was written to `target` part of its base's history.

    With `replaces`, `source` was computed from `target` and takes the place of its node.
    Otherwise `kind` makes the new node from the arguments of `CopySlices`.
    """
    history = target._history
    base, steps = (history.root(), history.steps()) if isinstance(history, View) else (target, [])
    earlier = node_of(base)
    node = source if replaces else kind(earlier, source, base, steps)
    base._history = node
    if earlier is not None:
        earlier.hand_retainer_to(node)


def view_in_place(
    function: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Derive `unsqueeze_` from `unsqueeze`: the tensor becomes a view of its former self."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def method(target: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        # Not `detach`, which would take a wrapper's parts out of the graph.
        former = handles.wrap(target._handle, target._key, target._version_counter)
        if isinstance(target._history, AccumulateGrad):
            check_write(name, target, False)
            target.data = function(former, *args, **kwargs)
            return target
        former._history = target._history
        with inference_mode(False):  # the tensor keeps its place in the graph, in any mode
            result = function(former, *args, **kwargs)
        handles.rebind(target, result)
        target._history = result._history
        return target

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{function.__name__}`, applied to the tensor itself."
    return method


def _ran_directly(caller: str, op: Operation, target: Tensor, others: tuple[Any, ...]) -> bool:
    """Have a kernel write straight into `target`, if nothing needs promoting or saving first."""
    if live:
        return False
    key, handle, mode = target._key, target._handle, get_mode()
    fast = op.fast_kernels.get(key)
    if not fast or fast[0] is not key or len(others) != len(op.operands) - 1 or mode.interceptor:
        return False
    operands = [handle]
    is_tracked = False
    for other in others:
        if isinstance(other, handles.Tensor):
            shape = other._handle.shape
            if other._key is not key or shape != handle.shape[len(handle.shape) - len(shape) :]:
                return False
            operands.append(other._handle)
            is_tracked = is_tracked or node_of(other) is not None
        elif needs_no_promotion(other, key):
            operands.append(other)
        else:
            return False
    is_recorded = check_write(caller, target, is_tracked)
    if _overlaps_itself(target):
        return False
    gradient, mask = op.gradient, 0
    if is_recorded:
        if gradient is None or op.records_decomposition or type(target._history) is View:
            return False
        edges, mask = edges_of((target, *others))
        if any(kind == OPERAND for kind, _ in gradient[mask].reads):
            return False
    for kernel in op.out_kernels[key]:
        try:
            output = kernel(*operands, out=handle)
        except BaseException:  # it may have written a part
            stand_ins.after_write(target)
            raise
        if output is not NotImplemented:
            stand_ins.after_write(target)
            if mask and gradient is not None:
                record(gradient, edges, mask, (target, *others), (target,))
                if edges[0] is not None:
                    edges[0].hand_retainer_to(node_of(target))
            return True
    return False
