"""PyTorch's `__torch_function__` protocol: who overrides a call, and in which order they are asked.

Nothing here runs for a call on plain tensors. `exporting` leads functions here, and `subclasses`
leads methods.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ctorch.frontend.core import handles
from ctorch.frontend.core.foreign import framework_of, refuse_foreign_tensors
from ctorch.frontend.core.modes import Overrides, call_with, get_mode
from ctorch.frontend.core.size import Size

# The types known to override nothing, so that a function checks an argument with one lookup.
# It is empty while any thread has a mode, which sends every call the long way.
plain_types: set[type] = set()
_MOST_PLAIN_TYPES = 256
_open_modes: list[object] = []
_lock = threading.RLock()


@contextmanager
def seeing_plain_calls(mode: object) -> Iterator[None]:
    """Make functions call `dispatch` whatever their arguments, for as long as `mode` is open."""
    with _lock:
        _open_modes.append(mode)
        plain_types.clear()
    try:
        yield
    finally:
        _open_modes.pop()


def call_unoverridden(
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Call `func`, ignoring its arguments' overrides. A class opts out by using this as its own."""
    owner = getattr(func, "__objclass__", func)
    if str(getattr(owner, "__module__", "")).partition(".")[0] == "torch":
        # PyTorch follows the same protocol, and so hands over its own calls on our tensors.
        raise TypeError(
            f"{func.__name__}: PyTorch's function got a ctorch tensor; use ctorch's function, or "
            "convert the tensor with torch.from_dlpack()"
        )
    overrides = get_mode().overrides
    return call_with(overrides and Overrides(False, overrides.modes), func, *args, **(kwargs or {}))


def overrides_functions(cls: type) -> bool:
    """Whether instances of `cls` take over the calls that they are passed to."""
    found = getattr(cls, "__torch_function__", call_unoverridden)
    return found is not call_unoverridden and cls is not handles.Tensor


def may_override(argument: Any) -> bool:
    """Whether a call needs `dispatch`, given an argument whose type is not in `plain_types`."""
    if _open_modes:
        return True
    kind = type(argument)
    if kind is tuple or kind is list or (kind is not Size and issubclass(kind, list | tuple)):
        for item in argument:  # noqa: SIM110 (a generator would double the cost)
            if type(item) not in plain_types and may_override(item):
                return True
        return False
    if overrides_functions(kind):
        return True
    with _lock:
        if len(plain_types) >= _MOST_PLAIN_TYPES:
            plain_types.clear()
        if not _open_modes:
            plain_types.add(kind)
    return False


def overriding(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each overriding type, from left to right, but a subclass before its base."""
    overrides = get_mode().overrides
    found: list[Any] = []
    if overrides is None or not overrides.of_arguments:
        return found
    for argument in _flattened(arguments):
        kind = type(argument)
        if overrides_functions(kind) and kind not in map(type, found):
            bases = (index for index, each in enumerate(found) if issubclass(kind, type(each)))
            found.insert(next(bases, len(found)), argument)
    return found


def _flattened(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if issubclass(type(argument), list | tuple) and not overrides_functions(type(argument)):
            yield from _flattened(argument)
        elif type(argument) not in plain_types:
            yield argument


def active_modes() -> tuple[Any, ...]:
    """The modes that see a call made now, the innermost last."""
    overrides = get_mode().overrides
    return () if overrides is None else overrides.modes


def dispatch(
    func: Callable[..., Any],
    implementation: Callable[..., Any] | None,
    relevant: Iterable[Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Offer `func(*args, **kwargs)` to the innermost mode, then to the `relevant` arguments.

    The first answer other than `NotImplemented` is the result. If there is nobody to ask,
    `implementation` computes it.
    """
    overrides = get_mode().overrides
    overriders = overriding(relevant)
    name = getattr(func, "__name__", repr(func))
    refuse_foreign_tensors(name, *filter(framework_of, overriders))
    types = tuple(map(type, overriders))
    asked = overriders
    if overrides is not None and overrides.modes:
        *outer, mode = overrides.modes
        rest = Overrides(overrides.of_arguments, tuple(outer))
        result = call_with(rest, mode.__torch_function__, func, types, args, kwargs)
        if result is not NotImplemented:
            return result
        asked = [mode, *overriders]
    for overrider in overriders:
        result = overrider.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    if asked or implementation is None:
        raise Unhandled(
            f"no implementation found for {name!r} on types that implement __torch_function__: "
            f"{[type(each) for each in asked]}"
        )
    return implementation(*args, **kwargs)


class Unhandled(TypeError):
    """Every override answered `NotImplemented`."""
