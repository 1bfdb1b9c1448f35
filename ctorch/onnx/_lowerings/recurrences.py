"""The GRU and the LSTM. ONNX's include the input's projection, and order the gates otherwise."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctorch.dispatch import Spec
from ctorch.onnx._graph import Graph, Operand, Value
from ctorch.onnx._lowerings.table import computes

# Where each of ONNX's gates lies among ours.
_GATE_ORDERS = {"GRU": (1, 0, 2), "LSTM": (0, 3, 1, 2)}


def _projection(graph: Graph, projected: Value) -> tuple[str, Operand, Operand]:
    """An input, a weight and a bias whose `linear` is `projected`."""
    if projected.origin is not None and projected.origin[0] == "linear":
        input, weight, bias = projected.origin[1]
        if bias is None or bias.ndim == 1:
            return input.name, weight, bias
    return projected.name, graph.constant(np.eye(projected.shape[2]), projected.dtype), None


def _recurrence(
    graph: Graph,
    op_type: str,
    projected: Value,
    states: list[Value],
    weight: Value,
    bias: Value | None,
    reverse: bool,
    **attributes: int,
) -> list[str]:
    width, size = weight.shape
    rows = graph.constant(np.arange(width).reshape(-1, size)[list(_GATE_ORDERS[op_type])].ravel())

    def reordered(blocks: Operand) -> str:
        zeros = blocks or graph.constant(np.zeros(width), weight.dtype)
        return graph.unsqueeze(graph.op("Gather", zeros, rows, axis=0), 0)

    input, input_weight, input_bias = _projection(graph, projected)
    # OpenVINO gives wrong results for direction="reverse" beside a forward node of the same shapes.
    if reverse:
        input = graph.flip(input, projected.shape, (0,))
    outputs, *finals = graph.op_giving(
        1 + len(states),
        op_type,
        input,
        reordered(input_weight),
        reordered(weight),
        graph.op("Concat", reordered(input_bias), reordered(bias), axis=1),
        None,
        *(graph.unsqueeze(state, 0) for state in states),
        hidden_size=size,
        **attributes,
    )
    steps = graph.squeeze(outputs, 1)
    cells = [graph.squeeze(each, 0) for each in finals[1:]]
    return [graph.flip(steps, projected.shape, (0,)) if reverse else steps, *cells]


@computes("gru")
def _gru(graph: Graph, result: Spec, projected: Value, hidden: Value, *rest: Any) -> list[str]:
    return _recurrence(graph, "GRU", projected, [hidden], *rest, linear_before_reset=1)


@computes("lstm")
def _lstm(
    graph: Graph, result: Spec, projected: Value, hidden: Value, cell: Value, *rest: Any
) -> list[str]:
    return _recurrence(graph, "LSTM", projected, [hidden, cell], *rest)
