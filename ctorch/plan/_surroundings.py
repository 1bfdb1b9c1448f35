"""The Python state that a function can reach, and a quick way to tell that it has changed.

The search starts at the function, and follows the globals, closure variables and attributes that
its code names, the code of what it finds, and so on. ctorch's own objects are followed whole.
"""

from __future__ import annotations

import io
import operator
import sys
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from itertools import repeat
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ctorch.frontend.generator import Generator
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.nn.parameter import Parameter
from ctorch.optim._fused import FusedOptimizer
from ctorch.optim._scheduler import LRScheduler
from ctorch.plan._bytecode import Names, names_in
from ctorch.plan._nests import is_plain, plain_key

Getter = Callable[[], Any]

_TRUSTED = frozenset({"ctorch", "numpy", *sys.stdlib_module_names})
# What Python and ctorch call without the user's code naming it.
_IMPLICIT = ("forward", "backward", "__call__", "__getattr__", "__getitem__", "__iter__")
_OF_MODULES = ("training", "_parameters", "_buffers", "_modules", "_hooks")
_NAMESPACES = ("SimpleNamespace", "Namespace")  # the standard objects that hold users' settings
_LARGEST = 10_000  # entries; a larger container is known by its identity and length
_ABSENT = object()


class Surroundings:
    """What was found from `roots`.

    Two searches with equal `fingerprint`s found the same but for tensors, and list their
    `tensors()` and `containers` in the same order.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._roots = tuple(roots)
        self._names = Names(used=set(_IMPLICIT))
        self._has_schedule = False
        known = None
        while known != (known := (len(self._names), self._has_schedule)):
            self._search()
        self.fingerprint = frozenset(enumerate(self._facts))

        # A tensor in one place may be swapped for another. Any other change needs a new search.
        sightings = Counter(id(value) for _, value in self._places)
        self._getters: list[Getter] = []
        self._values: list[Any] = []
        self._tensor_getters: dict[int, Getter] = {}
        for getter, value in self._places:
            if isinstance(value, Tensor):
                self._tensor_getters.setdefault(id(value), getter)
            if (
                not isinstance(value, Tensor)
                or isinstance(value, Parameter)
                or sightings[id(value)] > 1
            ):
                self._getters.append(getter)
                self._values.append(value)
        self._lengths = list(map(len, self._measured))
        del self._places, self._facts, self._seen

    def tensors(self) -> list[Tensor] | None:
        """The tensors that are there now; None if anything else has changed."""
        if list(map(len, self._measured)) != self._lengths:
            return None
        if not all(map(operator.is_, map(operator.call, self._getters), self._values)):
            return None
        tensors = list(map(operator.call, self._tensor_getters.values()))
        return tensors if all(map(isinstance, tensors, repeat(Tensor))) else None

    def is_used(self, container: object, key: Any) -> bool:
        """False for a counter or a log, which the code changes and never looks at."""
        return id(container) not in self._logs and (id(container), key) not in self._tallies

    def _search(self) -> None:
        # Every list, dict, set and set of attributes, which the function might change.
        self.containers: list[Any] = []
        # The ids of the parameter groups whose rate only the optimizer reads.
        self.free_rates: set[int] = set()
        # Random generators and iterators from outside ctorch.
        self.streams: list[Any] = []
        self.objects: list[Any] = []  # held, so that the ids in the fingerprint stay theirs
        self._facts: list[tuple[str, Hashable]] = []
        self._places: list[tuple[Getter, Any]] = []
        self._measured: list[Any] = []
        self._seen: dict[int, int] = {}
        self._entered: set[int] = set()
        self._logs: set[int] = set()
        self._tallies: set[tuple[int, str]] = set()
        self._queue: deque[tuple[str, Any]] = deque()
        for root in self._roots:
            self._place(getattr(root, "__name__", type(root).__name__), partial(_same, root))
        while self._queue:
            self._enter(*self._queue.popleft())

    def _place(self, label: str, getter: Getter) -> None:
        value = getter()
        self._places.append((getter, value))
        if is_plain(value):
            fact = plain_key(value)
        elif id(value) in self._seen:
            fact = "again", self._seen[id(value)]
        else:
            self._seen[id(value)] = len(self._facts)
            self._queue.append((label, value))
            fact = type(value), None
            if not isinstance(value, Tensor | tuple | list | dict | set | MethodType):
                self.objects.append(value)
                fact = type(value), id(value)
        self._facts.append((label, fact))

    def _enter(self, label: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self._enter_hooks(label, value)
        elif isinstance(value, tuple | list | deque | dict | set):
            self._enter_container(label, value)
        elif isinstance(value, MethodType):
            self._place("self", partial(_same, value.__self__))
            self._place(label, partial(_same, value.__func__))
        elif isinstance(value, partial):
            self._place(label, partial(_same, (value.func, value.args, value.keywords)))
        elif isinstance(value, property | staticmethod | classmethod):
            self._place(
                label,
                partial(getattr, value, "fget" if isinstance(value, property) else "__func__"),
            )
        elif isinstance(value, FunctionType):
            self._enter_function(value)
        elif isinstance(value, type):
            for base in value.__mro__:
                if not _is_trusted(base.__module__):
                    self._enter_attributes(base.__name__, vars(base), self._names)
        elif isinstance(value, ModuleType):
            if not _is_trusted(value.__name__):
                self._enter_attributes(value.__name__, vars(value), self._names)
        elif _is_stream(value, self._names):
            self.streams.append(value)
        elif not isinstance(value, Generator | BuiltinFunctionType | np.ndarray):
            self._enter_object(label, value)

    def _enter_container(self, label: str, container: Any) -> None:
        if not isinstance(container, tuple):
            self.containers.append(container)
            self._measured.append(container)
        if len(container) > _LARGEST or isinstance(container, set):
            self.objects.append(container)
            self._facts.append((label, (id(container), len(container))))
        elif isinstance(container, dict):
            keys = [key if is_plain(key) else id(key) for key in container]
            self.objects.extend(container)
            self._facts.append((label, tuple(keys)))
            for key in container:
                if not (id(container) in self.free_rates and is_plain(key) and key == "lr"):
                    name = repr(key) if is_plain(key) else "..."
                    self._place(f"{label}[{name}]", partial(container.get, key, _ABSENT))
        else:
            self._facts.append((f"the length of {label}", len(container)))
            for index in range(len(container)):
                self._place(f"{label}[{index}]", partial(operator.getitem, container, index))

    def _enter_function(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if _is_trusted(function.__globals__.get("__name__", "")):
            if hasattr(function, "__wrapped__"):  # a decorator, such as no_grad
                self._place(function.__name__, partial(getattr, function, "__wrapped__"))
            return
        names = names_in(function.__code__)
        self._names.update(names)
        self._enter_attributes("", function.__globals__, names)
        if cells:
            self._enter_attributes("", _Fields(cells), names)
        for defaults in ("__defaults__", "__kwdefaults__"):
            self._place(f"a default of {function.__name__}", partial(getattr, function, defaults))

    def _enter_object(self, label: str, value: object) -> None:
        packages = [
            base.__module__.partition(".")[0] for base in type(value).__mro__ if base is not Module
        ]
        self._place(label, partial(_same, type(value)))
        self._has_schedule |= isinstance(value, LRScheduler)
        is_rate_read = self._has_schedule or "lr" in self._names.strings
        if isinstance(value, FusedOptimizer) and not is_rate_read:
            self.free_rates.update(id(each) for each in value.param_groups if is_plain(each["lr"]))
        attributes = getattr(value, "__dict__", {})
        always: Iterable[str] = ("__wrapped__", *_OF_MODULES * isinstance(value, Module))
        if "ctorch" in packages:
            always = attributes.keys() - set(getattr(value, "_unwatched", ()))
        elif _is_trusted(type(value).__module__) and type(value).__name__ not in _NAMESPACES:
            attributes = {name: attributes[name] for name in always if name in attributes}
        self._enter_attributes(label, attributes, self._names, always)
        if slots := sorted(_slots_of(value)):
            self._enter_attributes(label, _Fields(dict.fromkeys(slots, value)), self._names)

    def _enter_attributes(
        self, owner: str, attributes: Mapping[str, Any], names: Names, always: Iterable[str] = ()
    ) -> None:
        if id(attributes) not in self._entered:  # functions share their globals
            self._entered.add(id(attributes))
            self._measured.append(attributes)
            if isinstance(attributes, MutableMapping):
                self.containers.append(attributes)
        used = names.used.union(always)
        for name, value in list(attributes.items()):
            label = f"{owner}.{name}" if owner else name
            is_method = callable(value) or isinstance(value, classmethod)
            if name in used or (name in names.called and is_method):
                self._place(label, partial(attributes.get, name, _ABSENT))
            elif name in names.tallied:
                self._enter_tally(label, attributes, name)

    def _enter_tally(self, label: str, attributes: Mapping[str, Any], name: str) -> None:
        value = attributes[name]
        if is_plain(value):
            self._tallies.add((id(attributes), name))
        elif type(value) in (list, dict, set, deque, Counter) and not _holds_state(value):
            self._places.append((partial(attributes.get, name, _ABSENT), value))
            self._facts.append((label, "log"))
            self._logs.add(id(value))
            self.containers.append(value)
        else:
            self._place(label, partial(attributes.get, name, _ABSENT))

    def _enter_hooks(self, label: str, tensor: Tensor) -> None:
        hooks = tensor._accumulator and tensor._accumulator.hooks
        for hook in (
            (*hooks.functions.values(), *hooks.after_accumulating.values()) if hooks else ()
        ):
            if not _is_trusted(getattr(hook, "__module__", None) or "functools"):
                self._place(f"a hook of {label}", partial(_same, hook))


def _slots_of(value: object) -> set[str]:
    bases = [base for base in type(value).__mro__ if not _is_trusted(base.__module__)]
    return {name for base in bases for name in vars(base).get("__slots__", ())}


def _holds_state(log: Any) -> bool:
    """In `totals["loss"] += 1`, an entry that is a tensor is written in place."""
    return isinstance(log, dict) and not all(map(is_plain, log.values()))


class _Fields(MutableMapping[str, Any]):
    """Closure cells, or the slots of an object, seen as a dict."""

    def __init__(self, holders: dict[str, Any]) -> None:
        self._holders = holders

    def _field(self, name: str) -> tuple[Any, str]:
        holder = self._holders[name]
        return holder, "cell_contents" if type(holder) is CellType else name

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(*self._field(name))
        except (AttributeError, ValueError):  # not assigned yet
            return None

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(*self._field(name), value)

    def __delitem__(self, name: str) -> None:
        delattr(*self._field(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)


def _same(value: Any) -> Any:
    return value


def _is_trusted(module: str) -> bool:
    """Whether a module's code is known to depend on nothing but its arguments."""
    return module.partition(".")[0] in _TRUSTED


def _is_stream(value: object, names: Names) -> bool:
    if isinstance(value, Iterator):
        return "next" in names.used and not isinstance(value, io.IOBase)
    return hasattr(type(value), "bit_generator") or type(value).__name__ in (
        "Random",
        "RandomState",
    )


def differences(old: frozenset[Any], new: frozenset[Any]) -> str:
    """The first thing that differs between two fingerprints."""
    return str(min(new - old or old - new, key=operator.itemgetter(0))[1][0])
