"""The pieces of a module's `repr`."""

from __future__ import annotations

from collections.abc import Iterable


def settings(module: object, *names: str) -> str:
    """`name=value` for each of these attributes."""
    return ", ".join(f"{name}={getattr(module, name)}" for name in names)


def changed_settings(module: object, **defaults: object) -> str:
    """Format the attributes that differ from their `defaults`, as `name=value`."""
    return settings(module, *(name for name in defaults if getattr(module, name) != defaults[name]))


def listed(*parts: object) -> str:
    """The parts that are not empty, between commas."""
    return ", ".join(filter(None, map(str, parts)))


def outline(name: str, extra: str, children: Iterable[tuple[str, str]]) -> str:
    """`name(extra)`, with an indented line for each (label, text) in `children`."""
    lines = [f"({label}): {text}" for label, text in children]
    if not lines and "\n" not in extra:
        return f"{name}({extra})"
    body = "\n".join(["", *extra.splitlines(), *lines]).replace("\n", "\n  ")
    return f"{name}({body}\n)"
