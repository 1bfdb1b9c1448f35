"""Trading compute for memory: a region's activations are dropped, and computed again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from ctorch.dispatch import Handle
from ctorch.dispatch.registry import Key
from ctorch.frontend.autograd.graph import Dropped, Saved, next_order, nodes_since
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.core.modes import changed_mode, get_mode
from ctorch.frontend.core.pytree import containers, is_record
from ctorch.frontend.ops.random.generator import Generator, default_generators, generator_for
from ctorch.frontend.tensor import Tensor

__all__ = ["checkpoint", "checkpoint_sequential"]

Result = TypeVar("Result")
RandomState = tuple[Tensor, Tensor]


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Result:
    """`function(*args, **kwargs)`, keeping only its arguments; backward runs it a second time.

    The second run sees the same autocast regions and, with `preserve_rng_state`, the same random
    draws. Whatever else the function changes, such as running statistics, it changes twice.
    `use_reentrant` picks between two of PyTorch's implementations; one serves for both here.
    """
    if not get_mode().grad:
        return function(*args, **kwargs)
    region = _Region(partial(function, *args, **kwargs), (args, kwargs), preserve_rng_state)
    result, saved = region.run()
    region.keys = [value.key for value in saved]
    for position, value in enumerate(saved):
        value.handle = Dropped(partial(region.take, position))
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run `functions` in turn, in `segments` parts, with a `checkpoint` around all but the last."""
    chain = list(functions)
    if not 1 <= segments <= len(chain):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(chain)} steps in {segments}")

    def run(start: int, stop: int, value: Any) -> Any:
        for function in chain[start:stop]:
            value = function(value)
        return value

    size = len(chain) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(run, start, start + size, input, preserve_rng_state=preserve_rng_state)
    return run(last, len(chain), input)


class _Region:
    def __init__(self, call: Callable[[], Any], arguments: Any, preserve_rng_state: bool) -> None:
        self.keys: list[Key] = []
        self._call = call
        self._versions = [(each, each._version) for each in _tensors_in(arguments, is_record)]
        self._mode = get_mode()
        self._recomputed: dict[int, Handle] = {}
        for tensor, _ in self._versions:
            generator_for("checkpoint", tensor.device, None)  # it may not have drawn yet
        self._random_states = _random_states() if preserve_rng_state else {}

    def run(self) -> tuple[Any, list[Saved]]:
        start = next_order()
        result = self._call()
        nodes = nodes_since(start, [node_of(each) for each in _tensors_in(result)])
        return result, [value for node in nodes for value in node.saved_values()]

    def take(self, position: int) -> Handle:
        """Saved tensor number `position`. Each is asked for once, and freed with its node."""
        if position not in self._recomputed:
            self._recomputed = dict(enumerate(value.handle for value in self._run_again()))
        return self._recomputed.pop(position)

    def _run_again(self) -> list[Saved]:
        if any(tensor._version != version for tensor, version in self._versions):
            raise RuntimeError(
                "checkpoint: an argument has been modified by an inplace operation, so the region "
                "cannot be computed again. Pass a clone(), or write to one inside the region"
            )
        with (
            changed_mode(grad=True, autocast=self._mode.autocast, overrides=self._mode.overrides),
            _replaying(self._random_states),
        ):
            saved = self.run()[1]
        if [value.key for value in saved] != self.keys:
            raise RuntimeError(
                "checkpoint: the function ran different ops the second time; it must depend only "
                "on its arguments, its parameters and the default random streams"
            )
        return saved


def _copied(state: RandomState) -> RandomState:
    """The copy stays on the device, so nothing waits for it, and a plan can capture it."""
    key, counter = state
    return key.clone(), counter.clone()


def _random_states() -> dict[Generator, RandomState]:
    return {generator: _copied(generator._state()) for generator in default_generators().values()}


@contextmanager
def _replaying(states: dict[Generator, RandomState]) -> Iterator[None]:
    current = {generator: generator._state() for generator in states}
    try:
        for generator, state in states.items():
            generator._tensors = _copied(state)
        yield
    finally:
        for generator, state in current.items():
            generator._tensors = state


def _tensors_in(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Tensor]:
    return [leaf for leaf in containers.tree_iter(tree, is_leaf) if isinstance(leaf, Tensor)]
