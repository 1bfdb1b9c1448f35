"""Values on their way between C and Python: handles, arrays, text and arguments."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

from ctorch.dispatch import ALL_DTYPES, dtype
from ctorch.frontend.tensor import Tensor

Pointer: TypeAlias = Any  # as C gave it, perhaps NULL
Out: TypeAlias = Any  # where a result goes; not NULL

Kind = TypeVar("Kind")
Function = TypeVar("Function", bound=Callable[..., None])

EXPORTED: list[Callable[..., None]] = []


class c:
    """cffi's view of the library. `connection.connect` fills it in."""

    ffi: Any
    lib: Any


class HandleError(Exception):
    """A handle is NULL, released or of another kind."""


class ShortBufferError(Exception):
    """A buffer of the caller's is too short."""


class CallbackError(Exception):
    """A callback of the caller's failed."""


class ExitingError(Exception):
    """What a call needs has been torn down."""


def exported(function: Function) -> Function:
    """Make this the body of `ctorch_<its name>`. Annotations say how to convert the arguments."""
    EXPORTED.append(function)
    return function


# Handles. Each is a serial number, so that a stale one can never stand for a newer object.

owned: dict[int, Any] = {}
_next_number = itertools.count(16, 16).__next__  # aligned, as C requires of pointers


def new_handle(value: object) -> Pointer:
    """A handle that owns `value`; NULL for None."""
    if value is None:
        return c.ffi.NULL
    number = _next_number()
    owned[number] = value
    return c.ffi.cast("void *", number)


def number_of(handle: Pointer) -> int:
    return int(c.ffi.cast("uintptr_t", handle))


def held(kind: type[Kind], handle: Pointer, name: str) -> Kind:
    """What the handle in parameter `name` owns."""
    value = owned.get(number_of(handle))
    if isinstance(value, kind):
        return value
    if value is not None:
        raise HandleError(f"`{name}` holds a {type(value).__name__}, not a {kind.__name__}")
    raise HandleError(f"`{name}` " + ("was released, or is no handle" if handle else "is NULL"))


def release(kind: type[Kind], handle: Pointer, name: str) -> Kind:
    """End a handle, and return what it owned."""
    value = held(kind, handle, name)
    if owned.pop(number_of(handle), None) is None:
        raise HandleError(f"`{name}` was released by another thread")
    return value


# Arrays and text


def not_null(pointer: Pointer, name: str) -> Pointer:
    if not pointer:
        raise ValueError(f"`{name}` is NULL")
    return pointer


def array_at(pointer: Pointer, count: int, name: str) -> Any:
    """`count` elements, to read or assign."""
    if not 0 <= count < 2**31:
        raise ValueError(f"`{name}` cannot have {count} elements")
    return not_null(pointer, name)[0:count] if count else []


def tensors_at(pointer: Pointer, count: int, name: str) -> list[Tensor]:
    handles = enumerate(array_at(pointer, count, name))
    return [held(Tensor, handle, f"{name}[{index}]") for index, handle in handles]


def give(places: Any, values: Iterable[object]) -> None:
    """Fill an array with new handles."""
    for index, value in enumerate(values):
        places[index] = new_handle(value)


def text_at(pointer: Pointer, name: str) -> str:
    return os.fsdecode(c.ffi.string(not_null(pointer, name)))


def fill(buffer: Pointer, capacity: int, length: Pointer, values: Sequence[int] | str) -> None:
    """Give a result of varying length."""
    elements = values.encode() + b"\0" if isinstance(values, str) else values
    if length:
        length[0] = len(elements)
    if capacity < len(elements):
        raise ShortBufferError(f"the buffer holds {capacity} elements, and needs {len(elements)}")
    if elements:
        not_null(buffer, "the buffer")[0 : len(elements)] = elements


# Dtypes and arguments


def code_of(element: dtype) -> int:
    return getattr(c.lib, f"CTORCH_{element.name.upper()}")


def dtype_of(code: int, name: str) -> dtype:
    if code not in _dtypes_by_code():
        raise ValueError(f"`{name}` is {code}, which is no ctorch_dtype")
    return _dtypes_by_code()[code]


@cache
def _dtypes_by_code() -> dict[int, dtype]:
    return {code_of(each): each for each in ALL_DTYPES}


def arguments_at(pointer: Pointer, count: int, name: str) -> tuple[list[Any], dict[str, Any]]:
    """An array of `ctorch_arg`, as those without a name and those with one."""
    positional, named = [], {}
    for index, arg in enumerate(array_at(pointer, count, name)):
        value = _value_of(arg, f"{name}[{index}]")
        if not arg.name:
            positional.append(value)
        elif (keyword := text_at(arg.name, name)) in named:
            raise TypeError(f"`{name}` has {keyword!r} twice")
        else:
            named[keyword] = value
    return positional, named


def options_at(pointer: Pointer, count: int) -> dict[str, Any]:
    positional, named = arguments_at(pointer, count, "options")
    if positional:
        raise TypeError("every option needs a name; use ctorch_arg_named")
    return named


def _value_of(arg: Any, name: str) -> Any:
    match arg.kind:
        case c.lib.CTORCH_ARG_TENSOR:
            return held(Tensor, arg.pointer, name)
        case c.lib.CTORCH_ARG_NONE:
            return None
        case c.lib.CTORCH_ARG_BOOL:
            return bool(arg.integer)
        case c.lib.CTORCH_ARG_INT:
            return arg.integer
        case c.lib.CTORCH_ARG_FLOAT:
            return arg.real
        case c.lib.CTORCH_ARG_STRING:
            return text_at(c.ffi.cast("char *", arg.pointer), name)
        case c.lib.CTORCH_ARG_DTYPE:
            return dtype_of(arg.integer, name)
        case c.lib.CTORCH_ARG_INTS:
            return tuple(array_at(c.ffi.cast("int64_t *", arg.pointer), arg.integer, name))
        case c.lib.CTORCH_ARG_LIST:
            items, named = arguments_at(c.ffi.cast("ctorch_arg *", arg.pointer), arg.integer, name)
            if items and named:
                raise TypeError(f"name all the items of `{name}`, or none")
            return named or tuple(items)
    raise ValueError(f"`{name}` has the unknown kind {arg.kind}")
