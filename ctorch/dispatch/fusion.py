"""What a device that generates code offers, so that ctorch can fuse its plans."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from ctorch.dispatch.contract import Handle, Kernel
from ctorch.dispatch.expression import Derivation, Target
from ctorch.dispatch.spec import Shape, Spec


class Reduced(NamedTuple):
    """The reduction that ends a group: the op `name`, over `dims` of an operand of `shape`."""

    name: str
    shape: Shape
    dims: Shape


class Fuser(ABC):
    """Makes one kernel of a group of pointwise ops, which may end in one of its `reductions`."""

    target: Target
    reductions: Collection[str]

    @abstractmethod
    def replaces(self, kernel: Kernel) -> bool:
        """Whether a group may take in an op that `kernel` would otherwise serve."""

    @abstractmethod
    def kernel(
        self, derivation: Derivation, result: Spec, reduced: Reduced | None
    ) -> Callable[..., Handle]:
        """The function that takes a handle for each of a group's operands, and gives its result."""
