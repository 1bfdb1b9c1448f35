"""Finding the sizes at which a test in the model's code comes out otherwise."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

from ctorch.onnx._open_sizes.watching import Numbers, Tests

Sizes: TypeAlias = tuple[int, ...]  # one for each axis

_STRIDES = (5, 1024, -1)  # in steps; the second crosses a stair of `n // 512`
_MOST_ITERATIONS = 32


class Solver:
    """Tries the sizes that make the two sides of each test equal, and those beside them.

    `tests_at` tries sizes, and raises if the graph changes. `steps` has the least move along
    each axis that can move, and `lowest` the least size of every axis.
    """

    def __init__(
        self, tests_at: Callable[[Sizes], Tests | None], steps: Mapping[int, int], lowest: Sizes
    ) -> None:
        self._tests_at, self._steps, self._lowest = tests_at, steps, lowest

    def flip_tests(self, example: Sizes) -> None:
        """Solve the tests at `example`, and those that only their solutions lead the code to."""
        pending, known = deque([example]), set[Hashable]()
        while pending:
            sizes = pending.popleft()
            tests = self._tests_at(sizes) or {}
            new = [name for name in tests if name not in known]
            known.update(new)
            for name in new:
                if self._varies(name, sizes):
                    for target in tests[name].targets():
                        pending += self._solutions(name, target, sizes)

    def _key(self, name: Hashable, sizes: Sizes) -> Numbers | None:
        test = (self._tests_at(sizes) or {}).get(name)
        return test.key if test else None

    def _moved(self, sizes: Sizes, at: int, steps: int) -> Sizes:
        return (*sizes[:at], sizes[at] + steps * self._steps[at], *sizes[at + 1 :])

    def _varies(self, name: Hashable, sizes: Sizes) -> bool:
        others = (self._moved(sizes, at, stride) for at in self._steps for stride in _STRIDES)
        return any(self._key(name, each) not in (None, self._key(name, sizes)) for each in others)

    def _solutions(self, name: Hashable, target: Numbers, start: Sizes) -> list[Sizes]:
        """Sizes around those at which the test's key is `target`, solved entry by entry."""
        found: list[Sizes] = []
        for entry, wanted in enumerate(target):

            def gap(sizes: Sizes, entry: int = entry, wanted: float = wanted) -> float | None:
                key = self._key(name, sizes)
                return key[entry] - wanted if key and len(key) == len(target) else None

            if gap(start) == 0 and len(target) > 1:
                continue
            roots = self._roots(gap, start)
            if len(roots) > 1 and all(gap(root) for root, _ in roots):
                # A product may reach the target only once its other factors are 1.
                axes = [at for _, at in roots]
                lowest = tuple(self._lowest[at] if at in axes else n for at, n in enumerate(start))
                roots += self._roots(gap, lowest)
            found += [self._moved(root, at, each) for root, at in roots for each in (0, -1, 1)]
            start = next((root for root, _ in roots if gap(root) == 0), start)
        return found

    def _roots(self, gap: Callable[[Sizes], float | None], start: Sizes) -> list[tuple[Sizes, int]]:
        """For each axis that changes `gap`, the sizes along it at which that is nearest to zero."""
        roots = []
        for at, step in self._steps.items():
            least = (self._lowest[at] - start[at]) // step
            steps = _secant(lambda n, at=at: gap(self._moved(start, at, n)), least)  # type: ignore[misc]
            if steps is not None:
                roots.append((self._moved(start, at, steps), at))
        return roots


def _secant(function: Callable[[int], float | None], least: int) -> int | None:
    """The integer from `least` on at which `function` is nearest to zero, or None if it is flat."""
    first = function(0)
    second = next((each for each in _STRIDES if function(each) not in (None, first)), None)
    if first is None or second is None:
        return None
    values = {0: first, second: function(second) or 0}
    for _ in range(_MOST_ITERATIONS):
        near, *others = sorted(values, key=lambda each: abs(values[each]))
        far = next(each for each in others if values[each] != values[near])
        slope = (values[far] - values[near]) / (far - near)
        guess = max(near - round(values[near] / slope), least)
        if guess in values:  # a curve makes the secant fall short, so close in on a change of sign
            opposite = [each for each in others if values[each] * values[near] < 0]
            guess = (near + min(opposite, key=lambda x: abs(x - near), default=near)) // 2
        if guess in values or (value := function(guess)) is None:
            break
        values[guess] = value
    return min(values, key=lambda each: abs(values[each]))
