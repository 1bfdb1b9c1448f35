"""Watching a pointwise op's decomposition, to learn what it computes for one element."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import lru_cache
from typing import Any

from ctorch.dispatch import Spec, device, dtype
from ctorch.dispatch.expression import Scalar, Step, Trace
from ctorch.dispatch.op import InexpressibleError
from ctorch.dispatch.registry import key_for
from ctorch.frontend.calling.calls import check, decompose
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import changed_mode


class PointwiseOperation(Operation):
    """An op whose decomposition code generators can turn into one kernel."""

    def trace(self, dtypes: tuple[dtype | None, ...], attributes: tuple[Any, ...]) -> Trace:
        if self.decomposition is None:
            return super().trace(dtypes, attributes)
        return _trace_apart(self, dtypes, *attributes)


@lru_cache(maxsize=1024, typed=True)
def _trace_apart(op: Operation, dtypes: tuple[dtype | None, ...], *attributes: Any) -> Trace:
    """Trace in an empty context, so that no mode, profiler or capture of the caller takes part."""
    try:
        return Context().run(_trace, op, dtypes, attributes)
    except Exception as error:  # if it is a real fault, running the decomposition raises it again
        raise InexpressibleError(f"{op.name} does more than call pointwise ops") from error


def _trace(op: Operation, dtypes: tuple[dtype | None, ...], attributes: tuple[Any, ...]) -> Trace:
    # Scalars are found by their tensors' handles, which `detach` shares. Holding on to each
    # handle keeps its id from being used again.
    known: dict[int, tuple[Scalar, Spec]] = {}
    steps: list[Step] = []

    def scalar_of(argument: Any) -> Any:
        return known[id(argument._handle)][0] if isinstance(argument, handles.Tensor) else argument

    def note(tensor: handles.Tensor) -> handles.Tensor:
        known[id(tensor._handle)] = Scalar(tensor.dtype), tensor._handle
        return tensor

    def record(called: Operation, arguments: tuple[Any, ...], proceed: Callable[[], Any]) -> Any:
        given, result = tuple(map(scalar_of, arguments)), proceed()
        steps.append(Step(called, given, scalar_of(note(result))))
        return result

    meta = device("meta")
    operands = [
        each and note(handles.wrap(Spec((), each, ()), key_for(meta, each))) for each in dtypes
    ]
    arguments = (*operands, *attributes)
    with changed_mode(interceptor=record):
        result = decompose(op, *check(op, arguments), arguments, recording=False)
    return Trace(tuple(map(scalar_of, operands)), tuple(steps), scalar_of(result))
