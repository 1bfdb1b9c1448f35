"""What is known about ctorch, NumPy and the standard library, whose code is not searched."""

from __future__ import annotations

import io
import os
import random
import sys
import threading
import weakref
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, SimpleNamespace
from typing import Any

import numpy as np

from ctorch.plan._namespaces import ABSENT

_STANDARD_FOLDER = os.path.dirname(os.__file__)
# Their objects pass calls on to what they hold.
_WRAPPERS = ("collections", "contextlib", "functools")


def is_library(module: Mapping[str, Any]) -> bool:
    """Whether the code with these globals depends on nothing but what it is given."""
    package, file = str(module.get("__name__")).partition(".")[0], module.get("__file__") or ""
    is_standard = file.startswith(_STANDARD_FOLDER) or not file.endswith(".py")
    return package in ("ctorch", "numpy") or (package in sys.stdlib_module_names and is_standard)


def is_library_class(kind: type) -> bool:
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    if kind.__module__ in ("abc", "types") and module.get(kind.__name__) is not kind:
        return False  # made there for somebody else
    return is_library(module)


def is_library_callable(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    module = getattr(function, "__module__", None) or ""
    return is_library(getattr(sys.modules.get(module), "__dict__", {}))


def reads_all_attributes(kind: type) -> bool:
    """Whether a library class's methods may read any attribute on behalf of their caller."""
    is_interface = kind.__module__ == "collections.abc" or kind is AbstractContextManager
    return kind.__module__.partition(".")[0] in ("ctorch", *_WRAPPERS) and not is_interface


def holds_settings(value: object) -> bool:
    """Whether its attributes are all that there is to it."""
    return isinstance(value, Namespace | SimpleNamespace | threading.local) or is_dataclass(value)


def is_stream(value: object) -> bool:
    """Whether it gives something else each time that it is asked."""
    if isinstance(value, Iterator):
        return not isinstance(value, io.IOBase)
    return isinstance(value, random.Random | np.random.Generator | np.random.RandomState)


def wrapped_by(value: Any) -> tuple[Any, ...] | None:
    """What a built-in wrapper stands for, for as long as it lives; None if it is no wrapper."""
    if type(value) in weakref.ProxyTypes:
        try:
            return (value.__repr__.__self__,)
        except ReferenceError:
            return ()
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, BuiltinFunctionType | MethodWrapperType):
        return (value.__self__,)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    return None


def content_reader(value: Any) -> Callable[[], Any] | None:
    """For a built-in holder whose content can change, the way to that."""
    if isinstance(value, ContextVar):
        return partial(_value_of, value)
    return value if isinstance(value, weakref.ref) else None


def _value_of(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return ABSENT


def callables_in(function: FunctionType) -> list[Any]:
    """What a library's closure may call, as a decorator or a transform does."""
    held = [vars(function).get(name) for name in ("__wrapped__", "registry")]
    for cell in function.__closure__ or ():
        try:
            held += [cell.cell_contents] * callable(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return [each for each in held if each is not None]
