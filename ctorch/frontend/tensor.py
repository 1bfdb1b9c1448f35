"""The Tensor class: its state, and the ops bound as its methods."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeVar, overload

from ctorch.dispatch import Handle, Shape, dtypes
from ctorch.dispatch import device as Device
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.registry import Key
from ctorch.frontend import copying, core, dlpack, host, printing
from ctorch.frontend.autograd import differentiate, tracking
from ctorch.frontend.autograd.graph import AccumulateGrad, Node
from ctorch.frontend.autograd.history import View
from ctorch.frontend.defaults import get_default_dtype
from ctorch.frontend.mutation import in_place, view_in_place
from ctorch.frontend.operators import Operator, forward, reflected
from ctorch.frontend.ops import (
    activations,
    arithmetic,
    comparison,
    conversion,
    creation,
    declare_all,
    elementary,
    indexed,
    products,
    reductions,
    sampling,
    subscripts,
    views,
)
from ctorch.frontend.ops import softmax as softmaxes
from ctorch.frontend.size import Size, wrap_dim

Subclass = TypeVar("Subclass", bound="Tensor")


class Tensor:
    """An array of one dtype on one device, which can record its history for gradients.

    Make one with `ctorch.tensor`, `ctorch.zeros` and their kin. `Tensor(data)` and
    `Tensor(*sizes)` give the default dtype; the second leaves the values unset.
    """

    __slots__ = ("_handle", "_key", "_history", "_writes", "__dict__", "__weakref__")
    __module__ = "ctorch"

    _handle: Handle
    _key: Key
    _history: Node | View | None
    _writes: core.VersionCell
    # Few tensors ever set these, so they are class defaults rather than slots to fill.
    _grad: Tensor | None = None
    _accumulator: AccumulateGrad | None = None
    _copies_grad: ClassVar[builtins.bool] = True

    # Makes NumPy hand `scalar * tensor` to the tensor, instead of converting it.
    __array_ufunc__ = None

    def __new__(cls, *data_or_sizes: Any, device: DeviceLike | None = None) -> Self:
        return construct(get_default_dtype(), device, data_or_sizes)._as_subclass(cls)

    def _as_subclass(self, cls: type[Subclass]) -> Subclass:
        """The same memory as a leaf of class `cls`."""
        alias = object.__new__(cls)
        alias._handle, alias._key, alias._writes = self._handle, self._key, self._writes
        alias._history = None
        return alias

    # For the modules below this one, which cannot import the ops.
    _from_data = staticmethod(host.from_data)
    _full_like = creation.full_beside
    _empty_like = creation.empty_like

    @property
    def shape(self) -> Size:
        """The length of each dimension."""
        return Size(self._handle.shape)

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return len(self._handle.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._key.dtype

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return self._key.device

    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the device's type is "cpu"."""
        return self.device.type == "cpu"

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the device's type is "cuda"."""
        return self.device.type == "cuda"

    @property
    def is_meta(self) -> builtins.bool:
        """Whether the device's type is "meta"."""
        return self.device.type == "meta"

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return views.permute(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        if self.ndim < 2:
            raise RuntimeError(f"mT: needs a matrix or a batch of them, got {list(self.shape)}")
        return views.transpose(self, -2, -1)

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Size | builtins.int:
        """The shape, or the length of dimension `dim`."""
        return self.shape if dim is None else _entry("size", self._handle.shape, dim)

    @overload
    def stride(self, dim: None = None) -> Shape: ...
    @overload
    def stride(self, dim: builtins.int) -> builtins.int: ...
    def stride(self, dim: builtins.int | None = None) -> Shape | builtins.int:
        """The distance in elements between neighbours along each dimension, or along `dim`."""
        strides = self._key.backend.strides(self._handle)
        return strides if dim is None else _entry("stride", strides, dim)

    def dim(self) -> builtins.int:
        """The number of dimensions."""
        return len(self._handle.shape)

    def numel(self) -> builtins.int:
        """The number of elements."""
        return math.prod(self._handle.shape)

    nelement = numel

    def element_size(self) -> builtins.int:
        """The size of one element in bytes."""
        return self.dtype.itemsize

    def is_floating_point(self) -> builtins.bool:
        """Whether the elements are floats."""
        return self.dtype.is_floating_point

    def data_ptr(self) -> builtins.int:
        """The address of the first element, on this tensor's own device."""
        return self._key.backend.address(self._handle)

    def __len__(self) -> builtins.int:
        if not self._handle.shape:
            raise TypeError("len() of a rank-0 tensor; read it with item()")
        return self._handle.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._handle.shape:
            raise TypeError("iteration over a rank-0 tensor; read it with item()")
        return iter(views.unbind(self))

    def __contains__(self, value: Any) -> builtins.bool:
        return builtins.bool(comparison.eq(self, value).any())

    def __format__(self, spec: str) -> str:
        is_number = not self.ndim and self._key.backend.holds_values
        return format(self.item(), spec) if is_number else object.__format__(self, spec)

    __repr__ = printing.to_text
    __hash__ = object.__hash__
    __deepcopy__ = copying.deepcopy
    __reduce__ = copying.reduce

    # Autograd

    @property
    def requires_grad(self) -> builtins.bool:
        """Whether ops on this tensor are recorded for gradients."""
        return tracking.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, requires_grad: builtins.bool) -> None:
        tracking.requires_grad_(self, requires_grad)

    @property
    def grad(self) -> Tensor | None:
        """The gradient that backward passes have added up so far; None before the first."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        tracking.set_grad(self, grad)

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def data(self) -> Tensor:
        """The same memory, outside the graph. Autograd does not see writes to it."""
        return core.wrap(self._handle, self._key)

    @data.setter
    def data(self, data: Tensor) -> None:
        tracking.set_data(self, data)

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether no recorded op made this tensor."""
        return self.grad_fn is None

    @property
    def _version(self) -> builtins.int:
        return self._writes[0]

    grad_fn = property(tracking.grad_fn)
    retains_grad = property(tracking.retains_grad)

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: differentiate.Tensors | None = None,
    ) -> None:
        """Add this tensor's gradients to the `grad` of its leaves. See `autograd.backward`."""
        differentiate.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    detach = tracking.detach
    detach_ = tracking.detach_
    register_hook = tracking.register_hook
    register_post_accumulate_grad_hook = tracking.register_post_accumulate_grad_hook
    requires_grad_ = tracking.requires_grad_
    retain_grad = tracking.retain_grad

    # To the host

    item = host.item
    numpy = host.numpy
    tolist = host.tolist
    __array__ = host.to_array
    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.location_of
    __bool__ = host.truth
    __float__ = host.as_python(builtins.float)
    __index__ = host.as_index
    __int__ = host.as_python(builtins.int)

    # Creating and filling

    copy_ = conversion.copy_
    fill_ = creation.fill_
    new_empty = creation.new_empty
    new_full = creation.new_full
    new_ones = creation.new_ones
    new_tensor = host.new_tensor
    new_zeros = creation.new_zeros
    normal_ = sampling.normal_
    uniform_ = sampling.uniform_
    zero_ = creation.zero_

    # Views and indexing

    expand = views.expand
    expand_as = views.expand_as
    flatten = views.flatten
    narrow = views.narrow
    nonzero = indexed.nonzero
    permute = views.permute
    reshape = views.reshape
    select = views.select
    squeeze = views.squeeze
    t = views.t
    transpose = views.transpose
    unbind = views.unbind
    unsqueeze = views.unsqueeze
    view = views.view
    squeeze_ = view_in_place(views.squeeze)
    t_ = view_in_place(views.t)
    transpose_ = view_in_place(views.transpose)
    unsqueeze_ = view_in_place(views.unsqueeze)
    __getitem__ = subscripts.getitem
    __setitem__ = subscripts.setitem

    # Pointwise

    abs, abs_ = arithmetic.abs, in_place(arithmetic.abs, arithmetic.ABS)
    add, add_ = arithmetic.add, in_place(arithmetic.add, arithmetic.ADD)
    div, div_ = arithmetic.div, in_place(arithmetic.div, arithmetic.DIV)
    floor_divide, floor_divide_ = arithmetic.floor_divide, in_place(arithmetic.floor_divide)
    fmod, fmod_ = arithmetic.fmod, in_place(arithmetic.fmod)
    mul, mul_ = arithmetic.mul, in_place(arithmetic.mul, arithmetic.MUL)
    neg, neg_ = arithmetic.neg, in_place(arithmetic.neg, arithmetic.NEG)
    pow, pow_ = arithmetic.pow, in_place(arithmetic.pow)
    sub, sub_ = arithmetic.sub, in_place(arithmetic.sub, arithmetic.SUB)
    cos, cos_ = elementary.cos, in_place(elementary.cos, elementary.COS)
    exp, exp_ = elementary.exp, in_place(elementary.exp, elementary.EXP)
    floor, floor_ = elementary.floor, in_place(elementary.floor, elementary.FLOOR)
    log, log_ = elementary.log, in_place(elementary.log, elementary.LOG)
    log1p, log1p_ = elementary.log1p, in_place(elementary.log1p, elementary.LOG1P)
    rsqrt, rsqrt_ = elementary.rsqrt, in_place(elementary.rsqrt, elementary.RSQRT)
    sin, sin_ = elementary.sin, in_place(elementary.sin, elementary.SIN)
    sqrt, sqrt_ = elementary.sqrt, in_place(elementary.sqrt, elementary.SQRT)
    relu, relu_ = activations.relu, in_place(activations.relu, activations.RELU)
    sigmoid, sigmoid_ = activations.sigmoid, in_place(activations.sigmoid, activations.SIGMOID)
    tanh, tanh_ = activations.tanh, in_place(activations.tanh, activations.TANH)

    bitwise_and, bitwise_and_ = comparison.bitwise_and, in_place(comparison.bitwise_and)
    bitwise_not, bitwise_not_ = comparison.bitwise_not, in_place(comparison.bitwise_not)
    bitwise_or, bitwise_or_ = comparison.bitwise_or, in_place(comparison.bitwise_or)
    eq, eq_ = comparison.eq, in_place(comparison.eq)
    ge, ge_ = comparison.ge, in_place(comparison.ge)
    gt, gt_ = comparison.gt, in_place(comparison.gt)
    le, le_ = comparison.le, in_place(comparison.le)
    lt, lt_ = comparison.lt, in_place(comparison.lt)
    ne, ne_ = comparison.ne, in_place(comparison.ne)
    masked_fill, masked_fill_ = comparison.masked_fill, in_place(comparison.masked_fill)
    isnan = comparison.isnan
    maximum = comparison.maximum
    minimum = comparison.minimum

    # Reductions and products

    all = reductions.all
    amax = reductions.amax
    amin = reductions.amin
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    mean = reductions.mean
    sum = reductions.sum
    sum_to_size = reductions.sum_to_size
    log_softmax = softmaxes.log_softmax
    softmax = softmaxes.softmax
    matmul = products.matmul

    # Operators. mypy needs their types spelled out, since the ops that use them come first.

    __add__: ClassVar[Operator] = forward(add)
    __radd__: ClassVar[Operator] = reflected(add)
    __iadd__: ClassVar[Operator] = add_
    __sub__: ClassVar[Operator] = forward(sub)
    __rsub__: ClassVar[Operator] = reflected(sub)
    __isub__: ClassVar[Operator] = sub_
    __mul__: ClassVar[Operator] = forward(mul)
    __rmul__: ClassVar[Operator] = reflected(mul)
    __imul__: ClassVar[Operator] = mul_
    __truediv__: ClassVar[Operator] = forward(div)
    __rtruediv__: ClassVar[Operator] = reflected(div)
    __itruediv__: ClassVar[Operator] = div_
    __floordiv__: ClassVar[Operator] = forward(floor_divide)
    __rfloordiv__: ClassVar[Operator] = reflected(floor_divide)
    __ifloordiv__: ClassVar[Operator] = floor_divide_
    __pow__: ClassVar[Operator] = forward(pow)
    __rpow__: ClassVar[Operator] = reflected(pow)
    __ipow__: ClassVar[Operator] = pow_
    __and__: ClassVar[Operator] = forward(bitwise_and)
    __rand__: ClassVar[Operator] = reflected(bitwise_and)
    __iand__: ClassVar[Operator] = bitwise_and_
    __or__: ClassVar[Operator] = forward(bitwise_or)
    __ror__: ClassVar[Operator] = reflected(bitwise_or)
    __ior__: ClassVar[Operator] = bitwise_or_
    __matmul__: ClassVar[Operator] = forward(matmul)
    __rmatmul__: ClassVar[Operator] = reflected(matmul)
    __eq__: ClassVar[Operator] = forward(eq)  # type: ignore[assignment]
    __ne__: ClassVar[Operator] = forward(ne)  # type: ignore[assignment]
    __lt__: ClassVar[Operator] = forward(lt)
    __le__: ClassVar[Operator] = forward(le)
    __gt__: ClassVar[Operator] = forward(gt)
    __ge__: ClassVar[Operator] = forward(ge)
    __abs__: ClassVar[Callable[[Tensor], Tensor]] = abs
    __neg__: ClassVar[Callable[[Tensor], Tensor]] = neg
    __invert__: ClassVar[Callable[[Tensor], Tensor]] = bitwise_not

    def __pos__(self) -> Tensor:
        return self

    # Conversions. These come last, because their names hide the builtins.

    astype = conversion.astype
    clone = conversion.clone
    contiguous = conversion.contiguous
    cpu = conversion.cpu
    cuda = conversion.cuda
    is_contiguous = conversion.is_contiguous
    pin_memory = conversion.pin_memory
    to = conversion.to
    type_as = conversion.type_as
    bfloat16 = conversion.caster(dtypes.bfloat16)
    bool = conversion.caster(dtypes.bool_)
    byte = conversion.caster(dtypes.uint8)
    char = conversion.caster(dtypes.int8)
    double = conversion.caster(dtypes.float64)
    float = conversion.caster(dtypes.float32)
    half = conversion.caster(dtypes.float16)
    int = conversion.caster(dtypes.int32)
    long = conversion.caster(dtypes.int64)
    short = conversion.caster(dtypes.int16)


core.Tensor = Tensor  # type: ignore[misc]
declare_all()


def construct(element: DType, where: DeviceLike | None, arguments: tuple[Any, ...]) -> Tensor:
    """What `Tensor(...)` and its typed kin make: from data, or unset from sizes."""
    if len(arguments) == 1 and not isinstance(arguments[0], int | Size):
        if isinstance(arguments[0], float):
            raise TypeError("Tensor: expected sizes or a sequence; for a scalar, use tensor()")
        return host.tensor(arguments[0], dtype=element, device=where)
    return creation.empty(*(arguments or (0,)), dtype=element, device=where)


def is_tensor(obj: object, /) -> bool:
    """Whether `obj` is a ctorch tensor."""
    return isinstance(obj, Tensor)


def _entry(caller: str, values: Shape, dim: int) -> int:
    if not values:
        raise IndexError(f"{caller}: a rank-0 tensor has no dimension {dim}")
    return values[wrap_dim(caller, dim, len(values))]
