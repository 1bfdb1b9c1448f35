"""One layer and direction of each kind of recurrent network, over a whole sequence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeAlias

from ctorch.dispatch.dtypes import promote_types
from ctorch.frontend.calling.calls import call
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.ops.linalg.products import linear
from ctorch.frontend.ops.nn.recurrence import GRU, LSTM, in_time_order, lstm_step, steps_of
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.exporting import Exporter

# The hidden state, and for an LSTM the cell, each of [batch, size].
State: TypeAlias = tuple[Tensor, ...]


class Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None


Recurrence: TypeAlias = Callable[[Tensor, State, Weights, bool], tuple[Tensor, State]]


def _plain(
    activation: Callable[[Tensor], Tensor],
    projected: Tensor,
    state: State,
    weights: Weights,
    reverse: bool,
) -> tuple[Tensor, State]:
    (hidden,), outputs = state, []
    for step in steps_of(projected, reverse):
        hidden = activation(projected[step] + linear(hidden, weights.weight_hh, weights.bias_hh))
        outputs.append(hidden)
    return in_time_order(outputs, reverse), (hidden,)


def beside_state(result: Tensor, state: State) -> Tensor:
    """On the CPU, PyTorch's autocast lowers a gated step's products but not the state they join."""
    if result.dtype is state[-1].dtype or result.device is not HOST:
        return result
    return result.to(promote_types(result.dtype, state[-1].dtype))


def _gru(projected: Tensor, state: State, weights: Weights, reverse: bool) -> tuple[Tensor, State]:
    output, _ = call(GRU, projected, *state, weights.weight_hh, weights.bias_hh, reverse)
    output = beside_state(output, state)
    return output, (output[0 if reverse else -1],)


def _lstm(projected: Tensor, state: State, weights: Weights, reverse: bool) -> tuple[Tensor, State]:
    recurrent = (weights.weight_hh, weights.bias_hh)
    if weights.weight_hr is None:
        output, cell, _ = call(LSTM, projected, *state, *recurrent, reverse)
        return output, (output[0 if reverse else -1], cell)
    (hidden, cell), outputs = state, []
    for step in steps_of(projected, reverse):
        hidden, cell, _ = lstm_step(projected[step] + linear(hidden, *recurrent), cell)
        hidden = linear(hidden, weights.weight_hr)
        outputs.append(hidden)
    return in_time_order(outputs, reverse), (hidden, cell)


GATE_COUNTS = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_RECURRENCES: dict[str, Recurrence] = {
    "RNN_TANH": partial(_plain, Tensor.tanh),
    "RNN_RELU": partial(_plain, Tensor.relu),
    "GRU": _gru,
    "LSTM": _lstm,
}


def plain_mode(caller: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{caller}: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


@Exporter(__name__).function
def run(
    mode: str,
    input: Tensor,
    state: State,
    weights: Weights,
    reverse: bool = False,
    batch_sizes: list[int] | None = None,
) -> tuple[Tensor, State]:
    """The outputs and the last state, for [steps, batch, features] or a packed sequence's data."""
    projected = linear(input, weights.weight_ih, weights.bias_ih)
    if batch_sizes is None:
        return _RECURRENCES[mode](projected, state, weights, reverse)

    # A stretch of steps with one batch size is an ordinary sequence for the rows that are active.
    stretches = [(len(list(steps)), batch) for batch, steps in groupby(batch_sizes)]
    pieces = projected.split([steps * batch for steps, batch in stretches])
    order, outputs = -1 if reverse else 1, []
    for piece, (steps, batch) in zip(pieces[::order], stretches[::order], strict=True):
        active = tuple(each[:batch] for each in state)
        output, active = _RECURRENCES[mode](piece.view(steps, batch, -1), active, weights, reverse)
        state = tuple(cat([new, old[batch:]]) for new, old in zip(active, state, strict=True))
        outputs.append(output.flatten(0, 1))
    output = cat(outputs[::order])
    return output if GATE_COUNTS[mode] == 1 else beside_state(output, state), state
