"""Hand-written routes for the commonest calls, where the frontend costs as much as the kernel.

They skip the shape rule, and run it only to explain an error that a kernel has raised. Any other
case goes through `call`. The repetition here is measured by benchmarks/per_op.py: Python inlines
a plain call but not one with `*arguments`, and each helper function would add 5% to a small op.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch.dtypes import BOOLEAN, FLOATING, HALF_DTYPES, float32, int64
from ctorch.dispatch.host_memory import out_of_memory
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd.history import MADE_UNDER_NO_GRAD, View
from ctorch.frontend.autograd.observers import get_observers
from ctorch.frontend.autograd.recording import record
from ctorch.frontend.calling.calls import call, check
from ctorch.frontend.calling.promotion import promote
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.calling.view_chains import LONGEST_CHAIN, shorten
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.deferral import live
from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.modes import capturing, get_mode
from ctorch.frontend.core.wrappers import WrapperKey

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_new = object.__new__


def unary(op: Operation, input: Tensor, *attributes: Any) -> Tensor:
    """Run an op of one operand, such as `exp`, whose result dtype depends only on the operand's."""
    try:
        key = input._key
        result_key, kernels = op.fast_kernels[key]
    except (AttributeError, KeyError):
        return promoted_call(op, (input,), attributes)
    if live:
        return call(op, input, *attributes)
    mode = get_mode()
    edge: Any = input._history if mode.grad else None
    if type(edge) is View:
        edge = edge.node()
    if mode.interceptor is None and (edge is None or not op.records_decomposition):
        for kernel in kernels:
            try:
                if not attributes:
                    handle = kernel(input._handle)
                elif len(attributes) == 2:
                    handle = kernel(input._handle, attributes[0], attributes[1])
                else:
                    handle = kernel(input._handle, *attributes)
            except Exception as error:
                raise _reworded(error, op, (input, *attributes)) from None
            if handle is not NotImplemented:
                result = _new(handles.Tensor)
                result._handle = handle
                result._key = result_key
                result._history = None
                result._version_counter = [0]
                if edge is not None and op.gradient is not None:
                    record(op.gradient, (edge,), 1, (input, *attributes), (result,))
                return result
    return call(op, input, *attributes)


def binary(op: Operation, input: Any, other: Any) -> Tensor:
    """Run a pointwise op of two operands, one of which may be a number."""
    if live:  # before any handle is read, since another thread may be about to replace it
        return _binary_by_call(op, input, other)
    Tensor = handles.Tensor
    if isinstance(input, Tensor):
        key, left, first = input._key, input._handle, input._history
        if isinstance(other, Tensor) and other._key is key:
            right, second = other._handle, other._history
        elif needs_no_promotion(other, key):
            right, second = other, None
        else:
            return _mixed_binary(op, input, other)
    elif isinstance(other, Tensor) and needs_no_promotion(input, other._key):
        key, left, first, right, second = other._key, input, None, other._handle, other._history
    else:
        return promoted_call(op, (input, other))
    if key not in op.fast_kernels:
        return promoted_call(op, (input, other))
    result_key, kernels = op.fast_kernels[key]

    mode = get_mode()
    mask = 0
    if (first is not None or second is not None) and mode.grad:
        edges: Any = (
            first.node() if type(first) is View else first,
            second.node() if type(second) is View else second,
        )
        mask = (edges[0] is not None) + 2 * (edges[1] is not None)
    if mode.interceptor is None and not (mask and op.records_decomposition):
        for kernel in kernels:
            try:
                handle = kernel(left, right)
            except Exception as error:
                raise _reworded(error, op, (input, other)) from None
            if handle is not NotImplemented:
                result = _new(Tensor)
                result._handle = handle
                result._key = result_key
                result._history = None
                result._version_counter = [0]
                if mask and op.gradient is not None:
                    record(op.gradient, edges, mask, (input, other), (result,))
                if right is not other and left is not input and len(handle.shape) == 4:
                    return in_layout_of(result, input)  # NumPy prefers C order if the two differ
                return result
    return call(op, input, other)


def _mixed_binary(op: Operation, input: Tensor, other: Any) -> Tensor:
    """Half types meet float32 all the time in mixed precision, so that needs no promotion rules."""
    if isinstance(other, handles.Tensor) and input._handle.shape and other._handle.shape:
        left, right = input._key, other._key
        half, full = (right, left) if left.dtype is float32 else (left, right)
        if half.device is full.device and half.dtype in HALF_DTYPES and full.dtype is float32:
            if op.mixed and needs_no_cast(half) and type(full) is not WrapperKey:
                return in_layout_of(call(op.mixed, input, other), input)
            if half is right:
                return binary(op, input, other.to(float32))
            return binary(op, input.to(float32), other)
    return promoted_call(op, (input, other))


def needs_no_cast(half: Key) -> bool:
    """Whether to give an op's mixed form such an operand. Plans fuse their casts instead.

    So a checkpoint casts too: it must save the same tensors in two runs, and one may be in a plan.
    """
    if not half.backend.mixes_precisions:
        return False
    return not live and capturing.get() is None and "saving" not in get_observers()


def _binary_by_call(op: Operation, input: Any, other: Any) -> Tensor:
    if isinstance(input, handles.Tensor) and (key := input._key) in op.fast_kernels:
        is_alike = isinstance(other, handles.Tensor) and other._key is key
        if is_alike and len(input._handle.shape) == 4:
            return in_layout_of(call(op, input, other), input)
        if is_alike or needs_no_promotion(other, key):
            return call(op, input, other)
    return promoted_call(op, (input, other))


def needs_no_promotion(number: object, key: Key) -> bool:
    """Whether `number` is a Python number that a kernel for `key` can take as it is."""
    kind = key.dtype.kind
    if kind == FLOATING:
        return type(number) is float or type(number) is int
    if kind == BOOLEAN or type(number) is not int:
        return False
    return 0 <= number < 128 or (key.dtype is int64 and abs(number) < 1 << 63)


def promoted_call(op: Operation, operands: Sequence[Any], attributes: Sequence[Any] = ()) -> Tensor:
    """Promote the operands and run `op`. Later calls with the promoted key take a fast path."""
    if len(operands) == 1 and not isinstance(operands[0], handles.Tensor):
        refuse_foreign_tensors(op.name, *operands)
        raise TypeError(
            f"{op.name}: the input must be a tensor, got {type(operands[0]).__name__}; "
            "convert it with ctorch.tensor()"
        )
    promoted = promote(op.name, *operands, promotion=op.promotion)
    key: Key = next(each._key for each in promoted if isinstance(each, handles.Tensor))
    if op.scales and key.dtype in HALF_DTYPES and any(_is_rounded(each, key) for each in operands):
        # A loss scale or a count may be beyond the half type's range, where the result is not.
        wide = [each.float() if isinstance(each, handles.Tensor) else each for each in operands]
        return binary(op, *wide).to(key.dtype)
    result = call(op, *promoted, *attributes)
    # A fast path does not ask whether autocast is on.
    may_be_autocast = op.autocast and key.dtype in HALF_DTYPES and key.device is not HOST
    if not (may_be_autocast or type(key) is WrapperKey or type(result._key) is WrapperKey):
        op.fast_kernels[key] = result._key, op.kernels[key]
    if op.pointwise and len(operands) > 1 and isinstance(operands[0], handles.Tensor):
        return in_layout_of(result, operands[0])
    return result


def _is_rounded(operand: Any, key: Key) -> bool:
    """Whether `operand` is a rank-0 tensor that promotion would cast to the dtype of `key`."""
    return (
        isinstance(operand, handles.Tensor) and not operand.ndim and operand.dtype is not key.dtype
    )


def view(op: ViewOperation, input: Tensor, *attributes: Any) -> Tensor:
    """Return a view of `input` that autograd can follow. The caller must check `attributes`."""
    key = input._key
    mode = get_mode()
    handle = NotImplemented
    if mode.interceptor is None and not live:
        for kernel in op.kernels[key]:
            if len(attributes) == 1:
                handle = kernel(input._handle, attributes[0])
            elif len(attributes) == 2:
                handle = kernel(input._handle, attributes[0], attributes[1])
            else:
                handle = kernel(input._handle, *attributes)
            if handle is not NotImplemented:
                break
    if handle is NotImplemented:
        result: Tensor = call(op, input, *attributes)
        if result._key is not key:  # part of a wrapper need not be a wrapper
            return result
        handle = result._handle
    else:
        result = _new(handles.Tensor)
        result._handle = handle
        result._key = key

    step = View()
    parent = input._history
    if type(parent) is View:
        if parent.depth > LONGEST_CHAIN:
            shorten(parent)
        step.base, step.parent, refusal = parent.base, parent, parent.refusal
        step.depth = parent.depth + 1
    else:
        step.base, step.parent, refusal = input, None, None
        step.depth = 0
    step.op = op
    step.attributes = attributes
    step.handle = handle
    step.refusal = refusal if mode.grad else MADE_UNDER_NO_GRAD
    step.base_node = step.built = None

    result._history = step
    result._version_counter = input._version_counter
    return result


def _reworded(error: Exception, op: Operation, arguments: Sequence[Any]) -> Exception:
    """Return the shape rule's error if it rejects the arguments, and otherwise the kernel's."""
    try:
        check(op, arguments)
    except Exception as refusal:
        return refusal
    if isinstance(error, MemoryError):
        return out_of_memory(error)
    if type(error) is RuntimeError:
        error.args = (f"{op.name}: {error}",)
    return error
