"""Arguments and results: tensors and plain values, in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ctorch.frontend.core.pytree import containers, is_record
from ctorch.nn.modules.module import Module


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map`, for which a dataclass that has an identity is a leaf."""
    return containers.tree_map(function, tree, is_leaf=has_identity)


def leaves_of(tree: Any) -> list[Any]:
    """`tree_leaves`, for which a dataclass that has an identity is a leaf."""
    return containers.tree_leaves(tree, has_identity)


def has_identity(container: Any) -> bool:
    """Whether this is a dataclass that holds a module, as a trainer does, rather than data."""
    if isinstance(container, tuple | list) or not is_record(container):
        return False
    return any(isinstance(each, Module) for each in getattr(container, "__dict__", {}).values())
