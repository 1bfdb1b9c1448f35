"""Taking over ctorch's functions with `__torch_function__`, and letting others take over yours."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

from ctorch.frontend.core.modes import Function, changed_mode, get_mode
from ctorch.frontend.tensor import overriding, subclasses

__all__ = [
    "TorchFunctionMode",
    "get_default_nowrap_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "wrap_torch_function",
]


def is_tensor_like(inp: object) -> bool:
    """Whether `inp` is a tensor, or of another class that has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def has_torch_function(relevant_args: Iterable[object]) -> bool:
    """Whether a mode, or one of `relevant_args`, would override a call made now."""
    return bool(overriding.active_modes() or overriding.overriding(relevant_args))


def has_torch_function_unary(argument: object, /) -> bool:
    """`has_torch_function` for one argument."""
    return has_torch_function((argument,))


def has_torch_function_variadic(*arguments: object) -> bool:
    """`has_torch_function` for arguments that are passed one by one."""
    return has_torch_function(arguments)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[object], *args: Any, **kwargs: Any
) -> Any:
    """Let a mode, or one of `relevant_args`, compute `public_api(*args, **kwargs)`."""
    return overriding.dispatch(public_api, None, relevant_args, args, kwargs)


def wrap_torch_function(
    dispatcher: Callable[..., Iterable[object]],
) -> Callable[[Function], Function]:
    """A decorator that lets a function be overridden by the arguments that `dispatcher` returns."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            return overriding.dispatch(public, function, dispatcher(*args, **kwargs), args, kwargs)

        return public

    return decorate


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """The functions whose results `Tensor.__torch_function__` does not convert to the subclass."""
    return subclasses.nowrap_functions()


class TorchFunctionMode:
    """Inside a `with` block, its `__torch_function__` gets every call that this thread makes."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Compute `func(*args, **kwargs)`. This mode does not see the calls that it makes."""
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        block = _opened(self)
        block.__enter__()
        self._blocks().append(block)
        return self

    def __exit__(self, *exception: object) -> None:
        self._blocks().pop().__exit__(None, None, None)

    def _blocks(self) -> list[AbstractContextManager[None]]:
        # Subclasses rarely call `super().__init__()`.
        return vars(self).setdefault("_open_blocks", [])


class _Watcher:
    """Lives for as long as a mode's block, which the mode itself may outlive."""


@contextmanager
def _opened(mode: TorchFunctionMode) -> Iterator[None]:
    watcher = _Watcher()
    subclasses.watch(watcher, everything=True)
    outer = get_mode().overrides
    inner = outer and outer._replace(modes=(*outer.modes, mode))
    with overriding.seeing_plain_calls(mode), changed_mode(overrides=inner):
        yield
