"""Finding, saving and restoring what samplers and datasets change as they are read."""

from __future__ import annotations

import copy
import ctypes
import functools
import pickle
import random
from collections import deque
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from ctorch.frontend.ops.random.generator import Generator, default_generator
from ctorch.frontend.tensor import Tensor
from ctorch.utils.data._attributes import Attributes

Snapshot: TypeAlias = dict[str, Any]
State: TypeAlias = list[Any]  # a generator's kind, then its state in numbers, lists and dicts

GLOBAL_GENERATORS = {"ctorch": default_generator, "python": random, "numpy": np.random}

_GENERATORS = Generator, random.Random, np.random.Generator, np.random.RandomState
_READING_METHODS = "__iter__", "__next__", "__getitem__", "__getitems__", "__call__", "forward"
# Longer containers hold samples, and the search must stay cheap beside a short pass.
_LONGEST_CONTAINER = 256
_MOST_OBJECTS = 1024
_TWISTER_BYTES = 625 * 4  # MT19937's words and its position among them


class Holdings:
    """The objects that can be reached from `roots`, and the generators among them, by path.

    `stateful` are those with a `state_dict()`, and `initial` is as for `Attributes`.
    """

    def __init__(
        self,
        roots: Mapping[str, Any],
        stateful: list[Any],
        initial: Mapping[str, Any] | None = None,
    ) -> None:
        self._objects = _reachable(roots)
        self._stateful = stateful
        self.generators = {
            path: each for path, each in self._objects.items() if _is_generator(each)
        }
        self._attributes = Attributes(self._objects, initial)
        self.initial = self._attributes.initial

    def capture_generators(self) -> Snapshot:
        """The part of `capture()` whose cost does not grow with the data."""
        return {"generators": {path: read_state(each) for path, each in self.generators.items()}}

    def capture(self) -> Snapshot:
        """Copy everything that reading may change."""
        attributes = self._attributes.changed()
        state_dicts = [copy.deepcopy(each.state_dict()) for each in self._stateful]
        return self.capture_generators() | {"attributes": attributes, "state_dicts": state_dicts}

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to the parts that `snapshot` has."""
        if "attributes" in snapshot:
            self._attributes.restore(snapshot["attributes"])
        for path, state in snapshot["generators"].items():
            if path not in self.generators:  # the saved object had made it on first use
                self.generators[path] = _new_generator(state)
                self._assign(path, self.generators[path])
            write_state(self.generators[path], state)
        for each, state in zip(self._stateful, snapshot.get("state_dicts", ()), strict=False):
            each.load_state_dict(copy.deepcopy(state))

    def drop_generators_absent_from(self, snapshot: Snapshot) -> None:
        """Set attributes to None whose generators were made later, so that they are made again."""
        for path in self.generators.keys() - snapshot["generators"].keys():
            self._assign(path, None)

    def _assign(self, path: str, value: Any) -> None:
        owner, _, name = path.rpartition(".")
        if name.isidentifier() and hasattr(self._objects.get(owner), "__dict__"):
            vars(self._objects[owner])[name] = value


def undone(before: Snapshot, after: Snapshot, present: Snapshot) -> Snapshot:
    """`present`, less the changes from `before` to `after` that nothing has built on."""

    def merged(old: Mapping[Any, Any], new: Mapping[Any, Any], now: Mapping[Any, Any]) -> Snapshot:
        sources = {
            path: old if pickle.dumps(new.get(path)) == pickle.dumps(now.get(path)) else now
            for path in {**old, **now}
        }
        return {path: source[path] for path, source in sources.items() if path in source}

    snapshots = before, after, present
    state_dicts = merged(*(dict(enumerate(each["state_dicts"])) for each in snapshots))
    return {
        "generators": merged(*(each["generators"] for each in snapshots)),
        "attributes": merged(*(each["attributes"] for each in snapshots)),
        "state_dicts": list(state_dicts.values()),
    }


def read_state(generator: Any) -> State:
    """The state of a generator of ctorch, Python or NumPy, as values that JSON can hold."""
    if isinstance(generator, Generator):
        return ["ctorch", *generator._read()]
    if generator is random or isinstance(generator, random.Random):
        return ["python", *generator.getstate()]
    if isinstance(generator, np.random.Generator):
        return ["numpy", plain(generator.bit_generator.state)]
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]  # its stubs omit it
    if generator is np.random and type(bits) is np.random.MT19937:
        # A stream's every batch asks for this state, which is slow to get and seldom has changed.
        state = _global_numpy_state(ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES))
        if not state[1]["has_gauss"]:  # a spare normal is used up without any change to the words
            return state
        _global_numpy_state.cache_clear()
    return _legacy_state(generator)


def _legacy_state(generator: Any) -> State:
    return ["numpy legacy", plain(generator.get_state(legacy=False))]


@functools.lru_cache(1)
def _global_numpy_state(words: bytes) -> State:
    return _legacy_state(np.random)


def write_state(generator: Any, state: State) -> None:
    """Set a generator to what `read_state` returned."""
    match state:
        case ["ctorch", *words]:
            generator._assign(tuple(words))
        case ["python", version, words, spare]:
            generator.setstate((version, tuple(words), spare))
        case ["numpy", fields]:
            generator.bit_generator.state = fields
        case [_, fields]:
            _global_numpy_state.cache_clear()
            generator.set_state(fields)


def plain(value: Any) -> Any:
    """NumPy's state of a generator, with lists in place of its arrays."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def _new_generator(state: State) -> Any:
    if state[0] in ("ctorch", "python"):
        return Generator() if state[0] == "ctorch" else random.Random()
    kinds = np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox
    bits = {each.__name__: each for each in (*kinds, np.random.SFC64)}[state[1]["bit_generator"]]()
    return np.random.Generator(bits) if state[0] == "numpy" else np.random.RandomState(bits)


def _is_generator(value: Any) -> bool:
    if isinstance(value, random.SystemRandom):  # it has no state
        return False
    return isinstance(value, _GENERATORS) or value is random or value is np.random


def _reachable(roots: Mapping[str, Any]) -> dict[str, Any]:
    """Search breadth first, so that each object is known by its shortest path."""
    found: dict[int, tuple[str, Any]] = {}
    waiting = deque(roots.items())
    while waiting and len(found) < _MOST_OBJECTS:
        path, value = waiting.popleft()
        if id(value) not in found:
            found[id(value)] = path, value
            if not _is_generator(value):
                members = _members(value)
                waiting.extend((path + step, each) for step, each in members if _may_hold(each))
    return dict(found.values())


def _attributes_of(value: Any) -> list[tuple[str, Any]]:
    return list(getattr(value, "__dict__", {}).items())  # at once, as a thread may be adding one


def _may_hold(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return 0 < len(value) <= _LONGEST_CONTAINER
    is_opaque = isinstance(value, Tensor | np.ndarray | type | ModuleType)
    return not is_opaque and (hasattr(value, "__dict__") or _is_generator(value))


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        if _may_hold(value):
            yield from ((f"[{key}]", each) for key, each in [*value.items()] if type(key) is str)
    elif isinstance(value, list | tuple):
        if _may_hold(value):
            yield from ((f"[{index}]", each) for index, each in enumerate(value))
    elif isinstance(value, FunctionType):
        yield from _generators_named_by(value)
    elif isinstance(value, MethodType):
        yield from _members((value.__self__, value.__func__))
    elif isinstance(value, functools.partial):
        yield from _members((value.func, value.args, value.keywords))
    else:
        yield from ((f".{name}", each) for name, each in _attributes_of(value))
        for name in _READING_METHODS:
            if isinstance(method := getattr(type(value), name, None), FunctionType):
                yield from _generators_named_by(method)


def _generators_named_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The generators that a function uses as global variables, or through its closure."""
    code = function.__code__
    variables = {name: function.__globals__.get(name) for name in _names_in(code)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    for name, value in variables.items():
        if _is_generator(value) and not isinstance(value, ModuleType):
            yield f"({name})", value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
