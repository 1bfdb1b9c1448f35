"""The kinds of container in a pytree, and how each is taken apart and put together."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

from ctorch.frontend.core.size import Size


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A step of a path: the item at position `idx`."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Sequence[Any]) -> Any:
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    """A step of a path: the entry under `key`."""

    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Mapping[Any, Any]) -> Any:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """A step of a path: the attribute called `name`."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


KeyEntry: TypeAlias = SequenceKey | MappingKey | GetAttrKey
KeyPath: TypeAlias = tuple[KeyEntry, ...]
Flatten: TypeAlias = Callable[[Any], tuple[Any, Any]]
Unflatten: TypeAlias = Callable[[Any, Any], Any]


class NodeType(NamedTuple):
    """One kind of container. Its context is all that it holds besides its children."""

    flatten_fn: Flatten  # gives the children and the context
    unflatten_fn: Unflatten  # takes them, with the children in a list
    keys: Callable[[Any], Iterable[KeyEntry]]  # gives the step that leads to each child


def sequence_like(kind: Any, items: Iterable[Any]) -> Any:
    """`items` in a list or tuple of class `kind`, which may be a named tuple."""
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def mapping_like(original: Mapping[Any, Any], entries: dict[Any, Any]) -> Mapping[Any, Any]:
    """A copy of `original` with new values. A mapping that cannot be changed becomes a dict."""
    if not isinstance(original, MutableMapping):
        return entries
    result = copy.copy(original)
    if not isinstance(original, dict):
        # Its entries are in some attribute, which a shallow copy shares with the original.
        for name, value in _attributes(result).items():
            if isinstance(value, dict | list):
                object.__setattr__(result, name, copy.copy(value))
    for key, value in entries.items():  # not `update`, with which a Counter would add
        result[key] = value
    return result


@dataclasses.dataclass
class Template:
    """The context of a mapping whose constructor is unknown: an instance to copy."""

    keys: list[Any]
    instance: Mapping[Any, Any] = dataclasses.field(compare=False, repr=False)

    def filled(self, values: Iterable[Any]) -> Mapping[Any, Any]:
        return mapping_like(self.instance, dict(zip(self.keys, values, strict=True)))

    def emptied(self) -> Template:
        """An equal template that does not keep the values alive."""
        return Template(self.keys, self.filled([None] * len(self.keys)))


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if type(state) is tuple else dict(state or {})


def _flatten_record(record: Any) -> tuple[Any, Any]:
    attributes = _attributes(record)
    return attributes.values(), list(attributes)


def _unflatten_record(kind: type, values: list[Any], names: list[str]) -> Any:
    record: Any = object.__new__(kind)  # `__init__` may check or convert what it is given
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, value)
    return record


def _flatten_dict(mapping: Any) -> tuple[Any, Any]:
    return mapping.values(), list(mapping)


def _positions(sequence: Any) -> Iterable[KeyEntry]:
    return map(SequenceKey, range(len(sequence)))


def _mapping_keys(mapping: Any) -> Iterable[KeyEntry]:
    return map(MappingKey, mapping)


def _sequence_type(kind: type) -> NodeType:
    return NodeType(lambda items: (items, None), lambda items, _: kind(items), _positions)


def _dict_type(kind: type) -> NodeType:
    return NodeType(
        _flatten_dict, lambda values, keys: kind(zip(keys, values, strict=True)), _mapping_keys
    )


_NAMED_TUPLE = NodeType(
    lambda items: (items, type(items)),
    lambda items, kind: kind(*items),
    lambda items: map(GetAttrKey, items._fields),
)
_ANY_MAPPING = NodeType(
    lambda mapping: (mapping.values(), Template(list(mapping), mapping)),
    lambda values, template: template.filled(values),
    _mapping_keys,
)
SUPPORTED_NODES: dict[Any, NodeType] = {
    namedtuple: _NAMED_TUPLE,  # PyTorch's key for all their classes
    tuple: _sequence_type(tuple),
    list: _sequence_type(list),
    Size: _sequence_type(tuple),  # as in PyTorch, since the new leaves need not be integers
    dict: _dict_type(dict),
    OrderedDict: _dict_type(OrderedDict),
    defaultdict: NodeType(
        lambda mapping: (mapping.values(), [mapping.default_factory, list(mapping)]),
        lambda values, context: defaultdict(context[0], zip(context[1], values, strict=True)),
        _mapping_keys,
    ),
    deque: NodeType(lambda items: (items, items.maxlen), deque, _positions),
}


@lru_cache(maxsize=256)
def registered_node_type(kind: type) -> NodeType | None:
    """How to open a registered class or a named tuple; None for any other class."""
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return SUPPORTED_NODES.get(kind, _NAMED_TUPLE if is_named_tuple else None)


@lru_cache(maxsize=256)
def any_node_type(kind: type) -> NodeType | None:
    """How to open any container, registered or not; None for a class that is no container."""
    # A state dict keeps the attributes that it has besides its entries, and a Size its class.
    if kind not in (OrderedDict, Size) and (node := registered_node_type(kind)):
        return node
    if issubclass(kind, Mapping):
        return _ANY_MAPPING
    if issubclass(kind, list | tuple):
        return _sequence_type(kind)
    if not dataclasses.is_dataclass(kind) or issubclass(kind, Callable):  # type: ignore[arg-type]
        return None
    return NodeType(
        _flatten_record,
        partial(_unflatten_record, kind),
        lambda record: map(GetAttrKey, _attributes(record)),
    )


def is_record(value: object) -> bool:
    """Whether `value` is a dataclass that is neither callable, as a module is, nor a mapping."""
    kind = type(value)
    return dataclasses.is_dataclass(kind) and not (callable(value) or isinstance(value, Mapping))


def register_pytree_node(
    cls: type,
    flatten_fn: Flatten,
    unflatten_fn: Unflatten,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Any], Any] | None = None,
    from_dumpable_context: Callable[[Any], Any] | None = None,
    flatten_with_keys_fn: Flatten | None = None,
) -> None:
    """Make instances of exactly `cls` containers of a pytree.

    `flatten_fn(instance)` returns its children and a context, and `unflatten_fn(children,
    context)` makes an instance from them. `flatten_with_keys_fn` gives each child as a pair of a
    key and the child; without it, paths number the children. The other arguments say how to save
    a `TreeSpec` as text, which ctorch never does.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_pytree_node: expected a class, got {cls!r}")
    if cls in SUPPORTED_NODES:
        raise ValueError(f"register_pytree_node: {cls} is already registered as pytree node")

    def flatten(instance: Any) -> tuple[Any, Any]:
        children, context = flatten_fn(instance)
        return list(children), context

    def keys(instance: Any) -> Iterable[KeyEntry]:
        if flatten_with_keys_fn is None:
            return _positions(flatten(instance)[0])
        return [key for key, _ in flatten_with_keys_fn(instance)[0]]

    SUPPORTED_NODES[cls] = NodeType(flatten, unflatten_fn, keys)
    registered_node_type.cache_clear()
    any_node_type.cache_clear()
