"""The Python state that a function can reach, and a quick way to tell that it has changed."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from ctorch.frontend.tensor import Tensor
from ctorch.nn.parameter import Parameter
from ctorch.plan._libraries import is_library_callable
from ctorch.plan._search import Getter, Hints, Search


class Surroundings:
    """What was found from `roots`. An `earlier` search from the same roots makes this one quicker.

    Two searches with equal `fingerprint`s found the same but for tensors, and list their
    `tensors()` and `containers` in the same order.
    """

    def __init__(self, roots: Sequence[Any], earlier: Surroundings | None = None) -> None:
        self._roots = tuple(roots)
        self._hints: Hints = earlier._hints if earlier else Hints()
        while True:
            before = self._hints.copy()
            found = Search(roots, self._hints)
            if self._hints == before:
                break
        self.fingerprint = frozenset(enumerate(found.facts))
        self.containers = found.containers
        self.objects, self.streams = found.objects, found.streams
        self.counters, self.logs, self.free_rates = found.counters, found.logs, found.free_rates

        # A tensor in one place may be swapped for another. Any other change needs a new search.
        sightings = Counter(id(value) for _, value in found.places)
        self._getters: list[Getter] = []
        self._values: list[Any] = []
        self._tensor_getters: dict[int, Getter] = {}
        for getter, value in found.places:
            is_tensor = issubclass(type(value), Tensor)
            if is_tensor:
                self._tensor_getters.setdefault(id(value), getter)
            if not is_tensor or isinstance(value, Parameter) or sightings[id(value)] > 1:
                self._getters.append(getter)
                self._values.append(value)
        self._measured = list(found.measured.values())
        self._lengths = list(map(len, self._measured))
        self._copies = found.copies

    def tensors(self) -> list[Tensor] | None:
        """The tensors that are there now; None if anything else has changed."""
        if list(map(len, self._measured)) != self._lengths:
            return None
        if not all(map(operator.is_, map(operator.call, self._getters), self._values)):
            return None
        for getter, contents in self._copies:
            if getter() != contents:
                return None
        tensors = list(map(operator.call, self._tensor_getters.values()))
        return tensors if all(map(isinstance, tensors, repeat(Tensor))) else None

    def with_hooks_of(self, tensors: Sequence[Tensor]) -> Surroundings:
        """These surroundings and those of the user's gradient hooks; itself if none is new."""
        known = set(map(id, self._roots))
        new = [hook for tensor in tensors for hook in _hooks_of(tensor) if id(hook) not in known]
        return Surroundings([*self._roots, *new], earlier=self) if new else self


def _hooks_of(tensor: Tensor) -> list[Any]:
    hooks = tensor._accumulator and tensor._accumulator.hooks
    functions = (*hooks.functions.values(), *hooks.after_accumulating.values()) if hooks else ()
    return [each for each in functions if not is_library_callable(each)]
