"""TorchScript's markers. ctorch always runs Python as it is, so they change nothing.

There is no `trace`, `save` or `load`: use `ctorch.compile` for speed, and `ctorch.onnx` to deploy.
"""

from __future__ import annotations

from typing import Any, Final, TypeVar

__all__ = [
    "Final",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "unused",
]

_Value = TypeVar("_Value")


def is_scripting() -> bool:
    """Whether this code runs as TorchScript, which it never does."""
    return False


def is_tracing() -> bool:
    """Whether TorchScript is tracing this code, which it never is."""
    return False


def script(obj: _Value) -> _Value:
    """Return the function, class or module `obj`, which computes what its script would."""
    return obj


def export(fn: _Value) -> _Value:
    """Return `fn`, since the mark concerns only TorchScript's compiler."""
    return fn


interface = script_if_tracing = unused = export


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    """Return the function that it decorates, with or without arguments."""
    return drop if callable(drop) else export


def annotate(the_type: Any, the_value: _Value) -> _Value:
    """Return `the_value`, since its type concerns only TorchScript's compiler."""
    return the_value
