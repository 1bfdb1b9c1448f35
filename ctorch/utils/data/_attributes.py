"""The counters and shuffled sequences that samplers and streams keep from one pass to the next."""

from __future__ import annotations

import copy
import operator
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ctorch.frontend.tensor import Tensor

_LONGEST_ORDER = 1 << 21  # a longer sequence is taken for data, such as tokens, and not copied
_MOST_BUCKETS = _ELEMENTS_DIGESTED = 256


class Attributes:
    """Those of the iterables among `objects`. They are state where they differ from `initial`.

    So settings such as a rank are never copied. A list is saved as a permutation of its first
    items, which may be anything.
    """

    def __init__(self, objects: Mapping[str, Any], initial: Mapping[str, Any] | None) -> None:
        self._owners = {path: each for path, each in objects.items() if _is_iterable(each)}
        self.initial: Mapping[str, Any] = initial or {}
        if initial is None:
            self.initial = {path: _copy(value) for path, value, _ in self._found()}

    def changed(self) -> dict[str, Any]:
        """Copies of the values that have changed, by path."""
        found = [
            (path, value, id(owner))
            for path, value, owner in self._found()
            if path in self.initial and _has_changed(self.initial[path], value)
        ]
        # Labels that were shuffled along with samples must not be restored without them.
        unsaved = {(owner, each.length) for _, each, owner in found if type(each) is _Samples}
        return {
            path: _saved(self.initial[path], value)
            for path, value, owner in found
            if type(value) is int
            or (type(value) is not _Samples and (owner, len(value)) not in unsaved)
        }

    def restore(self, changed: Mapping[str, Any]) -> None:
        """Go back to the values at which `changed()` gave this."""
        present = self.changed()
        for path, value, owner in list(self._found()):
            if path in self.initial and (path in changed or path in present):
                wanted = changed.get(path, self.initial[path])
                if isinstance(wanted, dict):
                    wanted = [self.initial[path][index] for index in wanted["permutation"]]
                if isinstance(value, int | Tensor):
                    vars(owner)[path.rpartition(".")[2]] = _copy(wanted)
                elif type(value) is type(wanted) and len(value) == len(wanted):
                    value[:] = wanted

    def _found(self) -> Iterator[tuple[str, Any, Any]]:
        """Each value with its path and owner. Those of the class count too."""
        for owner_path, owner in self._owners.items():
            for name, value in {**vars(type(owner)), **vars(owner)}.items():
                path = f"{owner_path}.{name}"
                if (type(value) is int and not name.startswith("__")) or _is_order(value):
                    yield path, value, owner
                elif isinstance(value, np.ndarray | Tensor) and value.ndim:
                    yield path, _Samples.of(value), owner
                # Buckets are known by their first places, since they may be shuffled themselves.
                buckets = self.initial.get(path, value) if type(value) is list else value
                if type(buckets) in (list, dict) and len(buckets) <= _MOST_BUCKETS:
                    items = buckets.items() if type(buckets) is dict else enumerate(buckets)
                    for key, bucket in list(items):
                        if type(key) in (int, str) and type(bucket) is list and _is_order(bucket):
                            yield f"{path}[{key}]", bucket, owner


class _Samples(NamedTuple):
    """What tells whether an array that is not saved has changed."""

    length: int
    identity: int
    digest: int

    @classmethod
    def of(cls, value: np.ndarray | Tensor) -> _Samples:
        """Those of `value`, of which a few elements are read if it is on the host."""
        array = value._handle if isinstance(value, Tensor) else value
        is_readable = isinstance(array, np.ndarray) and not array.dtype.hasobject
        some = array.flat[:: 1 + array.size // _ELEMENTS_DIGESTED] if is_readable else np.empty(0)
        return cls(len(value), id(value), zlib.crc32(some.tobytes()))


def _is_iterable(value: Any) -> bool:
    return hasattr(type(value), "__iter__") and hasattr(value, "__dict__")


def _is_order(value: Any) -> bool:
    """Whether `value` is a list, or a vector of integers that is no view of the data."""
    if type(value) is list:
        return 0 < len(value) <= _LONGEST_ORDER
    array = value._handle if type(value) is Tensor else value
    is_integer = type(array) is np.ndarray and array.dtype.kind == "i" and array.flags.owndata
    return is_integer and array.ndim == 1 and len(array) <= _LONGEST_ORDER


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else copy.copy(value)


def _is_plain(items: list[Any]) -> bool:
    return type(items[0]) in (int, str) and {*map(type, items)} <= {int, str}


def _has_changed(old: Any, new: Any) -> bool:
    """Whether `new` is another value of the same kind and length, or another order of a list."""
    if type(old) is not type(new) or (type(old) is not int and len(old) != len(new)):
        return False
    if type(old) in (int, _Samples):
        return bool(old != new)
    if type(old) is not list:
        return bool((old != new).any())
    if all(map(operator.is_, old, new)):
        return False
    return (
        old != new
        if _is_plain(old) and _is_plain(new)
        else sorted(map(id, old)) == sorted(map(id, new))
    )


def _saved(old: Any, new: Any) -> Any:
    if type(new) is not list or _is_plain(new):
        return _copy(new)
    places = {id(each): index for index, each in enumerate(old)}
    return {"permutation": np.array([places[id(each)] for each in new])}
