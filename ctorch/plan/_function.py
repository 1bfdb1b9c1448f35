"""What the two kinds of compiled function have in common."""

from __future__ import annotations

import functools
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple
from weakref import WeakSet

from ctorch.frontend.calling.interceptors import active_interceptors
from ctorch.frontend.core.lines import users_line
from ctorch.frontend.core.modes import Mode
from ctorch.plan._errors import RecompileWarning
from ctorch.plan._program import Program
from ctorch.profiler._recorder import active_profiles

IS_PORTABLE = {"inductor": False, "eager": True, "aot_eager": True}  # by backend


class Settings(NamedTuple):
    """The arguments of `compile` that a compiled function keeps."""

    backend: str = "inductor"
    fullgraph: bool = False
    dynamic: bool | None = None
    static: bool = False


class CompiledFunction(ABC):
    """What `ctorch.compile` makes of a function."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._reset()
        _all.add(self)

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def _reset(self) -> None:
        """Forget all calls and plans."""

    @abstractmethod
    def _describe(self) -> str:
        """The text of `ctorch.describe`."""

    @abstractmethod
    def _programs(self) -> list[tuple[str, Program]]:
        """The latest call's programs, each with a title, for `ctorch.draw`."""

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy starts without plans. A decorated function is known by its name, like any."""
        from ctorch.plan import compile

        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return functools.partial(compile, **self._settings._asdict()), (self._function,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def _name(self) -> str:
        return getattr(self._function, "__qualname__", type(self._function).__name__)

    def _warn(self, fault: str) -> None:
        line = users_line()
        message = f"compile: {self._name} {fault}"
        warnings.warn_explicit(message, RecompileWarning, line.file, line.number)


_all: WeakSet[CompiledFunction] = WeakSet()


def reset_all() -> None:
    """Make every compiled function forget its calls and plans."""
    for function in list(_all):
        function._reset()


def is_intercepted(mode: Mode) -> bool:
    """Whether something other than a profiler, such as a capture, has to see each op."""
    return mode.interceptor is not None and active_interceptors() != active_profiles()
