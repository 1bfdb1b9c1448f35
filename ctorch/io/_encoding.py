"""From any value to format version 1: a JSON structure and named entries. See docs/files.md."""

from __future__ import annotations

import io
import json
import math
import pickle
import warnings
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ctorch.dispatch import device, dtype
from ctorch.dispatch.spec import is_dense
from ctorch.frontend.autograd.tracking import detach
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.memory_formats import order_for, preserve_format
from ctorch.frontend.core.size import Size
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.copying import user_attributes
from ctorch.io._container import CODES, METADATA, Values
from ctorch.io._names import is_ours, public_names
from ctorch.nn.parameter import Parameter

# The tags are part of the file format, so they must never change.
MAPPINGS: dict[str, Any] = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "size": Size, "set": set, "frozenset": frozenset}
BYTES: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray}
_TAGS = {kind: tag for tag, kind in (MAPPINGS | COLLECTIONS | BYTES).items()}

REBUILD_TENSOR = "rebuild_tensor"  # the name of that function in files

_MOST_DEPTH = 64  # anything deeper is left to pickle, so that any JSON parser can read the rest


def encode(value: Any, protocol: int) -> tuple[dict[str, Values], str]:
    """The entries that hold `value`'s tensors, and the structure that puts it together again."""
    encoder = _Encoder()
    structure = {"value": encoder.node(value, "", ()), "tensors": encoder.tensors}
    if encoder.objects:
        stream = io.BytesIO()
        _Pickler(stream, protocol, encoder).dump(encoder.objects)
        structure["objects"] = encoder.store(np.frombuffer(stream.getbuffer(), np.uint8), "pickle")
    entries: dict[str, Values] = {}
    for entry in encoder.entries.values():
        name = min(entry.paths)
        while name in entries or name == METADATA:
            name += f"#{len(entries)}"
        entries[name] = entry.values
    structure["entries"] = list(entries)
    return entries, json.dumps(structure, separators=(",", ":"), allow_nan=False)


def memory_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that are the same elements of the same memory, as tied weights are."""
    if not (tensor.numel() and tensor._key.backend.holds_values):
        return id(tensor)
    place = tensor._key.backend.address(tensor._handle) or id(tensor._handle)
    return tensor._key, place, tensor.shape, tensor.stride()


def rebuild_tensor(kind: type[Tensor], values: Tensor, requires_grad: bool) -> Tensor:
    """Files call this function, so its arguments must stay as they are."""
    return Tensor._make_subclass(kind, values, requires_grad)


@dataclass
class _Entry:
    index: int
    values: Values
    paths: list[str] = field(default_factory=list)


class _Encoder:
    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}
        self.tensors: list[dict[str, Any]] = []
        self.objects: list[Any] = []
        # By id, with the tensor itself so that the id stays its own.
        self._tensor_indices: dict[int, tuple[int, Tensor]] = {}

    @cached_property
    def names(self) -> dict[int, str]:
        return public_names() | {id(rebuild_tensor): REBUILD_TENSOR}

    def node(self, value: Any, path: str, ancestors: tuple[int, ...]) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind in BYTES.values():
            return {_TAGS[kind]: self.store(np.frombuffer(value, np.uint8), path or "bytes")}
        if stored := self.stored_node(value, path):
            return stored
        if isinstance(value, tuple) and is_ours(kind) and id(kind) not in self.names:
            kind = tuple  # a result such as (values, indices), whose class has no public name
        is_container = kind is list or kind in _TAGS
        if not is_container or id(value) in ancestors or len(ancestors) > _MOST_DEPTH:
            self.objects.append(value)
            return {"object": len(self.objects) - 1}

        def child(key: Any, item: Any) -> Any:
            return self.node(item, f"{path}.{key}" if path else str(key), (*ancestors, id(value)))

        if isinstance(value, dict):
            return {_TAGS[kind]: [[child("key", key), child(key, value[key])] for key in value]}
        items = [child(index, item) for index, item in enumerate(value)]
        return items if kind is list else {_TAGS[kind]: items}

    def stored_node(self, value: Any, path: str) -> dict[str, Any] | None:
        """The node of a value that is never left to pickle, even inside an object; else None."""
        kind = type(value)
        if kind in (Tensor, Parameter) and not user_attributes(value):
            return {"tensor": self._tensor(value, path or "tensor")}
        if kind in (dtype, device):
            return {"dtype": value.name} if kind is dtype else {"device": str(value)}
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.name not in CODES or not value.dtype.isnative:
                return None
            tag = "array" if kind is np.ndarray else "scalar"
            return {tag: self.store(np.asarray(value), path or tag)}
        return None

    def store(self, values: Values, path: str) -> int:
        """The index of the entry that holds `values`."""
        identity = memory_of(values) if isinstance(values, Tensor) else id(values)
        entry = self.entries.setdefault(identity, _Entry(len(self.entries), values))
        entry.paths.append(path)
        return entry.index

    def _tensor(self, tensor: Tensor, path: str) -> int:
        if tensor._key.backend.holds_values:
            record: dict[str, Any] = {"entry": self.store(tensor.detach(), path)}
        else:
            record = {"shape": tensor.shape, "dtype": tensor.dtype.name}
        if id(tensor) not in self._tensor_indices:
            self._tensor_indices[id(tensor)] = len(self.tensors), tensor
            self.tensors.append(record | _traits(tensor))
        return self._tensor_indices[id(tensor)][0]


def _traits(tensor: Tensor) -> dict[str, Any]:
    """The ways in which `tensor` differs from a plain, contiguous host tensor."""
    order = None if tensor.is_contiguous() else order_for("save", tensor, preserve_format)
    traits = {
        "device": tensor.device is not HOST and str(tensor.device),
        "order": order and is_dense(tensor.shape, tensor.stride(), order) and order,
        "requires_grad": tensor.requires_grad,
        "parameter": type(tensor) is Parameter,
    }
    return {name: trait for name, trait in traits.items() if trait}


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, protocol: int, encoder: _Encoder) -> None:
        super().__init__(stream, protocol)
        self._encoder = encoder

    def persistent_id(self, value: Any) -> str | None:
        if is_ours(value):
            return self._name_node(value)
        # "~" sorts last, so a tensor that also has a real path is named by that.
        node = self._encoder.stored_node(value, f"~{len(self._encoder.entries)}")
        return None if node is None else json.dumps(node)

    def _name_node(self, value: Any) -> str | None:
        if name := self._encoder.names.get(id(value)):
            return json.dumps({"name": name})
        warnings.warn(
            f"save: {value.__module__}.{value.__qualname__} is internal to ctorch, so a later "
            "release may not read this file. Save a state_dict(), or use save_checkpoint",
            stacklevel=5,
        )
        return None

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return NotImplemented
        arguments = type(value), detach(value), value.requires_grad
        return rebuild_tensor, arguments, user_attributes(value) or None
