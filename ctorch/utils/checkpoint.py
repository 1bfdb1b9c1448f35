"""Trading compute for memory: a region's activations are dropped, and computed again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias, TypeVar

from ctorch.dispatch import Handle, device
from ctorch.frontend.autograd.graph import Dropped, Node, Packed, Saved, next_order, nodes_since
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.observers import observing
from ctorch.frontend.autograd.recording import OpNode
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import changed_mode, get_mode
from ctorch.frontend.core.pytree import containers, is_record
from ctorch.frontend.ops.random.generator import Generator, generator_for
from ctorch.frontend.ops.random.replay import Draws
from ctorch.frontend.tensor import Tensor
from ctorch.utils._once import Outcomes
from ctorch.utils._samples import Samples
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, Holdings, read_state

__all__ = [
    "checkpoint",
    "checkpoint_sequential",
    "get_device_states",
    "noop_context_fn",
    "set_device_states",
]

Result = TypeVar("Result")
Context: TypeAlias = AbstractContextManager[Any]

_running: ContextVar[_Region | None] = ContextVar("ctorch_checkpoint", default=None)


def noop_context_fn() -> tuple[Context, Context]:
    """The default `context_fn` of `checkpoint`, whose two contexts do nothing."""
    return nullcontext(), nullcontext()


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Context, Context]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Result:
    """`function(*args, **kwargs)`, keeping only its arguments; backward runs it a second time.

    The second run sees the same autocast regions and, with `preserve_rng_state`, the same random
    draws; a function that draws from NumPy or `random` keeps its activations and runs only once.
    Spectral normalisation refines its vectors once. Whatever else the function changes, such as
    running statistics, it changes twice.
    `context_fn()` gives a context manager for each run. It is an error if the second saves other
    tensors or, unless `determinism_check` is "none", other shapes or values; `debug` lists them.
    `use_reentrant` and `early_stop` tune PyTorch's implementations; one serves for all here.
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"checkpoint: determinism_check must be 'default' or 'none', got {determinism_check!r}"
        )
    first_context, second_context = context_fn()
    call = partial(function, *args, **kwargs)
    with first_context:
        if not get_mode().grad:
            return call()
        region = _Region(call, second_context, determinism_check == "default", debug)
        result: Result = region.run_and_drop(preserve_rng_state)
        return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run `functions` in turn, in `segments` parts, with a `checkpoint` around all but the last.

    `functions` is a `Sequential`, or any callables of one argument. The first gets `input`, and
    each later one the result before it. The other arguments are those of `checkpoint`.
    """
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


def get_device_states(*args: Any) -> tuple[list[Any], list[Tensor]]:
    """Return the accelerators that the tensors in `args` are on, and their random states."""
    holding = (each.device for each in _tensors_in(args) if each._key.backend.holds_values)
    devices = [each for each in dict.fromkeys(holding) if each is not HOST]
    return devices, [generator_for("get_device_states", each, None).get_state() for each in devices]


def set_device_states(
    devices: Iterable[Any], states: Iterable[Tensor], *, device_type: str | None = None
) -> None:
    """Restore the `devices` and `states` that `get_device_states` returned.

    A bare index stands for a device of `device_type`, by default "cuda".
    """
    for each, state in zip(devices, states, strict=True):
        where = device(device_type or "cuda", each) if isinstance(each, int) else device(each)
        generator_for("set_device_states", where, None).set_state(state)


class _Region:
    def __init__(
        self, call: partial[Any], second_context: Context, checks_shapes: bool, debug: bool
    ) -> None:
        self._call, self._second_context = call, second_context
        self._checks_shapes, self._debug = checks_shapes, debug
        arguments = _tensors_in((call.args, call.keywords), is_record)
        self._versions = [(each, each._version) for each in arguments]
        self._mode = get_mode()
        self._outer = _running.get()
        self._has_run = False
        self._is_repeatable = True
        self._draws: Draws | None = None
        self._outcomes = Outcomes()
        self._expected: list[str] = []
        self._recomputed: dict[int, Handle] = {}
        self._samples: Samples | None = None

    def run_and_drop(self, preserve_rng_state: bool) -> Any:
        """Run the function, and drop the tensors that its ops saved."""
        self._draws = Draws() if preserve_rng_state else None
        # In an outer region's second run this one has already proved repeatable.
        is_watched = preserve_rng_state and not any(each._has_run for each in self._enclosing())
        generators = _foreign_generators(self._call) if is_watched else []
        before = list(map(read_state, generators))
        with self._draws.recording() if self._draws else nullcontext():
            result, saved = self._run()
        self._has_run = True
        # Rewinding these is not safe: another thread may draw from them during either run.
        if list(map(read_state, generators)) != before:
            for region in self._enclosing():
                region._is_repeatable = False
        self._outer = None
        if not self._is_repeatable:
            return result
        self._expected = list(map(self._described, saved))
        if preserve_rng_state and self._checks_shapes and saved:
            self._samples = Samples(_tensors_in(result), saved)
        for position, value in enumerate(saved):
            value.handle = Dropped(partial(self._take, position))
        return result

    def _enclosing(self) -> list[_Region]:
        """This region and those whose runs it is a part of."""
        return [self, *(self._outer._enclosing() if self._outer else ())]

    def _run(self) -> tuple[Any, list[Saved]]:
        start = next_order()
        recorded: list[Node | None] = []  # the result may be an object that hides its tensors
        token = _running.set(self)
        try:
            with self._outcomes.run(), observing("saving", lambda node, *_: recorded.append(node)):
                result = self._call()
        finally:
            _running.reset(token)
        nodes = nodes_since(start, recorded + [node_of(each) for each in _tensors_in(result)])
        if any(map(_saves_in_another_thread, set(nodes).difference(recorded))):
            return result, []  # that thread's draws cannot be repeated, so everything is kept
        return result, [value for node in nodes for value in node.saved_values()]

    def _described(self, value: Saved) -> str:
        shape = getattr(value.handle, "shape", None) if self._checks_shapes else None
        return str(value.key) if shape is None else f"{value.key} {list(shape)}"

    def _take(self, position: int) -> Handle:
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
            self._draws.replaying() if self._draws else nullcontext(),
            self._second_context,
        ):
            result, saved = self._run()
        if (found := list(map(self._described, saved))) != self._expected:
            raise RuntimeError(
                "checkpoint: the function ran different ops the second time; it must depend only "
                "on its arguments, its parameters and ctorch's random streams"
                + (f". It saved {self._expected}, and then {found}" if self._debug else "")
            )
        if self._samples is not None:
            self._samples.check(_tensors_in(result), saved)
        return saved


def _foreign_generators(call: partial[Any]) -> list[Any]:
    """The generators of NumPy and Python that `call` may draw from: the global ones and its own."""
    found = Holdings({**GLOBAL_GENERATORS, "call": call}, [], initial={}).generators
    return [each for each in found.values() if not isinstance(each, Generator)]


def _saves_in_another_thread(unobserved: Node) -> bool:
    """An op of this thread escapes the region only in an inner block, which takes what it saves."""
    return isinstance(unobserved, OpNode) and any(
        type(value.handle) not in (Dropped, Packed) for value in unobserved.saved_values()
    )


def _tensors_in(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Tensor]:
    return [leaf for leaf in containers.tree_iter(tree, is_leaf) if isinstance(leaf, Tensor)]
