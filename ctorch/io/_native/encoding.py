"""From any value to a JSON structure and named entries."""

from __future__ import annotations

import io
import json
import math
import pickle
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctorch.dispatch import device, dtype
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.layouts import strided
from ctorch.frontend.core.size import Size
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.copying import rebuild_sparse_tensor, reduce, user_attributes
from ctorch.frontend.tensor.storages import UntypedStorage
from ctorch.io._dtypes import NAMES_BY_CODE
from ctorch.io._native.container import METADATA
from ctorch.io._pickling.names import is_ours, public_names, warn_of_internals
from ctorch.io._sharing import check_ties, dense_order, memory_of, overlaps, plain, tied_mirrors
from ctorch.io._streaming import Values, size_of
from ctorch.nn.parameter import Parameter
from ctorch.torch_version import TorchVersion

# The tags are part of the file format, so they must never change.
MAPPINGS: dict[str, Any] = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "size": Size, "set": set, "frozenset": frozenset}
BYTES: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray}
_TAGS = {kind: tag for tag, kind in (MAPPINGS | COLLECTIONS | BYTES).items()}

# The names of those functions in files.
REBUILD_TENSOR, REBUILD_SPARSE = "rebuild_tensor", "rebuild_sparse_tensor"

_BASE = "~base"  # the path of what only a conjugate shows
_MOST_DEPTH = 64  # anything deeper is left to pickle, so that any JSON parser can read the rest
_MOST_REPEATED = 256  # the length up to which an immutable value is simply written again
_MOST_SPARE_COPIES = 3  # how many times a block its views may take, and still have entries


class Encoded(NamedTuple):
    entries: dict[str, Values]
    structure: str
    version: int


def encode(value: Any, protocol: int) -> Encoded:
    """The entries that hold `value`'s tensors, and the structure that puts it together again."""
    pickled: set[int] = set()
    while (encoder := _Encoder(value, protocol, pickled)).repeated:
        pickled |= encoder.repeated  # pickle stores these once and keeps them one, even in a cycle
    warn_of_internals(encoder.internals)
    is_state_dict = isinstance(value, dict) and all(isinstance(v, Tensor) for v in value.values())
    structure = encoder.structure | encoder.tensor_records(keeps_keys=is_state_dict)
    entries: dict[str, Values] = {}
    for entry in encoder.entries:
        name = min(entry.paths)
        while name in entries or name == METADATA:
            name += f"#{len(entries)}"
        entries[name] = entry.values
    structure["entries"] = list(entries)
    text = json.dumps(structure, separators=(",", ":"), allow_nan=False)
    return Encoded(entries, text, version=2 if "blocks" in structure else 1)


def rebuild_tensor(kind: type[Tensor], values: Tensor, requires_grad: bool) -> Tensor:
    """Files call this function, so its arguments must stay as they are."""
    if not (issubclass(kind, Tensor) and isinstance(values, Tensor)):
        raise TypeError("a tensor needs a class of tensors, and values")
    return Tensor._make_subclass(kind, values, bool(requires_grad))


@dataclass
class _Entry:
    values: Any
    paths: list[str] = field(default_factory=list)


class _Encoder:
    """Walks `value` once, leaving to pickle the values whose ids are in `pickled`."""

    def __init__(self, value: Any, protocol: int, pickled: set[int]) -> None:
        self.entries: list[_Entry] = []
        self.inlined: set[int] = set()
        self.repeated: set[int] = set()
        self.internals: set[Any] = set()
        self._pickled = pickled
        self._objects: list[Any] = []
        # Both by id, with the value itself so that the id stays its own.
        self._arrays: dict[int, tuple[int, Any]] = {}
        self._tensors: dict[int, tuple[int, Tensor]] = {}
        self._memories: dict[Hashable, _Entry] = {}
        self._ordered_dicts = 0  # the number of such nodes that are complete
        self._metadata: dict[int, Any] = {}
        self.structure = {"value": self._node(value, "", 0)}
        if self._metadata:
            self.structure["metadata"] = self._metadata
        if self._objects:
            stream = io.BytesIO()
            _Pickler(stream, protocol, self).dump(self._objects)
            content = np.frombuffer(stream.getbuffer(), np.uint8)
            self.structure["objects"] = self._array(content, "pickle")

    @cached_property
    def names(self) -> dict[int, str]:
        return public_names() | {
            id(rebuild_tensor): REBUILD_TENSOR,
            id(rebuild_sparse_tensor): REBUILD_SPARSE,
        }

    def is_unnamed_tuple(self, value: Any) -> bool:
        """Whether `value` is a result such as (values, indices), whose class has no public name."""
        return (
            isinstance(value, tuple) and is_ours(type(value)) and id(type(value)) not in self.names
        )

    def _node(self, value: Any, path: str, depth: int) -> Any:
        if type(value) is TorchVersion:
            return str(value)
        kind: Any = tuple if self.is_unnamed_tuple(value) else type(value)
        if value is None or kind in (bool, int):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if stored := self.stored_node(value, path):
            return stored
        is_plain = kind in (list, str) or kind in _TAGS
        if not is_plain or id(value) in self._pickled or depth > _MOST_DEPTH:
            self._objects.append(value)
            return {"object": len(self._objects) - 1}
        if id(value) in self.inlined:
            self.repeated.add(id(value))
            return None  # the next walk replaces it
        if _must_stay_one(value):
            self.inlined.add(id(value))
        if kind is str:
            return value
        if kind in BYTES.values():
            return {_TAGS[kind]: self._array(np.frombuffer(value, np.uint8), path or "bytes")}

        def child(key: Any, item: Any) -> Any:
            return self._node(item, f"{path}.{key}" if path else str(key), depth + 1)

        if isinstance(value, dict):
            pairs = [[child("key", key), child(key, value[key])] for key in value]
            if kind is OrderedDict:
                self._ordered_dicts = number = self._ordered_dicts + 1
                if (metadata := getattr(value, "_metadata", None)) is not None:
                    self._metadata[number] = child("_metadata", metadata)
            return {_TAGS[kind]: pairs}
        items = [child(index, item) for index, item in enumerate(value)]
        return items if kind is list else {_TAGS[kind]: items}

    def stored_node(self, value: Any, path: str | None = None) -> dict[str, Any] | None:
        """The node of a value that is never left to pickle, even inside an object; else None."""
        kind = type(value)
        if path is None:  # "~" sorts last, so a tensor that also has a real path is named by that
            path = f"~{len(self._memories) + len(self.entries)}"
        if kind in (Tensor, Parameter) and value.layout is strided and not user_attributes(value):
            return {"tensor": self._tensor(value, path or "tensor")}
        if kind is UntypedStorage:
            return {"storage": self._tensor(value._bytes, path or "storage")}
        if kind in (dtype, device):
            return {"dtype": value.name} if kind is dtype else {"device": str(value)}
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.name not in NAMES_BY_CODE.values() or not value.dtype.isnative:
                return None
            tag = "array" if kind is np.ndarray else "scalar"
            return {tag: self._array(np.asarray(value), path or tag)}
        return None

    def _add(self, entry: _Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def _array(self, array: Any, path: str) -> int:
        if id(array) not in self._arrays:
            self._arrays[id(array)] = self._add(_Entry(array)), array
        index = self._arrays[id(array)][0]
        self.entries[index].paths.append(path)
        return index

    def _tensor(self, tensor: Tensor, path: str) -> int:
        if tensor._key.backend.holds_values:
            self._memories.setdefault(memory_of(tensor), _Entry(plain(tensor))).paths.append(path)
        return self._tensors.setdefault(id(tensor), (len(self._tensors), tensor))[0]

    def tensor_records(self, *, keeps_keys: bool) -> dict[str, Any]:
        """Add the tensors' entries, and return the members of the structure that describe them.

        With `keeps_keys`, views get spare entries, for programs that read only the container.
        """
        check_ties(tensor for _, tensor in self._tensors.values())
        mirrors = tied_mirrors(entry.values for entry in self._memories.values())
        flips = {memory: self._tensor(each, _BASE) for memory, each in mirrors.items()}
        places: dict[Hashable, dict[str, Any]] = {}
        blocks: list[dict[str, Any]] = []
        for whole, members in overlaps(entry.values for entry in self._memories.values()):
            own = [self._memories[memory_of(tensor)] for tensor, _ in members]
            home = next((each for each in own if each.values is whole), _Entry(whole, ["~block"]))
            spares = [each for each in own if each is not home and set(each.paths) != {_BASE}]
            spare_bytes = sum(size_of(each.values) for each in spares)
            if keeps_keys and spare_bytes <= _MOST_SPARE_COPIES * size_of(whole):
                self.entries += spares
            for tensor, offset in members:
                places[memory_of(tensor)] = {
                    "block": len(blocks),
                    "offset": offset // tensor.dtype.itemsize,
                    "strides": tensor.stride(),
                    **_outline(tensor),
                }
            blocks.append(self._place(home))
        for memory, entry in self._memories.items():
            if memory not in places:
                places[memory] = self._place(entry)
        for memory, index in flips.items():
            places[memory]["flips"] = index
        records = [
            (places.get(memory_of(tensor)) or _outline(tensor)) | _traits(tensor)
            for _, tensor in self._tensors.values()
        ]
        return {"tensors": records} | ({"blocks": blocks} if blocks else {})

    def _place(self, entry: _Entry) -> dict[str, Any]:
        order = not entry.values.is_contiguous() and dense_order(spec_of(entry.values))
        return {"entry": self._add(entry)} | ({"order": order} if order else {})


def _must_stay_one(value: Any) -> bool:
    """Whether a second copy of the plain `value` would behave differently, or take much room."""
    if not isinstance(value, str | bytes | tuple | frozenset) or len(value) > _MOST_REPEATED:
        return True
    is_collection = isinstance(value, tuple | frozenset)
    return is_collection and any(isinstance(each, tuple | frozenset) for each in value)


def _outline(tensor: Tensor) -> dict[str, Any]:
    return {"shape": tensor.shape, "dtype": tensor.dtype.name}


def _traits(tensor: Tensor) -> dict[str, Any]:
    """The ways in which `tensor` differs from a plain host tensor."""
    traits = {
        "device": tensor.device is not HOST and str(tensor.device),
        "requires_grad": tensor.requires_grad,
        "parameter": type(tensor) is Parameter,
    }
    return {name: trait for name, trait in traits.items() if trait}


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, protocol: int, encoder: _Encoder) -> None:
        super().__init__(stream, protocol)
        self._encoder = encoder

    def persistent_id(self, value: Any) -> str | None:
        encoder = self._encoder
        if id(value) in encoder.inlined:
            encoder.repeated.add(id(value))
        if not is_ours(value):
            node = encoder.stored_node(value)
        elif name := encoder.names.get(id(value)):
            node = {"name": name}
        else:
            node = None
            encoder.internals.add(value)
        return None if node is None else json.dumps(node)

    def reducer_override(self, value: Any) -> Any:
        if self._encoder.is_unnamed_tuple(value):
            return tuple, (list(value),)
        if type(value) is TorchVersion:
            return str, (str(value),)
        if not isinstance(value, Tensor):
            return NotImplemented
        if value.layout is not strided:
            return reduce(value)
        arguments = type(value), plain(value), value.requires_grad
        return rebuild_tensor, arguments, user_attributes(value) or None
