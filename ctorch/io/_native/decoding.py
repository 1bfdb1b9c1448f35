"""Putting a saved value together from its structure and entries."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, Spec, device
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.size import Size
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.storages import untyped_storage
from ctorch.io._dtypes import stored_dtype
from ctorch.io._limits import UnreadableError, counts, parse_json
from ctorch.io._native.container import Contents
from ctorch.io._native.encoding import (
    BYTES,
    COLLECTIONS,
    MAPPINGS,
    REBUILD_SPARSE,
    REBUILD_TENSOR,
    rebuild_tensor,
)
from ctorch.io._pickling.gate import Gate
from ctorch.io._pickling.names import resolve
from ctorch.io._pickling.unpickler import Unpickler
from ctorch.io._reading import Reading
from ctorch.io._sharing import Block
from ctorch.io._streaming import adopted
from ctorch.nn.parameter import Buffer, Parameter

# What a file may use without the caller's leave.
_KNOWN = {
    "ctorch.Size": Size,
    "ctorch.Tensor": Tensor,
    "ctorch.nn.Buffer": Buffer,
    "ctorch.nn.Parameter": Parameter,
    REBUILD_TENSOR: rebuild_tensor,
}
# Files of release 0.1 name the classes of results such as (values, indices) by their modules.
_MOVED = {
    "ctorch.frontend.ops.sorting": "ctorch.frontend.ops.reduction.sorting",
    "ctorch.frontend.ops.elimination.SignAndLogarithm": "ctorch.frontend.ops.linalg.determinants",
    "ctorch.frontend.ops.elimination.OrthogonalAndTriangular": "ctorch.frontend.ops.linalg.qr",
    "ctorch.frontend.ops.factorizations": "ctorch.frontend.ops.linalg.factorizations",
    "ctorch.frontend.ops.spectra": "ctorch.frontend.ops.linalg.spectra",
}


def decode(contents: Contents, reading: Reading) -> Any:
    """The saved value. Each array is let go as soon as it has moved to another device."""
    arrays, structure = contents
    if structure is not None:
        return _Decoder(arrays, structure, reading).value()
    return {name: reading.place(adopted(_take(arrays, name)), str(HOST)) for name in [*arrays]}


def _take(arrays: dict[str, HostArray], name: str) -> HostArray:
    stored_dtype(arrays[name].dtype.name, repr(name))
    return arrays.pop(name)


class _Decoder:
    def __init__(self, arrays: dict[str, HostArray], structure: str, reading: Reading) -> None:
        self._arrays = arrays
        self._structure = parse_json(structure.encode())
        self._reading = reading
        self._gate = Gate(_KNOWN | {REBUILD_SPARSE: reading.sparse_tensor}, reading.weights_only)
        self._placed: dict[int, Tensor] = {}
        self._blocks: dict[int, Block] = {}
        records = self._structure["tensors"]
        self._tensors = [self._tensor(record) for record in records]
        for index, record in enumerate(records):
            if "flips" in record:
                self._tensors[index] = self._flipped(self._tensors[index], records, record["flips"])
        self._objects: list[Any] = []
        self._ordered_dicts = 0  # the number of such nodes that are complete

    def value(self) -> Any:
        if "objects" in self._structure:
            content = io.BytesIO(self._array(self._structure["objects"]).tobytes())
            self._objects = _Unpickler(content, self._gate, self._reading, self._leaf).load()
            if type(self._objects) is not list:
                raise UnreadableError("is damaged: its pickle is not a list")
        return self._decode(self._structure["value"])

    def _decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in MAPPINGS:
            pairs = [(self._decode(key), self._decode(item)) for key, item in content]
            self._reading.limits.check_keys(key for key, _ in pairs)
            mapping = MAPPINGS[tag](dict(pairs))
            if tag == "ordered_dict":
                self._ordered_dicts += 1
                if metadata := self._structure.get("metadata", {}).get(str(self._ordered_dicts)):
                    mapping._metadata = self._decode(metadata)
            return mapping
        if tag in COLLECTIONS:
            items = content if tag == "size" else list(map(self._decode, content))
            self._reading.limits.check_keys(items if tag in ("set", "frozenset") else ())
            return COLLECTIONS[tag](items)
        if tag in BYTES:
            self._reading.limits.values.spend(self._array(content).nbytes)
            return BYTES[tag](self._array(content).data)
        return self._objects[content] if tag == "object" else self._leaf(node)

    def _leaf(self, node: dict[str, Any]) -> Any:
        """The value of a node that can also be a persistent id."""
        ((tag, content),) = node.items()
        match tag:
            case "tensor":
                return self._tensors[content]
            case "storage":
                return untyped_storage(self._tensors[content])
            case "float":
                return float(content)
            case "dtype":
                return stored_dtype(content, "a value")
            case "device":
                return device(content)
            case "array":
                return self._array(content)
            case "scalar":
                return self._array(content)[()]
            case "name":
                return self._gate.find(content, lambda: resolve(content))
        raise UnreadableError(f"holds a {tag!r}, which this release lacks; upgrade ctorch")

    def _array(self, entry: int) -> HostArray:
        return self._arrays[self._structure["entries"][entry]]

    def _tensor(self, record: dict[str, Any]) -> Tensor:
        where = record.get("device", str(HOST))
        if "block" in record:
            values = self._view(record, where)
        elif "entry" in record:
            values = self._whole(record, where)
        elif where == "meta":
            element = stored_dtype(record["dtype"])
            values = empty(counts(record["shape"]), dtype=element, device=where)
        else:
            raise UnreadableError(f"is damaged: it lists a tensor on {where} without its values")
        kind = Parameter if record.get("parameter") else Tensor
        return rebuild_tensor(kind, values, record.get("requires_grad", False))

    def _flipped(self, untied: Tensor, records: list[dict[str, Any]], index: int) -> Tensor:
        """A conjugate like `untied` that follows the tensor at `index`."""
        base = self._tensors[index]
        if "flips" in records[index] or (base.shape, base.dtype) != (untied.shape, untied.dtype):
            raise UnreadableError("is damaged: a conjugate does not match its base")
        return rebuild_tensor(type(untied), self._reading.flipped(base), untied.requires_grad)

    def _packed(self, record: dict[str, Any]) -> HostArray:
        """The entry of `record`, with its dimensions in the order that they had in memory."""
        array = _take(self._arrays, self._structure["entries"][record["entry"]])
        if "order" in record:
            return np.ascontiguousarray(array.transpose(counts(record["order"])))
        return array

    def _whole(self, record: dict[str, Any], where: str) -> Tensor:
        if record["entry"] not in self._placed:
            values = adopted(self._packed(record))
            if "order" in record:
                values = as_base(values.permute(inverse_permutation(counts(record["order"]))))
            self._placed[record["entry"]] = self._reading.place(values, where)
        return self._placed[record["entry"]]

    def _view(self, record: dict[str, Any], where: str) -> Tensor:
        index, offset = counts([record["block"], record["offset"]])
        if index not in self._blocks:
            content = self._packed(self._structure["blocks"][index]).reshape(-1)
            self._blocks[index] = Block(content, where, self._reading)
        element = stored_dtype(record["dtype"])
        spec = Spec(counts(record["shape"]), element, counts(record["strides"]))
        return self._blocks[index].view(spec, offset)


class _Unpickler(Unpickler):
    def __init__(
        self, file: io.BytesIO, gate: Gate, reading: Reading, decode: Callable[[Any], Any]
    ) -> None:
        super().__init__(file, gate, reading)
        self._decode = decode

    def import_class(self, module: str, name: str) -> Any:
        return super().import_class(
            _MOVED.get(f"{module}.{name}") or _MOVED.get(module, module), name
        )

    def persistent_load(self, pid: Any) -> Any:
        text = str.encode(pid)
        self.reading.limits.values.spend(16 * len(text))  # parsing is slow, and ids can repeat
        return self._decode(parse_json(text))
