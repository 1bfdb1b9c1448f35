import dataclasses
import gc
import weakref
from collections import Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from collections.abc import MutableMapping

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import _pytree as theirs

import ctorch
from ctorch.frontend.core.pytree import containers
from ctorch.utils import _pytree as ours

Pair = namedtuple("Pair", "left right")


def grown(children):
    lists = st.lists(children, max_size=3)
    dicts = st.dictionaries(st.sampled_from(["a", "b", 0]), children)
    return st.one_of(
        *[lists.map(kind) for kind in (list, tuple, deque)],
        *[dicts.map(kind) for kind in (dict, OrderedDict, lambda each: defaultdict(list, each))],
        st.builds(Pair, children, children),
    )


trees = st.recursive(st.none() | st.integers(0, 3) | st.just("text"), grown, max_leaves=8)


@given(trees, trees)
def test_pytrees_behave_as_in_pytorch(tree, other):
    def observed(library):
        leaves, spec = library.tree_flatten(tree)
        paths = library.tree_flatten_with_path(tree)[0]
        return [
            leaves,
            (spec.num_leaves, spec.num_nodes, [each.num_nodes for each in spec.children()]),
            repr(library.tree_unflatten(leaves, spec)),
            spec == library.tree_structure(other),
            [(library.keystr(path), library.key_get(tree, path)) for path, _ in paths],
            repr(library.tree_map(lambda a, b: [a, b], tree, tree)),
            repr(library.tree_map_only(int, str, tree)),
            repr(library.tree_map_with_path(lambda path, _: library.keystr(path), tree)),
            library.tree_leaves(tree, is_leaf=lambda each: type(each) is list),
        ]

    assert observed(ours) == observed(theirs)
    assert {ours.tree_structure(tree): 1}[ours.tree_structure(ours.tree_map(str, tree))] == 1


def test_sizes_and_named_results_are_containers():
    def counts(library, pytree):
        x = library.ones(2, 3)
        values = x.shape, x.max(0), x.sort(), Counter("ab"), Record(1, 2)
        return [
            (len(pytree.tree_leaves(each)), type(pytree.tree_map(id, each)) is tuple)
            for each in values
        ]

    assert counts(ctorch, ours) == counts(torch, theirs)


def test_further_trees_match_by_key_and_may_be_deeper():
    assert ours.tree_map(lambda a, b: (a, b), {"a": 1, "b": 2}, {"b": [3], "a": 4}) == {
        "a": (1, 4),
        "b": (2, [3]),
    }
    for first, second in [([1], (1,)), ([1], [1, 2]), ({"a": 1}, {"b": 1})]:
        with pytest.raises(ValueError, match="differ in structure"):
            ours.tree_map(max, first, second)
    with pytest.raises(ValueError, match="got 1 leaves"):
        ours.tree_unflatten([1], ours.tree_structure([1, 2]))


def test_a_class_becomes_a_container_when_it_is_registered():
    class Box:
        def __init__(self, item):
            self.item = item

    assert ours.tree_is_leaf(Box(1)) and containers.tree_is_leaf(Box(1))
    functions = (lambda box: ([box.item], ["context"])), (lambda items, _: Box(*items))
    ours.register_pytree_node(Box, *functions, serialized_type_name="Box")
    assert ours.tree_map(str, Box(1)).item == containers.tree_map(str, Box(1)).item == "1"
    assert len({ours.tree_structure(Box(1)), ours.tree_structure(Box(2))}) == 1
    with pytest.raises(ValueError, match="already registered"):
        ours.register_pytree_node(Box, *functions)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    first: object
    second: object


class Items(list):
    pass


class Table(MutableMapping):
    def __init__(self, **entries):
        self.entries = entries

    def __getitem__(self, key):
        return self.entries[key]

    def __setitem__(self, key, value):
        self.entries[key] = value

    def __delitem__(self, key):
        del self.entries[key]

    def __iter__(self):
        return iter(self.entries)

    def __len__(self):
        return len(self.entries)


@pytest.mark.parametrize(
    "make",
    [
        Record,
        lambda a, b: Items([a, b]),
        *[lambda a, b, kind=kind: kind(a=a, b=b) for kind in (Counter, UserDict, Table)],
    ],
)
def test_ctorch_itself_opens_any_container(make):
    tree = make(1, 2)
    leaves, spec = containers.tree_flatten(tree)
    for doubled in containers.tree_map(lambda x: 2 * x, tree), spec.unflatten([2, 4]):
        assert doubled == make(2, 4) and type(doubled) is type(tree)
    assert leaves == [1, 2] and tree == make(1, 2)
    assert spec == containers.tree_structure(make(3, 4))


def test_a_structure_keeps_attributes_but_no_leaf():
    state = OrderedDict(weight=ctorch.ones(1))
    state._metadata = "kept"
    spec, weight = containers.tree_structure(state), weakref.ref(state["weight"])
    del state
    gc.collect()
    assert weight() is None and spec.unflatten([1])._metadata == "kept"
