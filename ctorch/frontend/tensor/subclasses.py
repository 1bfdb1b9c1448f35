"""How methods, operators and properties come to call `__torch_function__`.

`Tensor` binds the bare ops, which check for nothing. A subclass that overrides functions gets one
more base class, whose members dispatch. That misses `plain.add(subclass)`, `Tensor.add(subclass)`
and all that a mode must see, so while such an instance or a mode exists, a `_Watched` takes the
place of those members in `Tensor`.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from ctorch.frontend.calling.promotion import OperandTypeError
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import get_mode
from ctorch.frontend.core.size import Size
from ctorch.frontend.tensor.overriding import (
    Unhandled,
    active_modes,
    call_unoverridden,
    dispatch,
    may_override,
    overrides_functions,
    overriding,
    plain_types,
)

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_NEVER_DISPATCHED = ("as_subclass", "__class__", "__hash__", "__iter__")
_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "mod": "remainder"}
# As in PyTorch, an override gets these operators as the methods of the same meaning.
_METHOD_OF_OPERATOR = {
    **{f"__{operator}__": method for operator, method in _ARITHMETIC.items()},
    **{f"__{name}__": name for name in ("matmul", "ne", "lt", "le", "gt", "ge")},
    "__radd__": "add",
    "__rmul__": "mul",
}
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
# Spares a program that makes and drops instances from changing `Tensor` every time.
_IDLE_CALLS = 1000


def default_torch_function(
    cls: type[Tensor],
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Call `func` as on plain tensors, and give the tensors that it returns the class `cls`."""
    if not all(issubclass(cls, each) for each in types):
        return NotImplemented
    result = call_unoverridden(func, types, args, kwargs)
    return result if func in nowrap_functions() else _converted(result, cls)


@functools.cache
def nowrap_functions() -> set[Callable[..., Any]]:
    """The functions whose result keeps its own class, since it is stored rather than computed."""
    return {bare_members()["grad"].__get__}


def _converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, handles.Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    if isinstance(result, tuple | list) and not isinstance(result, Size):
        return getattr(result, "_make", type(result))([_converted(each, cls) for each in result])
    return result


def redefines(cls: type[Tensor], names: Iterable[str]) -> bool:
    """Whether a program's subclass can change what the methods called `names` do."""
    own = [
        vars(base)
        for base in cls.__mro__
        if base not in handles.Tensor.__mro__ and base.__module__ != __name__
    ]
    if overrides_functions(cls) and any("__torch_function__" in members for members in own):
        return True
    return any(name in members for members in own for name in names)


def name_methods(cls: type) -> None:
    """Give each method its own name, which `help` shows and overrides read from `func`."""
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, FunctionType) and _is_misnamed(member):
                member.__name__, member.__qualname__ = name, f"{cls.__name__}.{name}"


def _is_misnamed(method: FunctionType) -> bool:
    """Whether a factory made `method`, or it is called like `split_method` or `getitem`."""
    is_spelled_apart = method.__name__.endswith(("_method", "getitem", "setitem"))
    return is_spelled_apart or "<locals>" in method.__qualname__


@functools.cache
def bare_members() -> dict[str, Any]:
    """The methods and properties of `Tensor` that can be overridden."""
    found = {
        name: member
        for base in reversed(handles.Tensor.__mro__)
        for name, member in vars(base).items()
    }
    return {
        name: member
        for name, member in found.items()
        if isinstance(member, FunctionType | property)
        and not re.match("_[^_]", name)
        and name not in _NEVER_DISPATCHED
    }


def _call(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Offer a call of the member `func` to the modes and arguments that override it."""
    relevant = (*args, *kwargs.values())
    if isinstance(func, _Dispatching):
        return dispatch(func, func.bare, relevant, args, kwargs)
    modes = active_modes()
    # What a mode calls must reach whoever is next, which the bare member would not.
    passes_on = len(modes) > 1 or (modes and overriding(relevant))
    return dispatch(_Dispatching(func) if passes_on else func, func, relevant, args, kwargs)


def _is_overridden(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if get_mode().overrides is not None:
        for each in (*args, *kwargs.values()) if kwargs else args:
            if type(each) not in plain_types and may_override(each):
                return True
    return False


class _Dispatching:
    """Equal to the function `bare`, but overridden when it is called."""

    def __init__(self, bare: Callable[..., Any]) -> None:
        self.bare = bare
        functools.update_wrapper(self, bare)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _is_overridden(args, kwargs):
            return _call(self, args, kwargs)
        return self.bare(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other == self.bare

    def __hash__(self) -> int:
        return hash(self.bare)

    def __repr__(self) -> str:
        return repr(self.bare)


def _method(name: str) -> Callable[..., Any]:
    @functools.wraps(bare_members()[name])
    def method(*args: Any, **kwargs: Any) -> Any:
        func = getattr(handles.Tensor, name)  # it may be watched, or replaced by the program
        return _call(func, args, kwargs) if _is_overridden(args, kwargs) else func(*args, **kwargs)

    return method


def _operator(name: str) -> Callable[..., Any]:
    forward = _forward_of(name)

    @functools.wraps(bare_members()[name])
    def operator(self: Tensor, other: Any) -> Any:
        called, args = name, (self, other)
        if forward and isinstance(other, handles.Tensor):
            # For `plain + subclass`, Python tries the subclass's reflected operator first.
            called, args = forward, (other, self)
        try:
            return _call(_func_of(_METHOD_OF_OPERATOR.get(called, called)), args, {})
        except (OperandTypeError, Unhandled):
            return NotImplemented

    return operator


def _func_of(name: str) -> Any:
    """`Tensor.<name>`, ignoring a replacement by the program, which may itself use operators."""
    return _stand_in(name) if name in _watched else bare_members()[name]


def _forward_of(name: str) -> str | None:
    """`__add__` for `__radd__`; None for what is no reflected operator."""
    forward = name.replace("__r", "__", 1)
    return forward if forward != name and forward in bare_members() else None


def _is_operator(name: str) -> bool:
    has_reflection = name.startswith("__") and f"__r{name[2:]}" in bare_members()
    return has_reflection or name in _COMPARISONS or _forward_of(name) is not None


def _property(name: str) -> property:
    bare = bare_members()[name]
    return property(
        lambda self: _call(bare.__get__, (self,), {}),
        lambda self, value: _call(bare.__set__, (self, value), {}),
        lambda self: _call(bare.__delete__, (self,), {}),
        bare.__doc__,
    )


@functools.cache
def _dispatching(name: str) -> Any:
    """The member of `Tensor` called `name`, made to call `__torch_function__`."""
    if isinstance(bare_members()[name], property):
        return _property(name)
    return _operator(name) if _is_operator(name) else _method(name)


@functools.cache
def _dispatching_base() -> type:
    members = {name: _dispatching(name) for name in bare_members()}
    special = {"__slots__": (), "__hash__": object.__hash__, "__module__": __name__}
    # It opts out while it is made, or it would be given itself as a base.
    base = type(
        "Overriding",
        (handles.Tensor,),
        {**members, **special, "__torch_function__": call_unoverridden},
    )
    delattr(base, "__torch_function__")
    return base


def make_members_dispatch(cls: type[Tensor]) -> None:
    """Put the dispatching base just before `Tensor`, where `super()` finds it too."""
    base, bases = _dispatching_base(), cls.__bases__
    if not issubclass(cls, base):
        last = max(index for index, each in enumerate(bases) if issubclass(each, handles.Tensor))
        position = last if bases[last] is handles.Tensor else last + 1
        cls.__bases__ = (*bases[:position], base, *bases[position:])
    # In `Tensor.clone(Subclass())`, Python looks the method up before there is any instance.
    _watch_for(cls)


class _Watched(_Dispatching):
    """Stands in for a method of `Tensor`, and is the `func` that its overrides get."""

    def __init__(self, name: str) -> None:
        super().__init__(bare_members()[name])
        self._name, self._takes_tensor = name, _takes_tensor(name)
        self._operator = _dispatching(name) if _is_operator(name) else None

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None:
            return self
        if not _watchers:
            _count_idle_call()
        if type(tensor) in plain_types and not self._takes_tensor:
            return MethodType(self.bare, tensor)
        return MethodType(self._operator or self, tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (handles.Tensor, self._name)


class _WatchedProperty:
    """Stands in for a property of `Tensor`. Read on the class, it gives the property itself."""

    def __init__(self, name: str) -> None:
        self._bare, self._member = bare_members()[name], _dispatching(name)

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None:
            return self._bare
        if not _watchers:
            _count_idle_call()
        return self._member.__get__(tensor, owner)

    def __set__(self, tensor: Tensor, value: Any) -> None:
        self._member.__set__(tensor, value)

    def __delete__(self, tensor: Tensor) -> None:
        self._member.__delete__(tensor)


@functools.cache
def _stand_in(name: str) -> _Watched | _WatchedProperty:
    """What watches the member `name`. Aliases, such as `add_` and `__iadd__`, share one."""
    member = bare_members()[name]
    if isinstance(member, property):
        return _WatchedProperty(name)
    is_alias = name != member.__name__ and bare_members().get(member.__name__) is member
    return _stand_in(member.__name__) if is_alias else _Watched(name)


_watchers: dict[int, weakref.ref[object]] = {}  # by id; a weak dictionary is slow to test
_watched: dict[str, bool] = {}  # by name, whether `Tensor` itself defines it, not a base class
_served: weakref.WeakSet[type] = weakref.WeakSet()  # the subclasses that `_watched` suffices for
_idle_calls = itertools.count(1)
_lock = threading.RLock()


def _takes_tensor(name: str) -> bool:
    """Whether the method may be given a second tensor. Python itself sees to the operators."""
    others = list(inspect.signature(bare_members()[name]).parameters.values())[1:]
    return not _is_operator(name) and any(
        re.search("Tensor|Operand|Any", str(each.annotation)) for each in others
    )


def watch(watcher: object, *, everything: bool = False) -> None:
    """While `watcher` lives, dispatch the methods of `Tensor` itself, or all its members."""
    with _lock:
        key = id(watcher)
        _watchers[key] = weakref.ref(watcher, lambda _: _watchers.pop(key, None))
        if everything:
            _watch(bare_members())
        elif type(watcher) not in _served:
            _watch_for(type(watcher))


def release(watcher: object) -> None:
    """Stop watching for the sake of `watcher`, whose class no longer overrides anything."""
    _watchers.pop(id(watcher), None)


def _watch_for(cls: type) -> None:
    """Watch the methods and operators, which a program may look up on `Tensor` itself."""
    with _lock:
        _watch(name for name, member in bare_members().items() if not isinstance(member, property))
        _served.add(cls)


def _watch(names: Iterable[str]) -> None:
    for name in set(names) - _watched.keys():
        # Otherwise the program has replaced it.
        if inspect.getattr_static(handles.Tensor, name) is bare_members()[name]:
            _watched[name] = name in vars(handles.Tensor)
            setattr(handles.Tensor, name, _stand_in(name))


def _count_idle_call() -> None:
    if not next(_idle_calls) % _IDLE_CALLS:
        _unwatch()


def _unwatch() -> None:
    with _lock:
        while _watched and not _watchers:
            _served.clear()
            name, is_own = _watched.popitem()
            if vars(handles.Tensor).get(name) is not _stand_in(name):
                continue  # the program has replaced it since
            if is_own:
                setattr(handles.Tensor, name, bare_members()[name])
            else:
                delattr(handles.Tensor, name)
