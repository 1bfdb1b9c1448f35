"""Arguments and results: tensors and plain values, in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import enum
import numbers
from collections import UserDict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np

from ctorch.dispatch import device, dtype
from ctorch.frontend.core.memory_formats import memory_format
from ctorch.frontend.core.pytree import containers, is_record
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_PLAIN = (
    *(type(None), str, bytes, numbers.Number, np.generic, enum.Enum, range, PurePath, type(...)),
    *(dtype, device, memory_format),
)


def is_plain(value: object) -> bool:
    """Whether `value` cannot change, and means the same as anything of its type that equals it."""
    return issubclass(type(value), _PLAIN)


def plain_key(value: Any) -> tuple[Any, Any]:
    """Tells 1 from 1.0 and 0.0 from -0.0, and finds a NaN again."""
    return type(value), repr(value) if isinstance(value, float) else value


def _is_record(value: object) -> bool:
    """A dataclass of data. One that holds a module is a trainer or the like, with an identity."""
    fields = getattr(value, "__dict__", None) if is_record(value) else None
    return fields is not None and not any(isinstance(each, Module) for each in fields.values())


def outline(value: Any, tensors: list[Tensor], objects: list[Any]) -> Hashable:
    """A key for all of `value` but its tensors, which go to `tensors`.

    Other objects count by identity, and go to `objects`. So do classes, which may have methods.
    """
    if isinstance(value, Tensor):
        tensors.append(value)
        return Tensor
    if isinstance(value, (tuple, list)):
        if type(value) is not tuple and type(value) is not list:
            objects.append(type(value))
        return type(value), *[outline(each, tensors, objects) for each in value]
    if is_plain(value):
        return plain_key(value)
    if isinstance(value, (dict, UserDict)) or _is_record(value):
        if type(value) is not dict:
            objects.append(type(value))
        entries = value if isinstance(value, Mapping) else vars(value)
        return type(value), *[(key, outline(entries[key], tensors, objects)) for key in entries]
    if isinstance(value, slice):
        return slice, outline((value.start, value.stop, value.step), tensors, objects)
    if isinstance(value, np.ndarray):
        raise TypeError(
            "compile: a NumPy array cannot be an argument, because a plan would keep its first "
            "values; pass ctorch.from_numpy(array)"
        )
    objects.append(value)
    return id(value)


def map_leaves(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """`tree_map`, for which a dataclass that has an identity is a leaf."""
    return containers.tree_map(function, tree, is_leaf=partial(_stays_whole, is_leaf))


def leaves_of(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """`tree_leaves`, for which a dataclass that has an identity is a leaf."""
    return containers.tree_leaves(tree, partial(_stays_whole, is_leaf))


def _stays_whole(is_leaf: Callable[[Any], bool] | None, container: Any) -> bool:
    if is_leaf is not None and is_leaf(container):
        return True
    return not isinstance(container, tuple | list) and is_record(container) != _is_record(container)


def containers_in(value: Any) -> list[Any]:
    """The lists and dicts of a pytree, through which a function could change it."""
    value = vars(value) if _is_record(value) else value
    if not isinstance(value, (tuple, list, dict, UserDict)):
        return []
    items = value.values() if isinstance(value, Mapping) else value
    inner = [container for item in items for container in containers_in(item)]
    return inner if isinstance(value, tuple) else [value, *inner]
