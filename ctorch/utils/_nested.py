"""Values nested in dicts, lists and tuples."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any


def sequence_like(original: Any, items: Iterable[Any]) -> Any:
    """`items` in a list or tuple of the class of `original`, which may be a named tuple."""
    kind = type(original)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def mapping_like(original: Mapping[Any, Any], entries: dict[Any, Any]) -> Mapping[Any, Any]:
    """`original` with new values. A class that cannot be changed gives way to a dict."""
    if not isinstance(original, MutableMapping):
        return entries
    result = copy.copy(original)
    for key, value in entries.items():  # not `update`, with which a Counter would add
        result[key] = value
    return result


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same nest, with `function` applied to everything in it that is not a container."""
    if isinstance(value, Mapping):
        return mapping_like(value, {key: map_leaves(function, each) for key, each in value.items()})
    if isinstance(value, list | tuple):
        return sequence_like(value, [map_leaves(function, each) for each in value])
    return function(value)
