"""The plan of one call, for exporters. The call leaves no trace."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from traceback import clear_frames
from typing import Any

from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import changed_mode, no_grad, uncaptured
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module
from ctorch.plan import passes
from ctorch.plan._arguments import leaves_of
from ctorch.plan._ir import Plan, Value, values_in
from ctorch.plan._replay import PortableProgram
from ctorch.plan._snapshots import Snapshot, noting_uses
from ctorch.plan._tracer import TracedStorage, Tracer


def capture(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None
) -> Plan:
    """The plan of one call without gradients, for exporting.

    Its inputs are the tensors among the arguments, and its outputs those in the result, in order.
    All other tensors are constants that share their memory; writes to those are left out.

    Modules and arguments are put back as they were. Nothing runs, except the ops behind a tensor
    that the function has stored elsewhere, as in a cache.
    """
    plan = capture_verbatim(function, args, kwargs)
    updates = {state: value for state, value in plan.updates.items() if state in plan.inputs}
    plan = replace(plan, updates=updates)
    return passes.remove_dead_code(passes.merge_duplicates(passes.simplify(plan)))


def capture_verbatim(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None,
    *,
    is_probe: bool = False,
) -> Plan:
    """`capture` before the passes, which act on particular sizes. Constants may have updates.

    A probe's arguments have no contents and may be huge, so nothing is computed from them.
    """
    leaves = leaves_of((tuple(args), kwargs or {}))
    given = [each for each in leaves if isinstance(each, Tensor)]
    if len({id(each._handle) for each in given}) < len(given):
        raise ValueError("capture: one tensor is given for two inputs; pass a clone() for one")
    snapshot = Snapshot()
    for each in (tuple(args), kwargs, getattr(function, "__self__", function), *leaves):
        snapshot.add_object(each)
    tracer = Tracer()
    inputs = tuple(tracer.storage_of(each).first for each in given)
    try:
        with no_grad(), noting_uses(snapshot.add_object, Module), tracer.recording():
            result = function(*args, **(kwargs or {}))
        outputs = [tracer.value_of(each) for each in leaves_of(result) if isinstance(each, Tensor)]
        del result
    except BaseException as error:
        clear_frames(error.__traceback__)  # what only they hold needs no computing
        raise
    finally:
        tracer.rewind_versions()
        snapshot.restore()
        compute_escaped(tracer, inputs, is_probe)
    plan = tracer.plan(outputs)
    constants = {each.first: each.handle for each in tracer.inputs[len(inputs) :]}
    return replace(plan, inputs=inputs, constants={**plan.constants, **constants})


def compute_escaped(
    tracer: Tracer, examples: Collection[Value] = (), is_probe: bool = False
) -> None:
    """Fill the placeholders that are still held, and write to nothing else.

    `examples` are inputs whose contents may be arbitrary, so that ops on them may fail.
    """
    escaped = tracer.escaped()
    if not escaped:
        return
    doubtful = set(examples)
    for node in tracer.translator.nodes:
        if not doubtful.isdisjoint(node.operands):
            doubtful.update(values_in(node.results))
    _fill(tracer, [each for each in escaped if each.value not in doubtful])
    if not is_probe:
        with suppress(IndexError, RuntimeError):
            _fill(tracer, [each for each in escaped if each.value in doubtful])


def _fill(tracer: Tracer, storages: Sequence[TracedStorage]) -> None:
    if not storages:
        return
    plan = replace(tracer.plan([each.value for each in storages]), updates={})
    plan = replace(plan, nodes=tuple(node for node in plan.nodes if node.results))
    with uncaptured(), changed_mode(interceptor=None, grad=False):
        outputs = PortableProgram(passes.remove_dead_code(plan)).run(
            [each.handle for each in tracer.inputs]
        )
        for storage, output in zip(storages, outputs, strict=True):
            handles.wrap(storage.handle, storage.key).copy_(handles.wrap(output, storage.key))
