"""What stands for the tensors that a captured call returns or gives to other tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ctorch.plan._arguments import map_leaves

# A run has two lists of tensors: those that the call finds, and those that it makes.
GIVEN, MADE = range(2)


class Reference:
    __slots__ = ("pool", "position")

    def __init__(self, pool: int, position: int) -> None:
        self.pool, self.position = pool, position


def resolved(tree: Any, pools: Sequence[Sequence[Any]]) -> Any:
    """A copy of the pytree, with what each reference stands for in this run."""
    if type(tree) is Reference:
        return pools[tree.pool][tree.position]
    if tree is None:
        return None
    return map_leaves(
        lambda leaf: pools[leaf.pool][leaf.position] if type(leaf) is Reference else leaf, tree
    )
