"""New tensors of a given shape."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from ctorch.dispatch import NUMERIC_DTYPES, Shape, Spec, device, dtype, float64, int64
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import FLOATING, INTEGRAL
from ctorch.dispatch.registry import backend_for
from ctorch.dispatch.spec import inverse_permutation, span
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.limits import iinfo
from ctorch.frontend.calling.mutation import write
from ctorch.frontend.calling.promotion import (
    as_dtype,
    as_number,
    as_scalar,
    dtype_of_number,
    number_as,
)
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST, default_device, get_default_dtype
from ctorch.frontend.core.handles import Number
from ctorch.frontend.core.layouts import layout, strided
from ctorch.frontend.core.memory_formats import (
    contiguous_format,
    memory_format,
    order_for,
    preserve_format,
)
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.core.wrappers import WrapperKey, lifted, parts_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class Options(TypedDict, total=False):
    """The keywords that every function which makes a tensor takes."""

    dtype: dtype | None
    layout: layout | None
    device: DeviceLike | None
    requires_grad: bool
    pin_memory: bool


def placement(
    caller: str, options: Options, default_dtype: dtype | None = None, like: Tensor | None = None
) -> tuple[dtype, device]:
    """The dtype and device that `options` ask for; by default those of `like`, if given."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{caller}() got an unexpected keyword argument {min(unknown)!r}")
    if options.get("layout") not in (None, strided):
        raise NotImplementedError(f"{caller}: makes only strided tensors, not {options['layout']}")
    element, where = options.get("dtype"), options.get("device")
    if element is None:
        element = default_dtype or (get_default_dtype() if like is None else like.dtype)
    elif type(element) is not dtype:
        element = as_dtype(caller, element)
    if where is None and like is not None:
        return element, like.device
    named = default_device() if where is None else device(where)
    if named is HOST or named.index is not None:
        return element, named
    # A bare name stands for the current device, which may differ at the next call.
    return element, device(named.type, backend_for(named.type).current_index())


def finished(tensor: Tensor, options: Options) -> Tensor:
    """`tensor`, just made, with the remaining options applied."""
    if options.get("pin_memory"):
        tensor = tensor.pin_memory()
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


def shape_from(caller: str, sizes: tuple[SizeArgument, ...], size: SizeArgument | None) -> Shape:
    """The shape in `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if bool(sizes) == (size is not None):
        raise TypeError(f"{caller}: give the size once, as in {caller}(2, 3)")
    return as_ints(caller, sizes or (size,))


def new_spec(shape: Shape, dtype: dtype) -> Spec:
    if any(size < 0 for size in shape):
        raise RuntimeError(f"a size cannot be negative, got {list(shape)}")
    return Spec.dense(shape, dtype)


def _full_by_copying(shape: Shape, value: Number, dtype: dtype, device: device) -> Tensor:
    return call(EMPTY, shape, dtype, device).copy_(handles.Tensor._from_data(value, dtype, device))


EMPTY = Operation(
    "empty(; shape, dtype, device)", lambda shape, dtype, _: new_spec(shape, dtype), gradient=()
)
FULL = Operation(
    "full(; shape, value, dtype, device)",
    lambda shape, value, dtype, _: new_spec(shape, dtype),
    gradient=(),
    decomposition=_full_by_copying,
)


def fill_value(caller: str, value: Any, element: dtype) -> Any:
    """`value` as a number of `element`'s kind, if it is within that dtype's range."""
    number = as_scalar(caller, value)
    if type(number) is complex and number.imag and element.kind in (INTEGRAL, FLOATING):
        raise RuntimeError(f"{caller}: {number} cannot be {element.name}; use a complex dtype")
    if element.kind == INTEGRAL:
        limits = iinfo(element)
        lowest = limits.min if element.is_signed else -limits.max  # as in PyTorch, -1 is 255
        if not lowest <= number.real <= limits.max:
            raise RuntimeError(f"{caller}: {number} cannot be {element.name} without overflow")
    return number_as(element, number)


def _filled(
    caller: str, shape: Shape, value: Any, options: Options, like: Tensor | None = None
) -> Tensor:
    element, where = placement(caller, options, like=like)
    fresh = call(FULL, shape, fill_value(caller, value, element), element, where)
    return finished(lifted(like, fresh), options)


def empty(
    *sizes: SizeArgument,
    size: SizeArgument | None = None,
    memory_format: memory_format = contiguous_format,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor whose values are whatever its memory held.

    The arguments are those of `zeros`. `memory_format` chooses the order of the dimensions in
    memory.
    """
    shape = shape_from("empty", sizes, size)
    unset = call(EMPTY, shape, *placement("empty", options))
    if memory_format is not contiguous_format:
        unset = empty_like(unset, memory_format=memory_format)
    return finished(unset, options)


def zeros(
    *sizes: SizeArgument, size: SizeArgument | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor of zeros.

    The other functions that make tensors take the same keywords.

    Args:
        *sizes: The shape, as in `zeros(2, 3)` or `zeros((2, 3))`.
        size: The shape, if it is passed by name.
        dtype: The type of the elements; by default `get_default_dtype()`.
        layout: Must be `strided`.
        device: Where the elements live; by default `get_default_device()`.
        requires_grad: Records the ops on the result, for a backward pass.
        pin_memory: Asks for host memory that a GPU can read directly.
    """
    return _filled("zeros", shape_from("zeros", sizes, size), 0, options)


def ones(
    *sizes: SizeArgument, size: SizeArgument | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor of ones.

    The shape is given as in `ones(2, 3)` or `ones((2, 3))`, and the keywords are those of `zeros`.
    """
    return _filled("ones", shape_from("ones", sizes, size), 1, options)


def full(size: SizeArgument, fill_value: complex, **options: Unpack[Options]) -> Tensor:
    """A tensor of one value, which also decides the default dtype.

    `size` is the shape, and `fill_value` the number in every element. The keywords are those of
    `zeros`.
    """
    options["dtype"] = options.get("dtype") or dtype_of_number(as_scalar("full", fill_value))
    return _filled("full", as_ints("full", (size,)), fill_value, options)


def scalar_tensor(s: complex, **options: Unpack[Options]) -> Tensor:
    """A rank-0 tensor of the number `s`, in the default dtype unless that is complex.

    The keywords are those of `zeros`.
    """
    if isinstance(s, complex):
        return full((), s, **options)
    return _filled("scalar_tensor", (), s, options)


def full_beside(input: Tensor, shape: Shape, value: Number) -> Tensor:
    """`new_full` for arguments that need no checking."""
    return lifted(input, call(FULL, shape, value, input._key.dtype, input._key.device))


def empty_in_order(shape: Shape, order: Shape, dtype: dtype, device: device) -> Tensor:
    """Dense memory whose dimensions lie in `order`, from the outermost."""
    block = call(EMPTY, tuple([shape[dim] for dim in order]), dtype, device)
    if order == tuple(range(len(order))):
        return block
    return as_base(block.permute(inverse_permutation(order)))


def empty_permuted(
    size: SizeArgument, physical_layout: SizeArgument, **options: Unpack[Options]
) -> Tensor:
    """`empty`, whose dimensions lie in memory in the order `physical_layout`, outermost first.

    `physical_layout` lists each dimension of the shape `size` once.
    """
    shape, order = (as_ints("empty_permuted", (each,)) for each in (size, physical_layout))
    if sorted(order) != list(range(len(shape))):
        raise RuntimeError(
            f"empty_permuted: {list(order)} must list each of {len(shape)} dims once"
        )
    return finished(empty_in_order(shape, order, *placement("empty_permuted", options)), options)


def empty_strided(size: SizeArgument, stride: SizeArgument, **options: Unpack[Options]) -> Tensor:
    """`empty` of the shape `size`, with the strides `stride`, which count in elements."""
    shape, strides = (as_ints("empty_strided", (each,)) for each in (size, stride))
    if len(shape) != len(strides) or min((0, *shape, *strides)) < 0:
        raise RuntimeError(
            f"empty_strided: needs a stride for each size, and nothing negative; got "
            f"{list(shape)} and {list(strides)}"
        )
    block = call(EMPTY, (span(shape, strides),), *placement("empty_strided", options))
    return finished(block.as_strided(shape, strides).detach(), options)


def _like(
    caller: str, input: Tensor, value: Any, format: memory_format, options: Options
) -> Tensor:
    if _stays_sparse(input, options):
        return finished(_sparse_like(caller, input, value, options), options)
    order = order_for(caller, input, format)
    result = empty_in_order(input.shape, order, *placement(caller, options, like=input))
    return finished(lifted(input, result if value is None else fill_(result, value)), options)


def _stays_sparse(input: Tensor, options: Options) -> bool:
    is_sparse = type(input._key) is WrapperKey and input.layout is not strided
    return is_sparse and options.get("layout") in (None, input.layout)


def _sparse_like(caller: str, input: Tensor, value: Any, options: Options) -> Tensor:
    """A tensor with `value` at the places that `input` stores. It stores none if that is zero."""
    value = 0 if value is None and input.is_sparse else value  # only CSR and CSC keep their places
    element, where = placement(caller, {**options, "layout": None}, like=input)
    result = (input.coalesce() if input.is_sparse else input).detach().to(where, element, copy=True)
    if value:
        fill_(parts_of(result)[0], value)
    return zero_(result) if value == 0 else result


def empty_like(
    input: Tensor, *, memory_format: memory_format = preserve_format, **options: Unpack[Options]
) -> Tensor:
    """`empty`, with the shape, layout, dtype and device of `input`.

    The keywords of `zeros` override the dtype and the device, and `memory_format` the order of the
    dimensions in memory. No history comes from `input`.
    """
    return _like("empty_like", input, None, memory_format, options)


def zeros_like(
    input: Tensor, *, memory_format: memory_format = preserve_format, **options: Unpack[Options]
) -> Tensor:
    """`zeros`, with the shape, layout, dtype and device of `input`.

    The keywords are those of `empty_like`.
    """
    return _like("zeros_like", input, 0, memory_format, options)


def ones_like(
    input: Tensor, *, memory_format: memory_format = preserve_format, **options: Unpack[Options]
) -> Tensor:
    """`ones`, with the shape, layout, dtype and device of `input`.

    The keywords are those of `empty_like`.
    """
    return _like("ones_like", input, 1, memory_format, options)


def full_like(
    input: Tensor,
    fill_value: complex,
    *,
    memory_format: memory_format = preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """`full`, with the shape, layout, dtype and device of `input`.

    `fill_value` is converted to that dtype. The keywords are those of `empty_like`.
    """
    return _like("full_like", input, as_scalar("full_like", fill_value), memory_format, options)


def new_empty(
    self: Tensor, *sizes: SizeArgument, size: SizeArgument | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor of unset values, by default with this tensor's dtype and device.

    The arguments are those of `zeros`.
    """
    shape = shape_from("new_empty", sizes, size)
    fresh = call(EMPTY, shape, *placement("new_empty", options, like=self))
    return finished(lifted(self, fresh), options)


def new_empty_strided(
    self: Tensor, size: SizeArgument, stride: SizeArgument, **options: Unpack[Options]
) -> Tensor:
    """`empty_strided` with the same arguments, by default with this tensor's dtype and device."""
    options["dtype"], options["device"] = placement("new_empty_strided", options, like=self)
    return empty_strided(size, stride, **options)


def new_zeros(
    self: Tensor, *sizes: SizeArgument, size: SizeArgument | None = None, **options: Unpack[Options]
) -> Tensor:
    """`zeros` with the same arguments, by default with this tensor's dtype and device."""
    shape = shape_from("new_zeros", sizes, size)
    if _stays_sparse(self, options):
        zero = call(FULL, (), 0, *placement("new_zeros", {**options, "layout": None}, like=self))
        return finished(zero.expand(shape).to_sparse(layout=self.layout), options)
    return _filled("new_zeros", shape, 0, options, self)


def new_ones(
    self: Tensor, *sizes: SizeArgument, size: SizeArgument | None = None, **options: Unpack[Options]
) -> Tensor:
    """`ones` with the same arguments, by default with this tensor's dtype and device."""
    return _filled("new_ones", shape_from("new_ones", sizes, size), 1, options, self)


def new_full(
    self: Tensor, size: SizeArgument, fill_value: complex, **options: Unpack[Options]
) -> Tensor:
    """`full` with the same arguments, by default with this tensor's dtype and device."""
    return _filled("new_full", as_ints("new_full", (size,)), fill_value, options, self)


def fill_(self: Tensor, value: Tensor | complex) -> Tensor:
    """Set every element to `value`, a number or a rank-0 tensor."""
    if not isinstance(value, handles.Tensor):
        return write("fill_", self, full_beside(self, (), fill_value("fill_", value, self.dtype)))
    if value.ndim:
        raise RuntimeError(f"fill_: the value must be rank 0, got {list(value.shape)}; use copy_()")
    return write("fill_", self, value.to(self))


def fill(input: Tensor, value: Tensor | complex) -> Tensor:
    """A tensor like `input` with `value`, a number or a rank-0 tensor, in every element."""
    return fill_(input.clone(), value)


def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return write("zero_", self, full_beside(self, (), number_as(self.dtype, 0)))


ARANGE = Operation(
    "arange(; count, dtype, device)",
    lambda count, dtype, _: new_spec((count,), dtype),
    dtypes=NUMERIC_DTYPES,
    gradient=(),
    decomposition=lambda count, *placement: handles.Tensor._from_data(range(count), *placement),
)


def _counts(count: int, where: device) -> Tensor:
    """0 to `count` - 1 in float64. The host stands in for a device without it, to be as exact."""
    return call(
        ARANGE, count, float64, where if float64 in backend_for(where.type).dtypes else HOST
    )


def arange(
    start: Number = 0, end: Number | None = None, step: Number = 1, **options: Unpack[Options]
) -> Tensor:
    """The numbers from `start` up to but not including `end`. `arange(n)` counts from 0 to n.

    Neighbours differ by `step`, which may be negative. The default dtype is int64 if all three are
    integers. The keywords are those of `zeros`.
    """
    given = (0, start, step) if end is None else (start, end, step)
    first, stop, step = bounds = [as_number("arange", each) for each in given]
    is_integral = float not in map(type, bounds)
    element, where = placement("arange", options, int64 if is_integral else None)
    if not all(map(math.isfinite, bounds)) or step == 0 or (stop - first) * step < 0:
        raise RuntimeError(f"arange: a step of {step} does not lead from {first} to {stop}")
    count = -int((first - stop) // step) if is_integral else math.ceil((stop - first) / step)
    if not (is_integral or element.is_floating_point):  # as in PyTorch, only int64 is counted anew
        if element is int64:
            return arange(int(first), int(stop), int(step), **options)
        first, step, is_integral = int(first), int(step), True
    values = call(ARANGE, count, int64, where) if is_integral else _counts(count, where)
    if step != 1:
        values = values * step
    if first != 0:
        values = values + first
    return finished(values.to(where, element), options)


def inclusive_range(
    start: Number, end: Number, step: Number = 1, **options: Unpack[Options]
) -> Tensor:
    """The numbers from `start` to `end` inclusive, `step` apart, in the default dtype.

    The keywords are those of `zeros`.
    """
    first, last, step = (as_number("range", each) for each in (start, end, step))
    if not math.isfinite(last - first) or step == 0 or (last - first) * step < 0:
        raise RuntimeError(f"range: a step of {step} does not lead from {first} to {last}")
    element, where = placement("range", options)
    counts = _counts(int((last - first) / step + 1), where)
    return finished((counts * step + first).to(where, element), options)


def _evenly_spaced(
    caller: str, start: Any, end: Any, steps: int, options: Options
) -> tuple[Tensor, dtype, device]:
    """The numbers in double precision, then the dtype and the device that they are wanted in."""
    first, last = (as_scalar(caller, each) * 1.0 for each in (start, end))
    natural = dtype_of_number(first + last)
    element, where = placement(caller, options, natural)
    if natural.is_complex and not element.is_complex:
        raise RuntimeError(f"{caller}: complex ends need a complex dtype, got {element.name}")
    if element.kind == INTEGRAL:  # as in PyTorch, the ends are converted first
        first, last = float(int(first)), float(int(last))
    (count,) = as_ints(caller, [[steps]])
    if count < 0:
        raise RuntimeError(f"{caller}: the number of steps cannot be negative, got {count}")
    counts, step = _counts(count, where), (last - first) / max(count - 1, 1)
    # Each half is measured from its own end, so that both ends are exact.
    values = (first + counts * step).where(
        counts < max(count // 2, 1), last - (count - 1 - counts) * step
    )
    return values, element, where


def linspace(
    start: complex | Tensor, end: complex | Tensor, steps: int, **options: Unpack[Options]
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included.

    The keywords are those of `zeros`.
    """
    values, element, where = _evenly_spaced("linspace", start, end, steps, options)
    return finished(values.to(where, element), options)


def logspace(
    start: complex | Tensor,
    end: complex | Tensor,
    steps: int,
    base: float = 10.0,
    **options: Unpack[Options],
) -> Tensor:
    """`base` to the power of `linspace(start, end, steps)`.

    The keywords are those of `zeros`.
    """
    exponents, element, where = _evenly_spaced("logspace", start, end, steps, options)
    return finished((base**exponents).to(where, element), options)
