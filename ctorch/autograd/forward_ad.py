"""Forward-mode derivatives by hand: pair tensors with tangents, compute, and read the tangents."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.forward import Dual

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]

_level: ContextVar[Dual | None] = ContextVar("ctorch_dual_level", default=None)


class UnpackedDualTensor(NamedTuple):
    """A tensor's value as `primal`, and its `tangent` or None."""

    primal: Tensor
    tangent: Tensor | None


@contextmanager
def dual_level() -> Iterator[int]:
    """A block within which `make_dual` works and tangents can be read."""
    if _level.get() is not None:
        raise RuntimeError("dual_level: these blocks do not nest; nest ctorch.func.jvp instead")
    level = Dual()
    token = _level.set(level)
    try:
        with level.entered():
            yield 0
    finally:
        _level.reset(token)
        level.is_open = False


def make_dual(tensor: Tensor, tangent: Tensor) -> Tensor:
    """`tensor`, carrying `tangent` through every op that it enters."""
    if (level := _level.get()) is None:
        raise RuntimeError("make_dual: call it inside `with dual_level():`")
    return level.pair("make_dual", tensor, tangent)


def unpack_dual(tensor: Tensor) -> UnpackedDualTensor:
    """The value of `tensor`, and its tangent or None."""
    level = _level.get()
    if level is None or not level.owns(tensor):
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(level.unwrap(tensor), level.tangent_of(tensor))
