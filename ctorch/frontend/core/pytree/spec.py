"""The structure of a pytree, without its leaves."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from ctorch.frontend.core.pytree.nodes import NodeType, Template, registered_node_type

NodeTypes: TypeAlias = Callable[[type], NodeType | None]

LEAF = (None, None, 0)


class TreeSpec:
    """The containers of a pytree. Two are equal if their classes, sizes and keys are."""

    __slots__ = ("_entries", "_node_types")

    _entries: tuple[Any, ...]

    def __init__(self, type: Any, context: Any, children_specs: Sequence[TreeSpec]) -> None:
        # The class, context and child count of each node, parents first. One flat tuple is
        # quicker to build, hash and compare than a tree of objects.
        outermost = (context if type is namedtuple else type, context, len(children_specs))
        self._entries = (*outermost, *(each for spec in children_specs for each in spec._entries))
        self._node_types: NodeTypes = registered_node_type

    @classmethod
    def of_entries(cls, entries: tuple[Any, ...], node_types: NodeTypes) -> TreeSpec:
        """The structure with these flat `entries`, whose containers `node_types` can open."""
        spec = cls.__new__(cls)
        spec._entries, spec._node_types = entries, node_types
        return spec

    @property
    def type(self) -> Any:
        """The class of the outermost container; None for a leaf."""
        return self._entries[0]

    @property
    def context(self) -> Any:
        """What the outermost container holds besides its children, such as a dict's keys."""
        return self._entries[1]

    @property
    def num_children(self) -> int:
        """The number of items in the outermost container."""
        return int(self._entries[2])

    @property
    def num_nodes(self) -> int:
        """The number of containers and leaves."""
        return len(self._entries) // 3

    @property
    def num_leaves(self) -> int:
        """The number of leaves."""
        return self._entries[::3].count(None)

    def is_leaf(self) -> bool:
        """Whether the whole tree is a single leaf."""
        return self.type is None

    def children(self) -> list[TreeSpec]:
        """The structure of each item in the outermost container."""
        children, end = [], 3
        for _ in range(self.num_children):
            start, unread = end, 1
            while unread:
                unread += self._entries[end + 2] - 1
                end += 3
            children.append(self.of_entries(self._entries[start:end], self._node_types))
        return children

    children_specs = property(children)

    def child(self, index: int) -> TreeSpec:
        """The structure of item number `index` in the outermost container."""
        return self.children()[index]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """A pytree of this structure that holds `leaves`."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(
                f"tree_unflatten: got {len(leaves)} leaves for a structure that holds "
                f"{self.num_leaves}: {self}"
            )
        return self._build(iter(self._entries), iter(leaves))

    def _build(self, entries: Iterator[Any], leaves: Iterator[Any]) -> Any:
        kind, context, count = next(entries), next(entries), next(entries)
        if kind is None:
            return next(leaves)
        children = [self._build(entries, leaves) for _ in range(count)]
        return self._node_type(kind).unflatten_fn(children, context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """What `tree` has in the place of each leaf, be it a leaf or a subtree.

        Dicts match if they have the same keys, in any order.
        """
        if self.is_leaf():
            return [tree]
        keys = self._dict_keys()
        if keys is not None and isinstance(tree, dict) and tree.keys() == set(keys):
            children = [tree[key] for key in keys]
        else:
            is_alike = type(tree) is self.type
            children, context = (
                self._node_type(self.type).flatten_fn(tree) if is_alike else ([], None)
            )
            if not is_alike or len(children) != self.num_children or context != self.context:
                raise ValueError(
                    f"the pytrees differ in structure: expected {self}, but got a "
                    f"{type(tree).__name__}" + (f" of {len(children)} items" if is_alike else "")
                )
        pairs = zip(self.children(), children, strict=True)
        return [subtree for spec, child in pairs for subtree in spec.flatten_up_to(child)]

    def _dict_keys(self) -> list[Any] | None:
        if self.type is defaultdict:
            return list(self.context[1])
        if type(self.context) is Template:
            return self.context.keys
        return self.context if self.type in (dict, OrderedDict) else None

    def _node_type(self, kind: Any) -> NodeType:
        node = self._node_types(kind)
        assert node is not None
        return node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeSpec) and self._entries == other._entries

    def __hash__(self) -> int:
        return hash(self._entries[::3])  # the classes alone, since a context may be a list

    def __repr__(self) -> str:
        if self.is_leaf():
            return "*"
        return f"TreeSpec({self.type.__name__}, {self.context}, {self.children()})"
