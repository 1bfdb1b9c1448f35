"""Copies in another dtype, layout or device."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import OPS, Spec, device, dtype
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.registry import backend_for, key_for
from ctorch.dispatch.spec import inverse_permutation, is_dense
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.calling.mutation import write
from ctorch.frontend.calling.promotion import as_dtype
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles, hardware
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.dlpack import can_hand_over, from_dlpack
from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.core.memory_formats import (
    channels_last,
    contiguous_format,
    memory_format,
    order_for,
    preserve_format,
)
from ctorch.frontend.ops.creation import empty_in_order, empty_like, fill_
from ctorch.frontend.ops.pointwise.declaring import broadcast_rule, passed_on

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

CLONE = Operation(
    "clone(input)",
    broadcast_rule,
    gradient=(passed_on,),
    decomposition=lambda input: empty_like(input).copy_(input),
)
CONTIGUOUS = Operation(
    "contiguous(input)",
    lambda input: Spec.dense(input.shape, input.dtype),
    gradient=(passed_on,),
    decomposition=lambda input: input.new_empty(input.shape).copy_(input),
)
CAST = Operation(
    "cast(input; dtype)",
    lambda input, dtype: broadcast_rule(input, dtype=dtype),
    gradient=(passed_on,),
    decomposition=lambda input, dtype: empty_like(input, dtype=dtype).copy_(input),
)


def _transfer(input: Tensor, destination: device, non_blocking: bool) -> Tensor:
    key = key_for(destination, input.dtype)
    order = order_for("to", input, preserve_format)
    if not key.backend.holds_values:
        return empty_in_order(input.shape, order, key.dtype, key.device)
    if can_hand_over(input, key):
        return from_dlpack(input.detach(), device=key.device, copy=True)
    source = input._key.backend
    if non_blocking and key.device is HOST:
        packed = input.permute(order).contiguous()
        handle = key.backend.borrow_host(source.start_to_host(packed._handle))
    else:
        upload = key.backend.start_from_host if non_blocking else key.backend.from_host
        handle = upload(source.to_host(input._handle).transpose(order), key.device)
    return handles.wrap(handle, key).permute(inverse_permutation(order))


TRANSFER = Operation(
    "transfer(input; device, non_blocking)",
    broadcast_rule,
    gradient=(passed_on,),
    decomposition=_transfer,
)
# A kernel's result would be taken to lie on its input's device, so none may serve a transfer.
del OPS[TRANSFER.name]


def is_contiguous(self: Tensor, memory_format: memory_format = contiguous_format) -> bool:
    """Whether the elements lie without gaps in C order, or in the order of `memory_format`."""
    if memory_format is contiguous_format:
        return self._key.backend.is_contiguous(self._handle)
    if memory_format is channels_last and self.ndim != 4:
        return False
    order = order_for("is_contiguous", self, memory_format)
    return is_dense(self._handle.shape, self.stride(), order)


def contiguous(self: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """This tensor if it `is_contiguous` in `memory_format`, and otherwise a copy that is."""
    return self if is_contiguous(self, memory_format) else clone(self, memory_format=memory_format)


def clone(input: Tensor, *, memory_format: memory_format = preserve_format) -> Tensor:
    """A copy, laid out in `memory_format`, through which gradients flow."""
    if memory_format is preserve_format:
        return unary(CLONE, input)
    if memory_format is contiguous_format:
        return unary(CONTIGUOUS, input)
    order = order_for("clone", input, memory_format)
    packed = unary(CONTIGUOUS, input.permute(order))
    return as_base(packed.permute(inverse_permutation(order)))


def parse_destination(
    caller: str, arguments: tuple[Any, ...], where: DeviceLike | None, element: Any
) -> tuple[device | None, dtype | None, list[bool]]:
    """The device, dtype and trailing flags among the positional arguments of `to`."""
    flags = []
    for argument in arguments:
        if isinstance(argument, (dtype, type)) and element is None:
            element = argument
        elif isinstance(argument, bool):
            flags.append(argument)
        elif isinstance(argument, str | device | int) and where is None:
            where = argument
        elif isinstance(argument, handles.Tensor) and where is None and element is None:
            where, element = argument.device, argument.dtype
        elif argument is not None:
            refuse_foreign_tensors(caller, argument)
            raise TypeError(
                f"{caller}: expected one device, one dtype or one tensor, got {argument!r}"
            )
    if element is not None and type(element) is not dtype:
        element = as_dtype(caller, element)
    return None if where is None else device(where), element, flags


def to(
    self: Tensor,
    *arguments: Any,
    device: DeviceLike | None = None,
    dtype: dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """This tensor on another device, in another dtype or in another `memory_format`.

    Call it as `to(dtype)`, `to(device)`, `to(device, dtype)`, or `to(other)` for the device and
    dtype of another tensor. If nothing changes, the result is the tensor itself, unless `copy`.

    With `non_blocking`, synchronize before writing to a pinned source or reading a host result.
    """
    source = self._key
    is_bare = device is None and dtype is None and not copy and memory_format is preserve_format
    if is_bare and len(arguments) == 1 and type(element := arguments[0]) is type(source.dtype):
        # This commonest call takes half as long here.
        if element is source.dtype:
            return self
        if element.is_floating_point and element in source.backend.dtypes:
            cast: Tensor = call(CAST, self, element)
            return cast
    where, element, flags = parse_destination("to", arguments, device, dtype)
    target = key_for(where or source.device, element or source.dtype)
    result = self
    if target is not source:
        if source.dtype.is_differentiable and not target.dtype.is_differentiable:
            result = result.detach()
        # Either device may lack the other's dtype, so the cast runs on one that has both.
        if target.dtype is not source.dtype and target.dtype in source.backend.dtypes:
            result = call(CAST, result, target.dtype)
        if target.device is not source.device:
            # The host would not wait for the values before converting them.
            is_last = result._key.dtype is target.dtype and memory_format is preserve_format
            may_lag = is_last or target.device is not HOST
            lags = may_lag and (non_blocking or any(flags[:1]))
            result = call(TRANSFER, result, target.device, lags)
        if result._key.dtype is not target.dtype:
            result = call(CAST, result, target.dtype)
    if result is self and (copy or any(flags[1:])):
        return clone(self, memory_format=memory_format)
    return result if memory_format is preserve_format else contiguous(result, memory_format)


def astype(self: Tensor, dtype: dtype) -> Tensor:
    """This tensor as `dtype`."""
    return to(self, dtype=dtype)


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """This tensor with the dtype and device of `other`."""
    return to(self, other)


def caster(element: dtype) -> Callable[..., Tensor]:
    """A method such as `Tensor.float`."""

    def cast(self: Tensor, memory_format: memory_format = preserve_format) -> Tensor:
        return to(self, dtype=element, memory_format=memory_format)

    cast.__doc__ = f"This tensor as {element.name}."
    return cast


def cpu(self: Tensor, memory_format: memory_format = preserve_format) -> Tensor:
    """This tensor in host memory. `memory_format` is as for `to`."""
    return to(self, device=HOST, memory_format=memory_format)


def cuda(
    self: Tensor,
    device: DeviceLike | None = None,
    non_blocking: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """This tensor on a CUDA device, by default the current one.

    `device` is an index, a name or a device. `non_blocking` and `memory_format` are as for `to`.
    """
    name = f"cuda:{device}" if isinstance(device, int) else str(device or "cuda")
    if name.partition(":")[0] != "cuda":
        raise RuntimeError(f"cuda: {name} is not a CUDA device; use to()")
    return to(self, device=name, non_blocking=non_blocking, memory_format=memory_format)


def pin_memory(self: Tensor) -> Tensor:
    """This host tensor, in memory that the accelerator copies from in the background.

    It is the tensor itself if that is pinned already, or if no accelerator pins memory.
    """
    if self.device is not HOST:
        raise RuntimeError(f"pin_memory: only host tensors can be pinned; this is on {self.device}")
    accelerator = hardware.accelerator_type()
    if accelerator is None or is_pinned(self):
        return self
    order = order_for("pin_memory", self, preserve_format)
    shape = tuple([self.shape[dim] for dim in order])
    memory = backend_for(accelerator).empty_pinned(shape, self.dtype)
    if memory is None:
        return self
    handle = self._key.backend.borrow_host(memory.transpose(inverse_permutation(order)))
    return handles.wrap(handle, self._key).copy_(self)


def is_pinned(self: Tensor) -> bool:
    """Whether this tensor lies in host memory that the accelerator has pinned."""
    if self.device is not HOST or (accelerator := hardware.accelerator_type()) is None:
        return False
    return backend_for(accelerator).is_pinned(self._key.backend.to_host(self._handle))


def record_stream(self: Tensor, stream: Any) -> None:
    """Keep this tensor's memory from being reused before `stream` has finished with it."""
    if stream.device.type != self.device.type:
        raise RuntimeError(f"record_stream: the tensor is on {self.device}, not {stream.device}")
    stream._queue.keep(self._handle)


def copy_(self: Tensor, src: Tensor | handles.Number, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `src`: broadcast, cast and moved as needed.

    With `non_blocking`, a copy between pinned memory and a GPU may finish after the call returns.
    """
    if not isinstance(src, handles.Tensor):
        return fill_(self, src)
    if src._key.device is not self._key.device:
        src = to(src, self, non_blocking=non_blocking and self._key.device is not HOST)
    return write("copy_", self, src)
