"""Arguments and results: tensors and plain values, in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
import enum
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from ctorch.dispatch import device, dtype
from ctorch.frontend.tensor import Tensor
from ctorch.utils._nested import map_leaves

_PLAIN = (type(None), str, bytes, numbers.Number, np.generic, enum.Enum, dtype, device, range)


def is_plain(value: object) -> bool:
    """Whether `value` cannot change, and means the same as anything of its type that equals it."""
    return isinstance(value, _PLAIN)


def plain_key(value: Any) -> tuple[Any, Any]:
    """Tells 1 from 1.0 and 0.0 from -0.0, and finds a NaN again."""
    return type(value), repr(value) if isinstance(value, float) else value


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and hasattr(value, "__dict__") and not callable(value)


def outline(value: Any, tensors: list[Tensor], objects: list[Any]) -> Hashable:
    """A key for all of `value` but its tensors, which go to `tensors`.

    Other objects count by identity, and go to `objects`.
    """
    if isinstance(value, Tensor):
        tensors.append(value)
        return Tensor
    if isinstance(value, tuple | list):
        return type(value), *[outline(each, tensors, objects) for each in value]
    if is_plain(value):
        return plain_key(value)
    if isinstance(value, dict) or _is_record(value):
        entries = value if isinstance(value, dict) else vars(value)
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


def map_nest(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the nest, with `function` applied to all in it that is not a container."""

    def leaf(item: Any) -> Any:
        if not _is_record(item):
            return function(item)
        record = copy.copy(item)
        vars(record).update(map_nest(function, vars(item)))
        return record

    return map_leaves(leaf, value)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_nest(leaves.append, value)
    return leaves


def containers_in(value: Any) -> list[Any]:
    """The lists and dicts of a nest, through which a function could change it."""
    value = vars(value) if _is_record(value) else value
    if not isinstance(value, tuple | list | dict):
        return []
    items = value.values() if isinstance(value, Mapping) else value
    inner = [container for item in items for container in containers_in(item)]
    return inner if isinstance(value, tuple) else [value, *inner]
