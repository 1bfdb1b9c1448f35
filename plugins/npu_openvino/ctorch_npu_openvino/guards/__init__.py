"""Refusing the runs for which OpenVINO would give a wrong answer and no error.

A guard names a few values of the graph, and checks them on the host. Those that are not inputs
become extra outputs. Those for overflow first reduce their value to one number, on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ctorch.dispatch import HostArray
from ctorch_npu_openvino.guards.bodies import body_flows, refuse_unguarded
from ctorch_npu_openvino.guards.floats import (
    empty_mean_guards,
    float64_guards,
    nan_fates,
    nan_guards,
)
from ctorch_npu_openvino.guards.flow import Flow, Value, kind
from ctorch_npu_openvino.guards.integers import integer_guards
from ctorch_npu_openvino.guards.magnitudes import Magnitudes
from ctorch_npu_openvino.guards.overflow import mend_infinities, overflow_guards
from ctorch_npu_openvino.library import openvino
from ctorch_npu_openvino.ports import contents


class _Place(NamedTuple):
    """Where a run has the contents of a value: at an input's or an output's index."""

    is_output: bool
    position: int


class Guards:
    """The checks for the runs of `model`, to which this adds the outputs that they need.

    It also mends the ops of `model` that would mishandle an infinity or a tie.

    With `allows_float32`, the caller has agreed that float64 is computed in a narrower type, and
    with `trusts_bodies` that the bodies of `If` and of loops go unchecked.
    """

    def __init__(self, model: Any, *, allows_float32: bool, trusts_bodies: bool) -> None:
        flow = Flow(model)
        for node, body in body_flows(flow):
            if not trusts_bodies:
                refuse_unguarded(node, body, allows_float32=allows_float32)
            mend_infinities(body, Magnitudes(body, nan_fates(body)))
            _make_sorts_stable(body)
        self._places = {
            parameter.output(0): _Place(False, position)
            for position, parameter in enumerate(model.get_parameters())
        }
        self._before: list[tuple[Callable[..., None], list[Any]]] = []
        self._after: list[tuple[Callable[..., None], list[Any]]] = []
        fates = nan_fates(flow)
        sizes = Magnitudes(flow, fates)
        guards = [*integer_guards(flow), *nan_guards(flow, fates), *empty_mean_guards(flow)]
        if not allows_float32:
            guards += float64_guards(flow)
        guards += overflow_guards(flow, fates, sizes)
        for check, values in guards:
            operands = [self._locate(model, value) for value in values]
            places = [each for each in operands if isinstance(each, _Place)]
            if not places:
                check(*operands)
            else:
                stage = self._after if any(each.is_output for each in places) else self._before
                stage.append((check, operands))
        mend_infinities(flow, sizes)
        _make_sorts_stable(flow)
        self._places.clear()  # which would keep the whole graph alive

    def _locate(self, model: Any, value: Value) -> _Place | HostArray:
        if kind(value.node) == "Constant":
            return contents(value.node)
        if value not in self._places:
            self._places[value] = _Place(True, len(model.get_results()))
            model.add_results([openvino().op.Result(value)])
        return self._places[value]

    def check_inputs(self, inputs: Sequence[HostArray]) -> None:
        """Raise if the inputs alone show that a run would go wrong."""
        for check, operands in self._before:
            check(*(inputs[x.position] if isinstance(x, _Place) else x for x in operands))

    def check_run(self, inputs: Sequence[HostArray], output: Callable[[int], HostArray]) -> None:
        """Raise if the run that has just ended went wrong."""

        def read(place: _Place) -> HostArray:
            return output(place.position) if place.is_output else inputs[place.position]

        for check, operands in self._after:
            check(*(read(x) if isinstance(x, _Place) else x for x in operands))


def _make_sorts_stable(flow: Flow) -> None:
    """Have equal values keep their order, as ONNX says. OpenVINO's reader leaves that out."""
    for node in flow.nodes:
        attributes = node.get_attributes() if kind(node) == "TopK" else {}
        if "stable" in attributes and attributes["sort"] == "value":
            node.set_attribute("stable", True)
