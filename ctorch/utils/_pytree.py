"""Pytrees under PyTorch's names. As there, a class that nobody registered is a leaf."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from ctorch.frontend.core.pytree import TreeSpec, registered
from ctorch.frontend.core.pytree.nodes import (
    SUPPORTED_NODES,
    GetAttrKey,
    KeyEntry,
    KeyPath,
    MappingKey,
    SequenceKey,
    register_pytree_node,
)

__all__ = [
    "SUPPORTED_NODES",
    "Context",
    "GetAttrKey",
    "KeyEntry",
    "KeyPath",
    "MappingKey",
    "PyTree",
    "SequenceKey",
    "TreeSpec",
    "key_get",
    "keystr",
    "register_pytree_node",
    "tree_all",
    "tree_any",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_is_leaf",
    "tree_iter",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_",
    "tree_map_only",
    "tree_map_only_",
    "tree_map_with_path",
    "tree_structure",
    "tree_unflatten",
]

PyTree: TypeAlias = Any
Context: TypeAlias = Any

tree_all = registered.tree_all
tree_any = registered.tree_any
tree_flatten = registered.tree_flatten
tree_flatten_with_path = registered.tree_flatten_with_path
tree_is_leaf = registered.tree_is_leaf
tree_iter = registered.tree_iter
tree_leaves = registered.tree_leaves
tree_leaves_with_path = registered.tree_leaves_with_path
tree_map = registered.tree_map
tree_map_ = registered.tree_map_
tree_map_only = registered.tree_map_only
tree_map_only_ = registered.tree_map_only_
tree_map_with_path = registered.tree_map_with_path
tree_structure = registered.tree_structure


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    """A pytree of the structure `treespec` that holds `leaves`."""
    if not isinstance(treespec, TreeSpec):
        raise TypeError(
            f"tree_unflatten: expected the leaves and then a TreeSpec, but the second argument is "
            f"a {type(treespec).__name__}"
        )
    return treespec.unflatten(leaves)


def keystr(kp: KeyPath) -> str:
    """The path `kp` as Python would spell it, such as `[0]['weight']`."""
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    """What the path `kp` leads to within `obj`."""
    for key in kp:
        obj = key.get(obj)
    return obj
