"""The Tensor class: its state, and the ops bound as its methods."""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from ctorch.dispatch import Handle, Shape, dtypes
from ctorch.dispatch import device as Device
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd import differentiate, tracking
from ctorch.frontend.autograd.graph import AccumulateGrad, Node
from ctorch.frontend.autograd.history import View
from ctorch.frontend.core import defaults, dlpack, handles, hardware
from ctorch.frontend.core.modes import call_with
from ctorch.frontend.core.size import Size, wrap_dim
from ctorch.frontend.core.wrappers import is_batched
from ctorch.frontend.ops import conversion, creation, declare_all
from ctorch.frontend.ops.random import distributions, sampling
from ctorch.frontend.ops.shape import views
from ctorch.frontend.tensor import copying, host, overriding, printing, subclasses, typed_tensors
from ctorch.frontend.tensor.exporting import showing_options
from ctorch.frontend.tensor.methods.complex_numbers import ComplexMethods
from ctorch.frontend.tensor.methods.pointwise import PointwiseMethods
from ctorch.frontend.tensor.methods.queries import QueryMethods
from ctorch.frontend.tensor.methods.reductions import ReductionMethods
from ctorch.frontend.tensor.methods.shapes import ShapeMethods
from ctorch.frontend.tensor.methods.sparse import SparseMethods

Subclass = TypeVar("Subclass", bound="Tensor")


class Tensor(
    PointwiseMethods, ComplexMethods, ShapeMethods, ReductionMethods, QueryMethods, SparseMethods
):
    """An array of one dtype on one device, which can record its history for gradients.

    Make one with `ctorch.tensor`, `ctorch.zeros` and their kin. `Tensor(data)` and
    `Tensor(*sizes)` give the default dtype; the second leaves the values unset.
    """

    __slots__ = ("_handle", "_key", "_history", "_version_counter", "__dict__", "__weakref__")
    # Only `Parameter` uses these, but `__class__` can change only between equal layouts.
    __slots__ += ("_grad_slot", "_accumulator_slot")  # type: ignore[assignment]
    __module__ = "ctorch"

    _handle: Handle
    _key: Key
    _history: Node | View | None
    _version_counter: handles.VersionCounter
    # Few tensors ever set these, so they are class defaults rather than slots to fill.
    _grad: Tensor | None = None
    _accumulator: AccumulateGrad | None = None
    _copies_grad: ClassVar[builtins.bool] = True

    # Makes NumPy hand `scalar * tensor` to the tensor, instead of converting it.
    __array_priority__ = 1000

    def __new__(cls, *data_or_sizes: Any, device: DeviceLike | None = None) -> Self:
        made = typed_tensors.construct(defaults.get_default_dtype(), device, data_or_sizes)
        return made if type(made) is cls else made.as_subclass(cls)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if overriding.overrides_functions(cls):
            subclasses.make_members_dispatch(cls)

    def _change_class(self, cls: builtins.type[Tensor]) -> None:
        """Assign `__class__`, and move what a parameter keeps in slots and others in a dict."""
        grad, accumulator = self._grad, self._accumulator
        vars(object)["__class__"].__set__(self, cls)
        vars(self).pop("_grad", None)
        vars(self).pop("_accumulator", None)
        self._grad_slot = self._accumulator_slot = None
        if grad is not None or accumulator is not None:
            self._grad, self._accumulator = grad, accumulator
        if overriding.overrides_functions(cls):
            subclasses.watch(self)
        else:
            subclasses.release(self)

    if not TYPE_CHECKING:
        __class__ = property(builtins.type, _change_class)

    __torch_function__: Any = classmethod(subclasses.default_torch_function)

    def as_subclass(self, cls: builtins.type[Subclass]) -> Subclass:
        """A view of this tensor whose class is `cls`. Gradients flow through it."""
        if not (isinstance(cls, builtins.type) and issubclass(cls, Tensor)):
            raise TypeError(f"as_subclass: expected a subclass of Tensor, got {cls!r}")
        view = call_with(None, views.permute, self, tuple(range(len(self._handle.shape))))
        alias = Tensor._make_subclass(cls, view)
        alias._history = view._history
        return alias

    @staticmethod
    def _make_subclass(
        cls: builtins.type[Subclass], data: Tensor, require_grad: builtins.bool = False
    ) -> Subclass:
        """The memory of `data` as a leaf of class `cls`."""
        leaf = object.__new__(cls)
        handles.rebind(leaf, data)
        leaf._history, leaf._version_counter = None, data._version_counter
        if cls._grad is not None:  # a parameter keeps these in slots
            leaf._grad = leaf._accumulator = None
        if require_grad is not False:
            call_with(None, tracking.requires_grad_, leaf, require_grad)
        if overriding.overrides_functions(cls):
            subclasses.watch(leaf)
        return leaf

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

    ndimension = dim
    nelement = numel

    def element_size(self) -> builtins.int:
        """The size of one element in bytes."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> builtins.int:
        """The size of all the elements in bytes."""
        return self.numel() * self.dtype.itemsize

    itemsize = property(element_size)

    def is_floating_point(self) -> builtins.bool:
        """Whether the elements are floats."""
        return self.dtype.is_floating_point

    def is_complex(self) -> builtins.bool:
        """Whether the elements are complex numbers."""
        return self.dtype.is_complex

    def __len__(self) -> builtins.int:
        if not self._handle.shape:
            raise TypeError("len() of a rank-0 tensor; read it with item()")
        return self._handle.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._handle.shape:
            raise TypeError("iteration over a rank-0 tensor; read it with item()")
        return iter(self.unbind())

    def __reversed__(self) -> Tensor:
        return self.flip(0)

    def __pos__(self) -> Tensor:
        return self

    def __contains__(self, value: Any) -> builtins.bool:
        return builtins.bool(self.eq(value).any())

    def __format__(self, spec: str) -> str:
        is_number = not self.ndim and self._key.backend.holds_values and not is_batched(self)
        return format(self.item(), spec) if is_number else object.__format__(self, spec)

    __repr__ = printing.to_text
    __hash__ = object.__hash__
    __copy__ = copying.shallow_copy
    __deepcopy__ = copying.deepcopy
    __reduce__ = copying.reduce
    __setstate__ = copying.set_user_attributes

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
        return tracking.data_of(self)

    @data.setter
    def data(self, data: Tensor) -> None:
        tracking.set_data(self, data)

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether no recorded op made this tensor."""
        return self.grad_fn is None

    @property
    def _version(self) -> builtins.int:
        return self._version_counter[0]

    grad_fn = property(tracking.grad_fn)
    retains_grad = property(tracking.retains_grad)

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: differentiate.Tensors | None = None,
    ) -> None:
        """Add this tensor's gradients to the `grad` of its leaves. See `autograd.backward`.

        Args:
            gradient: The gradient of the final result with respect to this tensor. It may be left
                out if this tensor has one element.
            retain_graph: Keeps the saved tensors, so that another pass can use the graph. The
                default is `create_graph`.
            create_graph: Records the pass itself, for higher derivatives.
            inputs: The only tensors whose `grad` is to change.
        """
        differentiate.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    detach = tracking.detach
    detach_ = tracking.detach_
    register_hook = tracking.register_hook
    register_post_accumulate_grad_hook = tracking.register_post_accumulate_grad_hook
    requires_grad_ = tracking.requires_grad_
    retain_grad = tracking.retain_grad

    # To the host

    apply_ = host.apply_
    item = host.item
    numpy = host.numpy
    tolist = host.tolist
    __array__ = host.to_array
    __array_wrap__ = host.wrap_array
    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.location_of
    __bool__ = host.truth
    __float__ = host.as_python(builtins.float)
    __index__ = host.as_index
    __int__ = host.as_python(builtins.int)

    # Creating and filling

    copy_ = conversion.copy_
    fill_ = creation.fill_
    new = typed_tensors.new
    new_empty = showing_options(creation.new_empty)
    new_empty_strided = showing_options(creation.new_empty_strided)
    new_full = showing_options(creation.new_full)
    new_ones = showing_options(creation.new_ones)
    new_tensor = showing_options(host.new_tensor)
    new_zeros = showing_options(creation.new_zeros)
    zero_ = creation.zero_

    # Random draws

    normal_ = sampling.normal_
    random_ = sampling.random_
    uniform_ = sampling.uniform_
    bernoulli = distributions.bernoulli
    bernoulli_ = distributions.bernoulli_
    cauchy_ = distributions.cauchy_
    exponential_ = distributions.exponential_
    geometric_ = distributions.geometric_
    log_normal_ = distributions.log_normal_
    multinomial = distributions.multinomial

    # Conversions. These come last, because their names hide the builtins.

    astype = conversion.astype
    clone = conversion.clone
    contiguous = conversion.contiguous
    cpu = conversion.cpu
    cuda = conversion.cuda
    is_contiguous = conversion.is_contiguous
    is_pinned = conversion.is_pinned
    pin_memory = conversion.pin_memory
    record_stream = conversion.record_stream
    to = conversion.to
    type = typed_tensors.type_method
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


handles.Tensor = Tensor  # type: ignore[misc]
Device._accelerator_type = hardware.accelerator_type
subclasses.name_methods(Tensor)
declare_all()


def is_tensor(obj: object, /) -> bool:
    """Whether `obj` is a ctorch tensor."""
    return isinstance(obj, Tensor)


def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return input.is_floating_point()


def is_complex(input: Tensor) -> bool:
    """Whether the elements are complex numbers."""
    return input.is_complex()


def set_default_tensor_type(t: type | str, /) -> None:
    """Choose the default dtype and device at once.

    `t` is a type such as `DoubleTensor`, or its name.
    """
    example = creation.empty(0, device=defaults.HOST).type(t)
    defaults.set_default_dtype(example.dtype)
    defaults.set_default_device(example.device.type)


def _entry(caller: str, values: Shape, dim: int) -> int:
    if not values:
        raise IndexError(f"{caller}: a rank-0 tensor has no dimension {dim}")
    return values[wrap_dim(caller, dim, len(values))]
