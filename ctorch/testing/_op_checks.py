"""Running samples on a device, and finding the op to blame for each wrong result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import ctorch
from ctorch.dispatch import device, dtype, preferences, registry
from ctorch.dispatch.contract import MissingDtypeError
from ctorch.frontend.calling.interceptors import intercepting
from ctorch.frontend.calling.schema import Operation, ViewOperation
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import changed_mode
from ctorch.testing._observation import Observation, Observer, SkippedOp, as_list
from ctorch.testing._outcome import Fault, Outcome, Skips
from ctorch.testing._sample import Sample, gradients


def check_ops(samples: Sequence[Sample], where: device, element: dtype, skips: Skips) -> Outcome:
    """Hold each op that `samples` reach against the reference. The innermost wrong op is blamed."""
    outcome, observer = Outcome(), Observer(skips)
    with full_precision():
        for sample in samples:
            for strided in (False, True):
                _observe(observer, sample, where, element, strided, outcome)
        with _reference_alone():
            wrong = list(_innermost_faults(observer.observations, outcome))
        for observation, text in wrong:
            outcome.faults += _blame(observation, text, where)
    return outcome


@contextmanager
def full_precision() -> Iterator[None]:
    """Convolutions may round their operands by default, and the reference never does."""
    before = preferences.current
    preferences.update(convolution_tf32=False, float32_matmul_precision="highest")
    try:
        yield
    finally:
        preferences.current = before


def _reference_alone() -> AbstractContextManager[None]:
    plugins = registry.plugins_for(HOST.type)
    return registry.without(*(plugin.name for plugin in plugins if not plugin.backend))


def _observe(
    observer: Observer,
    sample: Sample,
    where: device,
    element: dtype,
    strided: bool,
    outcome: Outcome,
) -> None:
    observer.start_sample()
    try:
        with intercepting(observer):
            inputs = sample.tensors(ctorch, element, where, requires_grad=True, strided=strided)
            gradients(ctorch, sample.run(ctorch, inputs), inputs, create_graph=False)
            # An op without a gradient rule is decomposed for a graph; only now does its kernel run.
            if any(each.requires_grad for each in inputs):
                sample.run(ctorch, sample.tensors(ctorch, element, where, strided=strided))
    except MissingDtypeError:
        outcome.skipped[sample.name] = "a dtype that the device lacks"
    except SkippedOp as skipped:
        outcome.skipped[sample.name] = str(skipped)
    except Exception as error:
        # An op's own error is kept with its observation, and judged there.
        source = next((each for each in observer.observations if each.error is error), None)
        if source and source.op.is_optional and not _is_served(source, where):
            outcome.skipped[sample.name] = f"the optional op {source.op.name} is absent"
        elif not (source or isinstance(error, sample.raises or ())):
            text = f"sample {sample.name!r} in {element.name} raised {error!r}"
            outcome.faults.append(Fault(None, text))


def _innermost_faults(
    observations: list[Observation], outcome: Outcome
) -> Iterator[tuple[Observation, str]]:
    """The wrong calls whose inputs and parts were right. It counts all calls in `outcome`."""
    faulty: set[int] = set()
    for observation in observations:
        if isinstance(observation.error, MissingDtypeError | SkippedOp):
            continue
        outcome.calls[observation.op.name] += 1
        if observation.has_bad_inputs or any(id(part) in faulty for part in observation.parts):
            faulty.add(id(observation))
        elif text := observation.fault():
            faulty.add(id(observation))
            yield observation, text


def _is_served(observation: Observation, where: device) -> bool:
    op = observation.op
    return bool(op.decomposition or registry.kernels_for(op, where.type, observation.dtype))


def _blame(observation: Observation, text: str, where: device) -> Iterator[Fault]:
    op, text = observation.op, f"{observation.describe()} {text}"
    if not _is_served(observation, where):
        if not op.is_optional:
            text = f"{op.name} has no kernel for {observation.dtype.name}"
            yield Fault(op.name, text, is_missing=True)
        return
    # A part may pass on its own, with an error that the decomposition then magnifies.
    suspects = dict.fromkeys(_computing_kernels(observation.parts))
    if suspects and not _is_mended_by(None, observation, where):
        for suspect in suspects:
            if _is_mended_by(suspect, observation, where):
                yield Fault(suspect.name, f"{suspect.name} is inexact, so that {text}")
                return
    yield Fault(op.name, text)


def _computing_kernels(parts: list[Observation]) -> Iterator[Operation]:
    for part in parts:
        if part.parts:
            yield from _computing_kernels(part.parts)
        elif not (isinstance(part.op, ViewOperation) or part.op.mutated or part.op.name == "empty"):
            yield part.op


def _is_mended_by(suspect: Operation | None, observation: Observation, where: device) -> bool:
    """Whether the call comes out right when the reference supplies the results of `suspect`."""
    with suppress(Exception):  # a call that raises is not mended
        with intercepting(partial(_corrected, suspect)):
            again = observation.repeated_on(where)
        with _reference_alone():
            return again.fault() is None
    return False


def _corrected(
    suspect: Operation | None, op: Operation, arguments: Sequence[Any], proceed: Callable[[], Any]
) -> Any:
    result = proceed()
    if op is not suspect:
        return result
    with changed_mode(interceptor=None):
        with _reference_alone():
            expected = Observation.of(op, arguments).run_on(HOST)[1]
        for found, right in zip(as_list(result), expected, strict=True):
            if found is not None:
                found.copy_(right)
    return result
