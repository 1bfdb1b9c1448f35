"""One walk through the Python state that a function can reach.

It starts at the function, and follows the globals, closure variables and attributes that its code
names, the code of what it finds, and so on. ctorch's own objects are followed whole.
"""

from __future__ import annotations

import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from ctorch.dispatch import Op
from ctorch.frontend.ops.random.generator import Generator
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.utils import parametrize
from ctorch.optim._fused import FusedOptimizer
from ctorch.optim._scheduler import LRScheduler
from ctorch.plan import _libraries as libraries
from ctorch.plan._arguments import is_plain, plain_key
from ctorch.plan._bytecode import Uses, names_in
from ctorch.plan._namespaces import Cells, ClassAttributes, Globals, Namespace, reader

Getter = Callable[[], Any]

_CALLED_BY_CTORCH = ("forward", "backward", "setup_context", "__wrapped__")
_OF_MODULES = ("training", "_parameters", "_buffers", "_modules", "_hooks")
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# These tend to name every attribute, and have no part in a computation.
_INCIDENTAL = (
    *("__repr__", "__str__", "__format__", "__eq__", "__hash__", "__del__", "__init_subclass__"),
    *("__copy__", "__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"),
)
_CONTAINERS = (tuple, list, deque, dict, MappingProxyType, set, frozenset)
_LARGEST = 10_000  # entries; a larger container is known by its identity and length


@dataclass
class Hints:
    """What the code found so far tells about where to look. A walk adds to them."""

    attributes: Uses = field(default_factory=lambda: Uses(used=set(_CALLED_BY_CTORCH)))
    constructed: set[type] = field(default_factory=set)  # classes that code might call
    reflecting: set[object] = field(default_factory=set)  # code that reads attributes unnamed
    reads_rates: bool = False

    def copy(self) -> Hints:
        attributes = Uses()
        attributes.update(self.attributes)
        return Hints(attributes, set(self.constructed), set(self.reflecting), self.reads_rates)


class Search:
    """Walks from `roots`. It has missed nothing only if it leaves `hints` as they were."""

    def __init__(self, roots: Iterable[Any], hints: Hints) -> None:
        # All that was seen but tensors, each with a label for the user.
        self.facts: list[tuple[str, Hashable]] = []
        self.objects: list[Any] = []  # held, so that the ids among the facts stay theirs
        # How to tell that the facts still hold: by identities, lengths and copies.
        self.places: list[tuple[Getter, Any]] = []
        self.measured: dict[int, Any] = {}
        self.copies: list[tuple[Getter, Any]] = []
        # Every list, dict, set and namespace, which the function might change.
        self.containers: list[Any] = []
        # Counters, as a container's id and a key, and the ids of lists that are only appended to.
        self.counters: set[tuple[int, Any]] = set()
        self.logs: set[int] = set()
        self.free_rates: set[int] = set()  # parameter groups whose rate only the optimizer reads
        self.streams: list[tuple[str, Any]] = []  # random generators, iterators and arrays

        self._hints = hints
        self._seen: dict[int, int] = {}
        self._positions: dict[int, int] = {}  # of the containers
        self._queue: deque[tuple[str, Any]] = deque()
        for root in roots:
            self._reach(type(root).__name__, root, is_named=False)
        while self._queue:
            self._enter(*self._queue.popleft())
        self.logs -= self._seen.keys()

    def _place(self, label: str, getter: Getter) -> None:
        """Go on to what `getter` gives, which may be something else later."""
        value = getter()
        self.places.append((getter, value))
        self._note(label, value)

    def _reach(self, label: str, value: Any, *, is_named: bool = True) -> None:
        """Go on to a value that cannot be replaced where it was found."""
        if issubclass(type(value), Tensor):
            self.places.append((partial(operator.getitem, (value,), 0), value))
        self._note(label, value, is_named)

    def _note(self, label: str, value: Any, is_named: bool = True) -> None:
        kind = type(value)
        if is_named and issubclass(kind, type):
            self._hints.constructed.add(value)
        if is_plain(value):
            fact = plain_key(value)
        elif id(value) in self._seen:
            fact = "again", self._seen[id(value)]
        else:
            self._seen[id(value)] = len(self.facts)
            self._queue.append((label, value))
            fact = kind, None
            if not issubclass(kind, (Tensor, MethodType, *_CONTAINERS)):
                self.objects.append(value)
                fact = kind, id(value)
        self.facts.append((label, fact))

    def _enter(self, label: str, value: Any) -> None:
        if (wrapped := libraries.wrapped_by(value)) is not None:
            for each in wrapped:
                self._reach(label, each)
        elif isinstance(value, Tensor):
            self._enter_tensor(label, value)
        elif isinstance(value, _CONTAINERS):
            self._enter_container(label, value)
        elif isinstance(value, FunctionType):
            self._enter_function(value)
        elif isinstance(value, type):
            self._enter_class(value)
        elif isinstance(value, ModuleType):
            if not libraries.is_library(vars(value)):
                self._enter_globals(value.__name__, vars(value), self._hints.attributes)
        elif isinstance(value, np.ndarray):
            if value.size <= _LARGEST:
                self._compare(label, value.tobytes)
                self.streams.append((label, value))
        elif (content := libraries.content_reader(value)) is not None:
            self._place(label, content)
        elif libraries.is_stream(value):
            self.streams.append((label, value))
        elif not isinstance(value, Generator | Op):
            self._enter_object(label, value)

    def _add_container(self, label: str, container: Any) -> None:
        position = self._positions.setdefault(id(container), len(self.containers))
        self.containers += [container] * (position == len(self.containers))
        self.facts.append((label, ("container", position)))

    def _compare(self, label: str, getter: Getter) -> None:
        self.copies.append((getter, contents := getter()))
        self.facts.append((f"the contents of {label}", contents))

    def _enter_container(self, label: str, container: Any) -> None:
        if not isinstance(container, tuple | frozenset):
            self.measured[id(container)] = container
            if not isinstance(container, MappingProxyType):
                self._add_container(label, container)
        self.facts.append((f"the length of {label}", len(container)))
        if len(container) > _LARGEST:
            self.objects.append(container)
            self.facts.append((label, id(container)))
        elif isinstance(container, Mapping):
            self._enter_keys(label, container)
            for key in container:
                if not (id(container) in self.free_rates and is_plain(key) and key == "lr"):
                    name = repr(key) if is_plain(key) else "..."
                    self._place(f"{label}[{name}]", reader(container, key))
        elif isinstance(container, set | frozenset):
            if container:
                self.copies.append((partial(container.__eq__, frozenset(container)), True))
            self._enter_keys(label, container)
        else:
            for index, item in enumerate(container):
                if isinstance(container, tuple):
                    self._reach(f"{label}[{index}]", item)
                else:
                    self._place(f"{label}[{index}]", partial(operator.getitem, container, index))
        if not libraries.is_library_class(type(container)):
            self._enter_object(label, container)

    def _enter_keys(self, label: str, keys: Iterable[Any]) -> None:
        for key in keys:
            if isinstance(key, Tensor):
                self.objects.append(key)
                self.facts.append((label, id(key)))
            else:
                self._note(label, key)

    def _enter_tensor(self, label: str, tensor: Tensor) -> None:
        own = {name for name in vars(tensor) if not hasattr(Tensor, name)}
        if own and not own.isdisjoint(self._hints.attributes.every()):
            self._reach(label, tensor)  # seen twice, it cannot be swapped without a new search
            self._enter_names(label, Namespace(tensor, own), self._hints.attributes)

    def _enter_function(self, function: FunctionType) -> None:
        name, code, hints = function.__name__, function.__code__, self._hints
        if libraries.is_library(function.__globals__):
            for each in libraries.callables_in(function):
                self._reach(name, each)
            return
        names = names_in(code)
        hints.attributes.update(names.attributes)
        hints.reads_rates |= "lr" in names.strings
        hints.reflecting.update([code] * names.reflects)
        self.streams += [(f"a generator without a seed in {name}", iter(()))] * names.takes_entropy
        self._enter_globals("", function.__globals__, names.variables)
        # The cell of a bare `super()` does not construct its class.
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if free := cells.keys() - {"__class__"}:
            self._enter_names("", Cells(cells, free), names.variables)
        for module in sorted(_imported(names.imports, function.__globals__)):
            self._place(module, reader(sys.modules, module))
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            self._place(f"{name}.{part}", partial(getattr, function, part))
        if vars(function):
            self._enter_attributes(name, vars(function))

    def _enter_globals(self, label: str, module: dict[str, Any], uses: Uses) -> None:
        self.measured[id(module)] = module
        self._enter_names(label, Globals(module, uses.every()), uses)

    def _enter_class(self, kind: type) -> None:
        theirs = [base for base in kind.__mro__ if libraries.is_library_class(base)]
        constructs = kind in self._hints.constructed
        for base in (base for base in kind.__mro__ if base not in theirs):
            attributes = vars(base)
            implicit = [
                name
                for name, value in attributes.items()
                if isinstance(value, FunctionType | staticmethod | classmethod)
                and (constructs if name in _CONSTRUCTORS else _is_implicit(name, theirs))
            ]
            self.measured[id(base)] = attributes
            named = self._hints.attributes.every().difference(_CONSTRUCTORS)
            namespace = ClassAttributes(base, named.intersection(attributes).union(implicit))
            self._enter_names(base.__name__, namespace, self._hints.attributes, implicit)

    def _enter_object(self, label: str, value: object) -> None:
        kind, hints = type(value), self._hints
        self._reach(label, kind, is_named=False)
        if isinstance(value, parametrize.ParametrizationList):
            self._reach("parametrize.cached()", parametrize._cache)
        hints.reads_rates |= isinstance(value, LRScheduler)
        if isinstance(value, FusedOptimizer) and not hints.reads_rates:
            self.free_rates.update(id(each) for each in value.param_groups if is_plain(each["lr"]))

        attributes = getattr(value, "__dict__", {})
        theirs = [base for base in kind.__mro__ if libraries.is_library_class(base)]
        always: Iterable[str] = _OF_MODULES if isinstance(value, Module) else ()
        is_whole = any(libraries.reads_all_attributes(base) for base in theirs if base != Module)
        if is_whole or self._is_read_unnamed(value):
            always = attributes.keys() - set(getattr(kind, "_unwatched", ()))
        elif kind in theirs and not libraries.holds_settings(value):
            attributes = {
                name: attributes[name] for name in _CALLED_BY_CTORCH if name in attributes
            }
        if isinstance(value, threading.local):
            self._enter_names(label, Namespace(value, attributes), hints.attributes, always)
        elif attributes or kind not in theirs or libraries.holds_settings(value):
            self._enter_attributes(label, attributes, always)
        ours = (base for base in kind.__mro__ if base not in theirs)
        if slots := {name for base in ours for name in vars(base).get("__slots__", ())}:
            always = slots if self._is_read_unnamed(value) else ()
            self._enter_names(label, Namespace(value, slots), hints.attributes, always)

    def _is_read_unnamed(self, value: object) -> bool:
        """Settings may be read so by any code, and other objects by their own methods."""
        reflecting = self._hints.reflecting
        if not reflecting or libraries.holds_settings(value):
            return bool(reflecting)
        members = (each for base in type(value).__mro__ for each in vars(base).values())
        return any(type(each) is FunctionType and each.__code__ in reflecting for each in members)

    def _enter_attributes(
        self, owner: str, attributes: Mapping[str, Any], always: Iterable[str] = ()
    ) -> None:
        self.measured[id(attributes)] = attributes
        self._enter_names(owner, attributes, self._hints.attributes, always)

    def _enter_names(
        self, owner: str, namespace: Mapping[str, Any], uses: Uses, always: Iterable[str] = ()
    ) -> None:
        self._add_container(owner, namespace)
        for name, value in list(namespace.items()):
            label = f"{owner}.{name}" if owner else name
            is_method = name in uses.called and (callable(value) or hasattr(type(value), "__get__"))
            if is_method or name in uses.used or name in always:
                self._place(label, reader(namespace, name))
            elif name in uses.tallied:
                self._enter_tally(label, namespace, name)

    def _enter_tally(self, label: str, container: Mapping[Any, Any], key: Any) -> None:
        """The code only counts this up or appends to it, so what it holds makes no difference."""
        getter, value = reader(container, key), container[key]
        if type(value) is int:
            self.places.append((lambda: type(getter()), int))
            self.counters.add((id(container), key))
            self.facts.append((label, "counter"))
        elif type(value) in (list, deque):
            self.places.append((getter, value))
            self.facts.append((label, ("log", getattr(value, "maxlen", None))))
            self.logs.add(id(value))
            self._add_container(label, value)
        elif isinstance(value, dict) and libraries.is_library_class(type(value)):
            self.places.append((getter, value))
            self.measured[id(value)] = value
            self._add_container(label, value)
            for inner in filter(is_plain, value):
                self._enter_tally(f"{label}[{inner!r}]", value, inner)
        else:
            self._place(label, getter)


def _is_implicit(method: str, library_bases: Iterable[type]) -> bool:
    """Whether Python or a base class calls a method without the user's code naming it."""
    if method.startswith("__") and method.endswith("__"):
        return method not in _INCIDENTAL
    return method.startswith("_") and any(method in vars(base) for base in library_bases)


def _imported(names: Iterable[str], importer: Mapping[str, Any]) -> set[str]:
    """The loaded modules that import statements with these names can mean."""
    parts = (importer.get("__package__") or "").split(".")
    packages = [".".join(parts[:length]) for length in range(len(parts) + 1)]
    names = {*names, *(name.partition(".")[0] for name in names)}
    meant = {f"{package}.{name}".strip(".") for package in packages for name in names}
    return meant & sys.modules.keys()
