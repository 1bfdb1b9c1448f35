"""The functions that flatten and map pytrees, with PyTorch's names and arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any, TypeAlias

from ctorch.frontend.core.pytree.nodes import KeyPath, Template
from ctorch.frontend.core.pytree.spec import LEAF, NodeTypes, TreeSpec

IsLeaf: TypeAlias = Callable[[Any], bool] | None
Selector: TypeAlias = type | UnionType | tuple[type, ...] | Callable[[Any], bool]


class Walker:
    """Walks the containers for whose class `node_types` has an answer. All else is a leaf.

    Every method takes `is_leaf`, a predicate that picks containers to leave unopened.
    """

    def __init__(self, node_types: NodeTypes) -> None:
        self._node_types = node_types

    def tree_is_leaf(self, tree: Any, is_leaf: IsLeaf = None) -> bool:
        """Whether `tree` is a single leaf."""
        return bool(is_leaf and is_leaf(tree)) or self._node_types(type(tree)) is None

    def tree_flatten(self, tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
        """The leaves in order, and the structure that can hold them again."""
        leaves: list[Any] = []
        entries: list[Any] = []
        self._flatten((tree,), is_leaf, leaves, entries)
        return leaves, TreeSpec.of_entries(tuple(entries), self._node_types)

    def _flatten(self, trees: Any, is_leaf: IsLeaf, leaves: list[Any], entries: list[Any]) -> None:
        node_types = self._node_types
        for tree in trees:  # looping here saves a call for each leaf
            node = node_types(type(tree))
            if node is None or (is_leaf is not None and is_leaf(tree)):
                leaves.append(tree)
                entries += LEAF
                continue
            children, context = node.flatten_fn(tree)
            if type(context) is Template:
                context = context.emptied()
            entries += (type(tree), context, len(children))
            self._flatten(children, is_leaf, leaves, entries)

    def tree_structure(self, tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
        """The structure of `tree`."""
        return self.tree_flatten(tree, is_leaf)[1]

    def tree_iter(self, tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
        """An iterator over the leaves."""
        node = self._node_types(type(tree))
        if node is None or (is_leaf is not None and is_leaf(tree)):
            yield tree
        else:
            for child in node.flatten_fn(tree)[0]:
                yield from self.tree_iter(child, is_leaf)

    def tree_leaves(self, tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
        """The leaves in order."""
        return list(self.tree_iter(tree, is_leaf))

    def tree_map(
        self, func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None
    ) -> Any:
        """A copy of `tree` with `func` applied to each leaf.

        `func` also gets what each of `rests` has in the place of that leaf.
        """
        if rests:
            leaves, spec = self.tree_flatten(tree, is_leaf)
            return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))
        return self._map(func, tree, is_leaf)

    def _map(self, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf) -> Any:
        node = self._node_types(type(tree))
        if node is None or (is_leaf is not None and is_leaf(tree)):
            return func(tree)
        children, context = node.flatten_fn(tree)
        return node.unflatten_fn([self._map(func, child, is_leaf) for child in children], context)

    def tree_map_(
        self, func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None
    ) -> Any:
        """Call `func` as `tree_map` does, for its effects, and return `tree` itself."""
        leaves, spec = self.tree_flatten(tree, is_leaf)
        for arguments in zip(leaves, *map(spec.flatten_up_to, rests), strict=True):
            func(*arguments)
        return tree

    def tree_map_only(
        self, selector: Selector, /, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None
    ) -> Any:
        """`tree_map` for the leaves that `selector`, a class or a predicate, picks."""
        return self._map(_only(selector, func), tree, is_leaf)

    def tree_map_only_(
        self, selector: Selector, /, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None
    ) -> Any:
        """`tree_map_` for the leaves that `selector`, a class or a predicate, picks."""
        return self.tree_map_(_only(selector, func), tree, is_leaf=is_leaf)

    def tree_all(self, pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
        """Whether `pred` holds for every leaf."""
        return all(map(pred, self.tree_iter(tree, is_leaf)))

    def tree_any(self, pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
        """Whether `pred` holds for some leaf."""
        return any(map(pred, self.tree_iter(tree, is_leaf)))

    def tree_leaves_with_path(self, tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
        """The leaves in order, each after the keys that lead to it."""
        node = self._node_types(type(tree))
        if node is None or (is_leaf is not None and is_leaf(tree)):
            return [((), tree)]
        return [
            ((key, *path), leaf)
            for key, child in zip(node.keys(tree), node.flatten_fn(tree)[0], strict=True)
            for path, leaf in self.tree_leaves_with_path(child, is_leaf)
        ]

    def tree_flatten_with_path(
        self, tree: Any, is_leaf: IsLeaf = None
    ) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
        """`tree_flatten`, with each leaf after the keys that lead to it."""
        return self.tree_leaves_with_path(tree, is_leaf), self.tree_structure(tree, is_leaf)

    def tree_map_with_path(
        self, func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None
    ) -> Any:
        """`tree_map`, where `func` first gets the keys that lead to the leaf."""
        paths = (path for path, _ in self.tree_leaves_with_path(tree, is_leaf))
        return self.tree_map(lambda *each: func(next(paths), *each), tree, *rests, is_leaf=is_leaf)


def _only(selector: Selector, func: Callable[[Any], Any]) -> Callable[[Any], Any]:
    if isinstance(selector, type | tuple | UnionType):
        classes = selector
        return lambda leaf: func(leaf) if isinstance(leaf, classes) else leaf
    return lambda leaf: func(leaf) if selector(leaf) else leaf
