"""Decoding a saved value from format version 1."""

from __future__ import annotations

import json
import pickle
import pkgutil
from functools import cached_property
from typing import Any

from ctorch.dispatch import HostArray, device
from ctorch.dispatch.dtypes import dtype_named
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.size import Size
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_numpy
from ctorch.io._container import UnreadableError
from ctorch.io._encoding import BYTES, COLLECTIONS, MAPPINGS, REBUILD_TENSOR, rebuild_tensor
from ctorch.io._placement import MapLocation, place
from ctorch.io._unpickling import Gate, Unpickler
from ctorch.nn.parameter import Buffer, Parameter

# What a file may use without the caller's leave.
_KNOWN = {
    "ctorch.Size": Size,
    "ctorch.Tensor": Tensor,
    "ctorch.nn.Buffer": Buffer,
    "ctorch.nn.Parameter": Parameter,
    REBUILD_TENSOR: rebuild_tensor,
}


class Decoder:
    """Takes the arrays over, and lets go of each as soon as it has moved to another device."""

    def __init__(
        self,
        arrays: dict[str, HostArray],
        structure: str,
        map_location: MapLocation,
        weights_only: bool,
    ) -> None:
        self._arrays = arrays
        self._structure = json.loads(structure)
        self._map_location = map_location
        self._gate = Gate(_KNOWN, weights_only)
        self._placed: dict[int, Tensor] = {}
        self._tensors = [self._tensor(record) for record in self._structure["tensors"]]

    def value(self) -> Any:
        return self._decode(self._structure["value"])

    def _decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in MAPPINGS:
            return MAPPINGS[tag](dict(self._decode(content)))
        if tag in COLLECTIONS:
            return COLLECTIONS[tag](self._decode(content))
        if tag in BYTES:
            return BYTES[tag](self._array(content).data)
        readers: dict[str, Any] = {
            "tensor": self._tensors.__getitem__,
            "float": float,
            "dtype": dtype_named,
            "device": device,
            "array": self._array,
            "scalar": lambda entry: self._array(entry)[()],
            "name": lambda name: self._gate.find(name, lambda: _imported(name)),
            "object": lambda index: self._objects[index],
        }
        if tag not in readers:
            raise UnreadableError(f"holds a {tag!r}, which this release lacks; upgrade ctorch")
        return readers[tag](content)

    def _array(self, entry: int) -> HostArray:
        return self._arrays[self._structure["entries"][entry]]

    @cached_property
    def _objects(self) -> list[Any]:
        content = self._array(self._structure["objects"]).tobytes()
        return Unpickler(content, self._gate, lambda node: self._decode(json.loads(node))).load()

    def _tensor(self, record: dict[str, Any]) -> Tensor:
        where, entry = record.get("device", str(HOST)), record.get("entry")
        if entry is None:
            values = empty(record["shape"], dtype=dtype_named(record["dtype"]), device=where)
        elif entry in self._placed:
            values = self._placed[entry]
        else:
            values = from_numpy(self._arrays.pop(self._structure["entries"][entry]))
            if order := record.get("order"):
                packed = values.permute(order).contiguous()
                values = as_base(packed.permute(inverse_permutation(order)))
            values = self._placed[entry] = place(values, where, self._map_location)
        kind = Parameter if record.get("parameter") else Tensor
        return rebuild_tensor(kind, values, record.get("requires_grad", False))


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise pickle.UnpicklingError(
            f"load: the file needs {name}, which this release lacks; upgrade ctorch"
        ) from error
