"""Pickling a value in PyTorch's words, so that its `load` rebuilds it."""

from __future__ import annotations

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ctorch.dispatch import Spec, device, dtype
from ctorch.dispatch.naming import is_standing_in
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.size import Size
from ctorch.frontend.ops.sparse.functions import constructor_arguments
from ctorch.frontend.ops.sparse.layouts import sparse_handler
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.copying import user_attributes
from ctorch.frontend.tensor.storages import UntypedStorage
from ctorch.io._dtypes import SPELLINGS
from ctorch.io._pickling.names import is_ours, public_names, warn_of_internals
from ctorch.io._pytorch.layers import counterpart
from ctorch.io._sharing import (
    Member,
    Overlap,
    check_ties,
    dense_order,
    memory_of,
    overlaps,
    plain,
    tied_mirrors,
)
from ctorch.io._streaming import size_of
from ctorch.nn.parameter import Buffer, Parameter
from ctorch.torch_version import TorchVersion


class _Global(NamedTuple):
    module: str
    name: str


class _Call(NamedTuple):
    function: Any
    arguments: Any


class _Reference(NamedTuple):
    """A persistent id."""

    pid: Any


class _Hole(NamedTuple):
    """A part of `tensor` that can be written only once all ties are known."""

    tensor: Tensor
    part: Literal["function", "arguments", "storage"]


_NO_HOOKS = _Call(OrderedDict, ())
_CLASSES = {
    id(Tensor): _Global("torch", "Tensor"),
    id(Size): _Global("torch", "Size"),
    id(device): _Global("torch", "device"),
    id(Parameter): _Global("torch.nn.parameter", "Parameter"),
}


def encode(value: Any, protocol: int) -> tuple[bytes, dict[str, Tensor]]:
    """The pickle of `value`, and by their keys the contents of the storages that it refers to."""
    if protocol in (0, 1):
        raise ValueError(f"save: PyTorch's format needs pickle_protocol 2 or more, got {protocol}")
    pickler = _Pickler(protocol)
    pickler.dump(value)
    warn_of_internals(pickler.internals)
    storages = _Storages([hole.tensor for _, hole in pickler.holes])
    outline, filled = pickler.stream.getvalue(), _Pickler(protocol)
    filled.fast = True  # it must leave the outline's memo alone
    done = 0
    for position, (tensor, part) in pickler.holes:
        filled.write(outline[done:position])
        call = storages.rebuilding(tensor)
        filled.save(call.arguments[0] if part == "storage" else getattr(call, part))
        done = position
    filled.write(outline[done:])
    return filled.stream.getvalue(), storages.contents


class _Storages:
    """Gives each of `tensors` a place in a storage, which those that overlap share."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.contents: dict[str, Tensor] = {}
        self._places: dict[Hashable, tuple[_Reference, int, Spec, bool]] = {}
        check_ties(tensors)
        self._mirrors = tied_mirrors(tensors)
        stored = [self._mirrors.get(memory_of(each), each) for each in tensors]
        distinct = {memory_of(each): each for each in stored if each._key.backend.holds_values}
        for overlap in overlaps(distinct.values()):
            self._add(overlap)
        for memory, tensor in distinct.items():
            if memory not in self._places:
                self._add(Overlap(tensor, [Member(tensor, 0)]))

    def _add(self, overlap: Overlap) -> None:
        whole, members = plain(overlap.whole), overlap.members
        key, order = str(len(self.contents)), dense_order(spec_of(whole))
        self.contents[key] = whole.permute(order) if order else whole
        name = SPELLINGS[whole.dtype.name].storage
        is_typed = name is not None and all(each.tensor.dtype is whole.dtype for each in members)
        kind = (
            _Global("torch", name or "") if is_typed else _Global("torch.storage", "UntypedStorage")
        )
        count = whole.numel() if is_typed else size_of(whole)
        storage = _Reference(("storage", kind, key, str(members[0].tensor.device), count))
        for tensor, offset in members:
            spec = spec_of(tensor) if order else Spec.dense(tensor.shape, tensor.dtype)
            self._places[memory_of(tensor)] = storage, offset // spec.dtype.itemsize, spec, is_typed

    def rebuilding(self, tensor: Tensor) -> _Call:
        """The call that gives PyTorch a plain tensor like `tensor`."""
        if not tensor._key.backend.holds_values:
            outline = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.requires_grad
            return _Call(_Global("torch._utils", "_rebuild_meta_tensor_no_storage"), outline)
        stored = self._mirrors.get(memory_of(tensor), tensor)
        flags = [] if stored is tensor else [{"conj" if tensor.is_complex() else "neg": True}]
        storage, offset, (shape, element, strides), is_typed = self._places[memory_of(stored)]
        view = storage, offset, tuple(shape), strides, tensor.requires_grad, _NO_HOOKS
        if is_typed:
            return _Call(_Global("torch._utils", "_rebuild_tensor_v2"), (*view, *flags))
        return _Call(_Global("torch._utils", "_rebuild_tensor_v3"), (*view, element, *flags))


class _Pickler(pickle._Pickler):
    """It extends the pickler written in Python, because the other imports each name it writes."""

    memo: dict[int, Any]
    write: Callable[[bytes], Any]
    memoize: Callable[[Any], None]

    def __init__(self, protocol: int) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream, protocol)
        self.write = self.stream.write  # with no frames, whose lengths filling a hole would change
        self.holes: list[tuple[int, _Hole]] = []
        self.internals: set[Any] = set()

    @cached_property
    def _names(self) -> dict[int, str]:
        return public_names()

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        spelled = value if id(value) in self.memo else self._spelling(value)
        match spelled:
            case _Global(module, name):
                self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
            case _Hole():
                self.holes.append((self.stream.tell(), spelled))
            case _Reference(pid):
                self.save(pid)
                self.write(pickle.BINPERSID)
            case _Call(function, arguments):
                self.save(function)
                self.save(arguments)
                self.write(pickle.REDUCE)
            case _:
                super().save(spelled, save_persistent_id)  # type: ignore[misc]
        if isinstance(spelled, _Call) and spelled is not value:
            self.memoize(value)

    def _spelling(self, value: Any) -> Any:
        """What to write in place of `value`, which for most is the value itself."""
        kind = type(value)
        if isinstance(value, Tensor):
            return _tensor_call(value)
        if kind is UntypedStorage and not value._bytes.is_meta:
            return _Hole(value._bytes, "storage")
        if kind is dtype:
            return _Global("torch", value.name)
        if kind is TorchVersion:
            return str(value)
        if kind is Size:
            return _Call(Size, (tuple(value),))
        # PyTorch's safe loader knows neither the class bytes nor the opcodes of protocol 3.
        if kind is bytes and not value:
            return _Call(_Global("_codecs", "encode"), ("", "latin1"))
        if kind in (_Global, _Call, _Reference, _Hole):
            return value
        if isinstance(value, tuple) and is_ours(kind) and id(kind) not in self._names:
            return tuple(value)
        if not is_ours(value):
            return value
        if id(value) in _CLASSES:
            return _CLASSES[id(value)]
        if name := self._names.get(id(value)):
            module, _, member = name.rpartition(".")
            if is_standing_in() and counterpart(module.removeprefix("c"), member):
                module = module.removeprefix("c")
            return _Global(module, member)
        self.internals.add(value)
        return value


def _tensor_call(tensor: Tensor) -> _Call:
    kind, attributes = type(tensor), user_attributes(tensor)
    values = _Call(_Hole(tensor, "function"), _Hole(tensor, "arguments"))
    if sparse_handler(tensor):
        layout = _Call(
            _Global("torch.serialization", "_get_layout"), (f"torch.{tensor.layout._name}",)
        )
        function = _Global("torch._utils", "_rebuild_sparse_tensor")
        values = _Call(function, (layout, constructor_arguments(tensor)))
    if kind is Parameter:
        arguments = values, tensor.requires_grad, _NO_HOOKS
        if not attributes:
            return _Call(_Global("torch._utils", "_rebuild_parameter"), arguments)
        function = _Global("torch._utils", "_rebuild_parameter_with_state")
        return _Call(function, (*arguments, attributes))
    if kind is Buffer:  # PyTorch marks a plain tensor
        kind, attributes = Tensor, attributes | {"_is_buffer": True}
    if kind is Tensor and not attributes:
        return values
    function = _Global("torch._tensor", "_rebuild_from_type_v2")
    return _Call(function, (values.function, kind, values.arguments, attributes))
