"""Device names. Naming a device loads nothing; putting a tensor on it does."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeAlias

# The devices of the enclosing `with` blocks, the innermost last.
entered: ContextVar[tuple[device, ...]] = ContextVar("ctorch_devices", default=())


class device:
    """Where a tensor lives: `device("cpu")`, `device("cuda:1")` or `device("cuda", 1)`.

    A bare index is one of the accelerator's. In a `with` block, it is where new tensors are made.
    """

    __slots__ = ("type", "index")
    _interned: ClassVar[dict[tuple[str, int | None], device]] = {}
    # Set by the frontend, which knows what the host is.
    _accelerator_type: ClassVar[Callable[[], str | None]]

    type: str
    index: int | None

    def __new__(cls, type: DeviceLike, index: int | None = None) -> device:
        if isinstance(type, device) and index is None:
            return type
        if isinstance(type, int) and not isinstance(type, bool) and index is None:
            if (accelerator := cls._accelerator_type()) is None:
                raise RuntimeError(f"device: no accelerator is available to have the index {type}")
            return cls(accelerator, type)
        if not isinstance(type, str):
            raise TypeError(f"device: expected a name such as 'type' or 'type:0', got {type!r}")
        known = cls._interned.get((type, index))
        if known is not None:
            return known
        name = type if index is None else f"{type}:{index}"
        match = re.fullmatch(r"([a-z][a-z0-9_]*)(?::(\d+))?", name)
        if match is None:
            raise RuntimeError(f"device: {name!r} is not a name such as 'type' or 'type:0'")
        made = super().__new__(cls)
        made.type, made.index = match[1], None if match[2] is None else int(match[2])
        return cls._interned.setdefault((made.type, made.index), made)

    def __enter__(self) -> Self:
        entered.set((*entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        entered.set(entered.get()[:-1])

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)


DeviceLike: TypeAlias = device | str | int
