"""Finding what a captured call uses besides its arguments, so that later calls can follow it."""

from __future__ import annotations

import operator
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NoReturn
from weakref import ref

from ctorch.dispatch import Handle
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd.graph import AccumulateGrad
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.tracking import RemovableHandle, register_hook
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.deferral import CompiledCall, compiling, live
from ctorch.frontend.core.handles import spec_of
from ctorch.frontend.core.modes import uncaptured
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.storage import is_shared
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.optim.optimizer import Optimizer
from ctorch.plan._memory import backend_of
from ctorch.plan._snapshots import TensorState, noting_uses
from ctorch.plan._tracer import Seen, Tracer
from ctorch.plan.static._keys import is_plain
from ctorch.plan.static._references import GIVEN, Reference

WITHOUT_STATIC = "Leave out static=True"


@dataclass(eq=False)
class Watched:
    """A tensor on memory that the call did not make, with its state when it was first seen.

    It may be a passing alias, as from `detach`. That shows only later, when it is gone.
    """

    tensor: ref[Tensor]
    state: TensorState
    is_used: bool = False
    reference: Reference = field(default_factory=lambda: Reference(GIVEN, -1))


@dataclass
class Rate:
    """The learning rate of an optimizer's group, and the tensor that the plan reads it from."""

    optimizer: Optimizer
    group: int
    value: Any
    tensor: Tensor


class WatchingTracer(Tracer, CompiledCall):
    """Also notes the outside tensors, the modules and the optimizers that the call uses."""

    advice = f"{Tracer.advice}, or leave out static=True"

    def __init__(self) -> None:
        super().__init__()
        self.watched: dict[int, Watched] = {}  # by the tensor's id
        self.all_watched: list[Watched] = []  # also those whose id has been used again
        self.flags: list[tuple[ref[Module], bool]] = []  # `training`, when first seen
        self.options: list[tuple[ref[Optimizer], list[dict[str, Any]]]] = []
        self.rates: dict[tuple[int, Key], Rate] = {}
        self.sets_up_state = False
        self._buffers: list[tuple[ref[Module], str, int]] = []  # with the id that each first had
        self._outer_hooks: list[RemovableHandle] = []
        self._checksums: dict[int, tuple[Tensor, int]] = {}  # of the inputs that NumPy shares
        self._thread = threading.get_ident()
        self._earlier_threads = threading.enumerate()

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = compiling.set(self)
        live.append(self)
        try:
            with noting_uses(self._note, Module, Optimizer), super().recording():
                yield
        finally:
            live.remove(self)
            compiling.reset(token)
            for hook in self._outer_hooks:
                hook.remove()

    def watch(self, tensor: Tensor, *, is_used: bool) -> Watched | None:
        """The record of `tensor`; None if it shows memory that the call made, or is a new view."""
        seen = self._seen.get(id(tensor._handle))
        if seen is not None and (seen.alias.steps or not seen.storage.is_input):
            return None
        watched = self.watched.get(id(tensor))
        if watched is None or watched.tensor() is not tensor:
            watched = self.watched[id(tensor)] = Watched(ref(tensor), TensorState.of(tensor))
            self.all_watched.append(watched)
            if not isinstance(node_of(tensor), AccumulateGrad | None):
                self._outer_hooks.append(register_hook(tensor, self._refuse_outer_gradient))
            if tensor._grad is not None:
                self.watch(tensor._grad, is_used=False)
        watched.is_used |= is_used
        return watched

    def _look_up(self, tensor: Tensor) -> Seen:
        self.watch(tensor, is_used=True)
        is_new = id(tensor._handle) not in self._seen
        seen = super()._look_up(tensor)
        if is_new and tensor._key.device is HOST and is_shared(tensor):
            self._checksums[id(seen.handle)] = self.input_tensors[-1], _checksum(tensor)
        return seen

    def has_changed_arrays(self) -> bool:
        """Whether memory has changed since an op read it, although no op has run."""
        return any(_checksum(tensor) != before for tensor, before in self._checksums.values())

    def lookalikes(self, skipped: set[int]) -> list[Tensor]:
        """The outside tensors that have the layout of another, where one is written.

        Left out are those whose ids are `skipped`, and those that are known to keep their place.
        """
        tensors = [
            x for each in self.watched.values() if each.is_used and (x := each.tensor()) is not None
        ]
        skipped = skipped | {id(each._grad) for each in tensors} | set(self._placed())
        loose = [each for each in tensors if id(each) not in skipped]
        loose.sort(key=lambda each: self.storage_of(each).number)
        counts = Counter(map(spec_of, loose))
        written = {
            spec_of(each)
            for each in loose
            if (storage := self.storage_of(each)).value is not storage.first
        }
        return [each for each in loose if counts[spec := spec_of(each)] > 1 and spec in written]

    def _placed(self) -> Iterator[int]:
        """The ids of parameters, of optimizers' state, and of buffers that have not moved."""
        for module in (x for each, _ in self.flags if (x := each()) is not None):
            yield from map(id, module._parameters.values())
        for reference, name, first in self._buffers:
            if (owner := reference()) is not None and id(owner._buffers.get(name)) == first:
                yield first
        for optimizer in filter(None, (each() for each, _ in self.options)):
            yield from map(
                id, containers.tree_leaves([optimizer.param_groups, *optimizer.state.values()])
            )

    def _note(self, owner: Module | Optimizer) -> None:
        attributes = vars(owner)  # one that is still being built lacks them
        if isinstance(owner, Module) and "training" in attributes:
            self.flags.append((ref(owner), owner.training))
            self._buffers += [(ref(owner), name, id(each)) for name, each in owner._buffers.items()]
            tensors = [each for each in owner._parameters.values() if each is not None]
        elif isinstance(owner, Optimizer) and "param_groups" in attributes:
            self.options.append((ref(owner), options_of(owner)))
            tensors = [each for group in owner.param_groups for each in group["params"]]
        else:
            return
        for tensor in tensors:
            self.watch(tensor, is_used=True)

    def setting(self, settings: MutableMapping[str, Any], name: str, key: Key) -> Tensor:
        for optimizer in filter(None, (each() for each, _ in self.options)):
            for position, group in enumerate(optimizer.param_groups):
                if group is settings:
                    if (id(group), key) not in self.rates:
                        with uncaptured():
                            tensor = super().setting(settings, name, key)
                        self.rates[id(group), key] = Rate(optimizer, position, group[name], tensor)
                    return self.rates[id(group), key].tensor
        return super().setting(settings, name, key)

    def note_first_use(self) -> None:
        self.sets_up_state = True

    def settle(self, handle: Handle, key: Key, writes: bool) -> None:
        """Another thread would find no values in a placeholder, and its ops are not captured."""
        seen = self._seen.get(id(handle))
        if seen is None or threading.get_ident() == self._thread:
            return
        # A thread that was there before, or that only counts a draw, is about its own business.
        is_written = seen.storage.value is not seen.storage.first and handle.shape
        is_started = threading.current_thread() not in self._earlier_threads
        if not seen.storage.is_input or (is_written and is_started):
            self.refuse(
                "compile: with static=True, a tensor went to another thread", WITHOUT_STATIC
            )

    def paused(self) -> NoReturn:
        self.refuse(
            "compile: static=True cannot replay a function marked with ctorch.compiler.disable",
            "Call it outside, or leave out static=True",
        )

    def _refuse_outer_gradient(self, grad: Tensor) -> None:
        self.refuse(
            "compile: with static=True, a backward pass cannot enter a graph that was made outside",
            "Pass detach() of the tensor, or leave out static=True",
        )


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(backend_of(tensor._key).to_host(tensor._handle).tobytes())


def options_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """A copy of the plain options of each group, with the number of its parameters."""
    return [
        {name: copy(each) for name, each in group.items() if _is_option(each)}
        | {"params": len(group["params"])}
        for group in optimizer.param_groups
    ]


def _is_option(value: object) -> bool:
    if type(value) is list:
        return all(map(is_plain, value))
    return is_plain(value) or type(value) is tuple


class Surroundings:
    """What a recording follows outside its arguments, and what has to be as it was for a replay.

    `getters` find its tensors, or give None for one that is gone. `flags` are the modules with
    their `training`, and `rates` the learning rates that may change.
    """

    def __init__(
        self,
        getters: list[Callable[[], Tensor | None]],
        flags: list[tuple[Module, bool]],
        optimizers: list[Optimizer],
        rates: list[Rate],
    ) -> None:
        self.getters, self.rates = getters, rates
        self._modules, self._flags = [each for each, _ in flags], [each for _, each in flags]
        tables: list[Any] = [(x._parameters, x._buffers, x._modules) for x in self._modules]
        tables += [(each.state, *each.state.values()) for each in optimizers]
        tables = [x for x in chain.from_iterable(tables) if isinstance(x, dict)]
        # Most tables are empty, which is quicker to see than that their members are the same.
        self._tables, self._empty = [x.values() for x in tables if x], [x for x in tables if not x]
        self._optimizers = [(each, each.state, len(each.param_groups)) for each in optimizers]
        self._members = self._present_members()
        free = {(id(each.optimizer), each.group) for each in rates}
        self._groups = []
        for optimizer in optimizers:
            for position, options in enumerate(options_of(optimizer)):
                count = options.pop("params")
                if (id(optimizer), position) in free:
                    del options["lr"]
                self._groups.append((optimizer, position, count, options.items()))

    def _present_members(self) -> list[Any]:
        groups = [group["params"] for each, *_ in self._optimizers for group in each.param_groups]
        return list(chain(*self._tables, *groups))

    def change(self) -> str | None:
        """What is no longer as it was, in words."""
        if [each.training for each in self._modules] != self._flags:
            return "a module's training flag changed"
        members = self._present_members()
        is_as_long = len(members) == len(self._members) and not any(self._empty)
        if not (is_as_long and all(map(operator.is_, members, self._members))):
            return REPLACED
        for optimizer, state, count in self._optimizers:
            if optimizer.state is not state or len(optimizer.param_groups) != count:
                return REPLACED
        for optimizer, position, count, options in self._groups:
            group = optimizer.param_groups[position]
            if len(group["params"]) != count or not options <= group.items():
                changed = [name for name, each in options if group.get(name) != each]
                return f"an optimizer's {changed[0] if changed else 'params'} changed"
        return None


REPLACED = "a tensor or a layer that it uses was replaced (write to the tensor with copy_)"
