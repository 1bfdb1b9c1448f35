"""All that must be equal for two calls to share a recording."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Hashable
from itertools import chain, repeat
from operator import attrgetter, call, is_
from pathlib import PurePath
from typing import Any
from weakref import ref

import numpy as np

from ctorch.dispatch import device, dtype
from ctorch.frontend.autograd.graph import AccumulateGrad
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.core.defaults import default_device, get_default_dtype
from ctorch.frontend.core.memory_formats import memory_format
from ctorch.frontend.core.modes import Mode, is_inference_mode_enabled
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.tensor import Tensor
from ctorch.plan._arguments import has_identity
from ctorch.plan._compiler import kernel_settings
from ctorch.plan._errors import refusal

_fields_of = attrgetter("_grad", "_key", "_history", "_version_counter", "__class__")
_hooks_of = attrgetter("hooks")
_PLAIN = (
    *(type(None), str, bytes, numbers.Number, np.generic, enum.Enum, range, PurePath, type(...)),
    *(dtype, device, memory_format, frozenset),
)
_INEXACT = (float, complex, np.inexact)
_handle_of, _counter_of = attrgetter("_handle"), attrgetter("_version_counter")


def is_plain(value: object) -> bool:
    """Whether `value` cannot change, and means the same as anything of its type that equals it."""
    return issubclass(type(value), _PLAIN)


def outline(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Hashable, list[Tensor], list[Any]]:
    """A key for all of the arguments but their tensors, the tensors, and the other objects.

    Those objects count by identity, so whoever keeps the key must keep them too.
    """
    if not kwargs and all(map(isinstance, args, repeat(Tensor))):
        return len(args), list(args), []
    leaves, structure = containers.tree_flatten((args, kwargs), has_identity)
    tensors: list[Tensor] = []
    objects: list[Any] = []
    keys = tuple([_leaf_key(each, tensors, objects) for each in leaves])
    return (structure, keys), tensors, objects


def _leaf_key(leaf: Any, tensors: list[Tensor], objects: list[Any]) -> Any:
    if isinstance(leaf, Tensor):
        tensors.append(leaf)
        return Tensor
    if is_plain(leaf):  # `repr` tells 0.0 from -0.0, and finds a NaN again
        return type(leaf), repr(leaf) if isinstance(leaf, _INEXACT) else leaf
    if isinstance(leaf, slice):
        return slice, repr(leaf)
    if isinstance(leaf, set):
        return set, frozenset(leaf)
    if isinstance(leaf, np.ndarray):
        raise refusal(
            "compile: static=True cannot take a NumPy array, since a plan would keep its values",
            "Pass ctorch.from_numpy(array), or leave out static=True",
        )
    objects.append(leaf)
    return id(leaf)


def modes_key(mode: Mode) -> Hashable:
    autocast = mode.autocast and tuple(mode.autocast.items())
    overrides = mode.overrides and (mode.overrides.of_arguments, bool(mode.overrides.modes))
    grad = mode.grad, is_inference_mode_enabled()
    return grad, autocast, overrides, get_default_dtype(), default_device(), kernel_settings()


def tensors_key(tensors: list[Tensor]) -> tuple[Any, ...]:
    """All that a plan knows of these tensors. Their gradients are added to the list."""
    layouts: list[Any] = []
    for tensor in tensors:
        key, grad = tensor._key, tensor._grad
        if grad is not None and grad._grad is None:
            tensors.append(grad)
        backend, handle = key.backend, tensor._handle
        strides = backend.is_contiguous(handle) or backend.strides(handle)
        tracking = tensor._history and _tracking(tensor)
        layouts += (key, handle.shape, strides, tracking, grad is None, type(tensor))
    return layouts, _sharing(tensors)


class Sighting:
    """The tensors of a call that fitted a key, by which the next call is recognised sooner.

    A model's weights are the same objects from call to call, and there are hundreds. Comparing
    their identities takes a third as long as making their key. No memory is kept alive.
    """

    def __init__(self, arguments: list[Tensor], others: list[Tensor]) -> None:
        self._arguments = tensors_key(list(arguments))
        self._handles = list(map(ref, map(_handle_of, others)))
        self._fields = list(chain.from_iterable(map(_fields_of, others)))
        self._leaves = [each._history for each in others if each._history is not None]
        self._memories = set(map(id, _memories(others)))

    @classmethod
    def of(cls, arguments: list[Tensor], others: list[Tensor]) -> Sighting | None:
        """None, unless the others are plain leaves without gradients."""
        for tensor in others:
            history, is_plain = tensor._history, type(tensor._version_counter) is list
            is_leaf = history is None or type(history) is AccumulateGrad
            if tensor._grad is not None or not (is_plain and is_leaf):
                return None
            if not type(tensor._handle).__weakrefoffset__:
                return None
        sighting = cls(arguments, others)
        return sighting if sighting.matches(arguments, others) else None

    def matches(self, arguments: list[Tensor], others: list[Tensor]) -> bool:
        """If this is true, the tensors have the same key as those that were seen."""
        return (
            all(map(is_, chain.from_iterable(map(_fields_of, others)), self._fields))
            and all(map(is_, map(_handle_of, others), map(call, self._handles)))
            and all(map(is_, map(_hooks_of, self._leaves), repeat(None)))
            and all(each._grad is None for each in arguments)
            and self._memories.isdisjoint(map(id, _memories(arguments)))
            and tensors_key(arguments) == self._arguments
        )


def _memories(tensors: list[Tensor]) -> list[Any]:
    return [*map(_handle_of, tensors), *map(_counter_of, tensors)]


def _tracking(tensor: Tensor) -> Hashable:
    node = tensor._history
    if type(node) is not AccumulateGrad:
        return node_of(tensor) and "computed"
    hooks = node.hooks
    return "leaf" if hooks is None else (*hooks.functions, "leaf", *hooks.after_accumulating)


def _sharing(tensors: list[Tensor]) -> Hashable:
    """Which earlier tensor is the same object, has the same handle, or the same memory."""
    parts = _memories(tensors)
    if len(set(map(id, parts))) == len(parts):
        return None
    first: dict[int, int] = {}
    return tuple([first.setdefault(id(each), at) for at, each in enumerate(tensors + parts)])
