"""The GRU and LSTM recurrences, each one op for a whole sequence of one layer and direction.

`projected` is the input's share of every gate, `linear(input, weight_ih, bias_ih)`, as [steps,
batch, gates * size]. `hidden` and `cell`, of [batch, size], are the initial state. `weight`, of
[gates * size, size], and `bias` act on the state. With `reverse` the steps run from last to first,
and each result still lies at its own step. Operands have any strides and results are contiguous.

`gates` keeps what the backward op needs, as blocks of `size` along its last dimension, and is
float32 for the half types. So a backward kernel reads only the gradients, `weight` and `gates`; the
other operands are there for second derivatives. It gives `grad_bias` even where there is no bias.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, Spec
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.ops.linalg.products import check_same_dtype, linear
from ctorch.frontend.ops.nn.fused import check_saved
from ctorch.frontend.ops.shape.joining import cat, stack

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _sequence_specs(
    gates: int, saved: int, projected: Spec, states: Sequence[Spec], weight: Spec, bias: Spec | None
) -> tuple[Spec, Spec]:
    check_same_dtype(projected, *states, weight, bias)
    if projected.ndim != 3 or weight.ndim != 2 or not (projected.shape[0] and weight.shape[1]):
        raise RuntimeError(
            f"expected a sequence of at least one step and a weight matrix, but got shapes "
            f"{list(projected.shape)} and {list(weight.shape)}"
        )
    (steps, batch, width), size = projected.shape, weight.shape[1]
    if (
        (width, weight.shape[0]) != (gates * size,) * 2
        or any(state.shape != (batch, size) for state in states)
        or (bias and bias.shape != (width,))
    ):
        raise RuntimeError(
            f"a weight of shape {list(weight.shape)} needs {gates * size} rows, as many "
            f"projections and biases, and a state of {[batch, size]}; got projections of "
            f"{list(projected.shape)} and a state of {[list(state.shape) for state in states]}"
        )
    return (
        Spec.dense((steps, batch, size), projected.dtype),
        Spec.dense((steps, batch, saved * size), accumulation_dtype(projected.dtype)),
    )


def _gradient_specs(*operands: Spec) -> tuple[Spec, ...]:
    """The specs of the gradients: one for each operand up to the weight, then the bias's."""
    shapes = [each.shape for each in operands] + [operands[-1].shape[:1]]
    return tuple(Spec.dense(shape, operands[0].dtype) for shape in shapes)


def steps_of(sequence: Tensor, reverse: bool) -> range:
    """The positions in `sequence`, in the order in which they run."""
    return range(len(sequence))[:: -1 if reverse else 1]


def in_time_order(values: Sequence[Tensor], reverse: bool) -> Tensor:
    """Join the results of the steps, given in the order of `steps_of`, in order of time."""
    return stack(values[:: -1 if reverse else 1])


def _blocks(joined: Tensor, count: int) -> list[Tensor]:
    size = joined.shape[-1] // count
    return [joined.narrow(-1, block * size, size) for block in range(count)]


def _weight_gradients(grad_recurrent: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
    rows = grad_recurrent.flatten(0, 1)
    return rows.t() @ earlier.flatten(0, 1), rows.sum(0)


def _gru_rule(
    projected: Spec, hidden: Spec, weight: Spec, bias: Spec | None, *_: object
) -> tuple[Spec, Spec]:
    return _sequence_specs(3, 5, projected, [hidden], weight, bias)


def _gru_backward_rule(grad: Spec, *arguments: Any) -> tuple[Spec, ...]:
    *operands, gates, _ = arguments
    check_saved((grad, gates), _gru_rule(*operands))
    return _gradient_specs(*operands[:-1])


def _gru(
    projected: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None, reverse: bool
) -> tuple[Tensor, Tensor]:
    outputs, gates = [], []
    for step in steps_of(projected, reverse):
        fed, recurrent = _blocks(projected[step], 3), _blocks(linear(hidden, weight, bias), 3)
        reset, update = (fed[0] + recurrent[0]).sigmoid(), (fed[1] + recurrent[1]).sigmoid()
        new = (fed[2] + reset * recurrent[2]).tanh()
        gates.append(cat([reset, update, new, recurrent[2], hidden], 1))
        hidden = new + update * (hidden - new)
        outputs.append(hidden)
    return in_time_order(outputs, reverse), in_time_order(gates, reverse)


def _gru_backward(
    grad: Tensor,
    projected: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gates: Tensor,
    reverse: bool,
) -> tuple[Tensor, ...]:
    if is_grad_enabled():  # the saved gates have no graph
        gates = _gru(projected, hidden, weight, bias, reverse)[1]
    reset, update, new, recurrent_new, earlier = _blocks(gates, 5)
    # The slopes of a step's output in each gate's argument, for all the steps at once.
    to_new = (1 - update) * (1 - new * new)
    to_reset = to_new * recurrent_new * reset * (1 - reset)
    to_update = (earlier - new) * update * (1 - update)
    to_recurrent = stack([to_reset, to_update, to_new * reset], 2)

    carried, totals, recurrents = hidden.new_zeros(hidden.shape), [], []
    for step in steps_of(grad, not reverse):
        totals.append(grad[step] + carried)
        recurrents.append((to_recurrent[step] * totals[-1].unsqueeze(1)).flatten(1))
        carried = recurrents[-1] @ weight + totals[-1] * update[step]
    total, grad_recurrent = (in_time_order(each, not reverse) for each in (totals, recurrents))
    grad_projected = cat([*_blocks(grad_recurrent, 3)[:2], to_new * total], 2)
    return grad_projected, carried, *_weight_gradients(grad_recurrent, earlier)


# The gates are reset, update and new. `gates` holds those three after their activations, then the
# state's share of "new" (with its bias, before the reset), then the state that the step began with.
GRU = Operation(
    "gru(projected, hidden, weight, bias?; reverse) -> (result, gates)",
    _gru_rule,
    dtypes=FLOAT_DTYPES,
    gradient=lambda grad, projected, hidden, weight, bias, gates, reverse: call(
        GRU_BACKWARD, grad, projected, hidden, weight, bias, gates, reverse
    ),
    decomposition=_gru,
    autocast=Precision.LOWER,
    computes_in_float32=True,
)
GRU_BACKWARD = Operation(
    "gru_backward(grad, projected, hidden, weight, bias?, gates; reverse)"
    " -> (grad_projected, grad_hidden, grad_weight, grad_bias)",
    _gru_backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_gru_backward,
    computes_in_float32=True,
)


def _lstm_rule(
    projected: Spec, hidden: Spec, cell: Spec, weight: Spec, bias: Spec | None, *_: object
) -> tuple[Spec, Spec, Spec]:
    output, gates = _sequence_specs(4, 6, projected, [hidden, cell], weight, bias)
    return output, Spec.dense(cell.shape, cell.dtype), gates


def _lstm_backward_rule(grad: Spec, grad_cell: Spec, *arguments: Any) -> tuple[Spec, ...]:
    *operands, gates, _ = arguments
    check_saved((grad, grad_cell, gates), _lstm_rule(*operands))
    return _gradient_specs(*operands[:-1])


def lstm_step(arguments: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The next hidden state and cell, and the four gates, from the gates' `arguments`."""
    admit, forget, new, emit = _blocks(arguments, 4)
    admit, forget, new, emit = admit.sigmoid(), forget.sigmoid(), new.tanh(), emit.sigmoid()
    cell = forget * cell + admit * new
    return emit * cell.tanh(), cell, [admit, forget, new, emit]


def _lstm(
    projected: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    outputs, gates = [], []
    for step in steps_of(projected, reverse):
        earlier = [cell, hidden]
        hidden, cell, opened = lstm_step(projected[step] + linear(hidden, weight, bias), cell)
        gates.append(cat(opened + earlier, 1))
        outputs.append(hidden)
    return in_time_order(outputs, reverse), cell.contiguous(), in_time_order(gates, reverse)


def _lstm_backward(
    grad: Tensor,
    grad_cell: Tensor,
    projected: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gates: Tensor,
    reverse: bool,
) -> tuple[Tensor, ...]:
    if is_grad_enabled():  # the saved gates have no graph
        gates = _lstm(projected, hidden, cell, weight, bias, reverse)[2]
    admit, forget, new, emit, earlier_cell, earlier = _blocks(gates, 6)
    # The slopes of a step's output, and of its cell, for all the steps at once.
    squashed = (forget * earlier_cell + admit * new).tanh()
    to_cell, to_emit = emit * (1 - squashed * squashed), squashed * emit * (1 - emit)
    to_admit, to_forget = new * admit * (1 - admit), earlier_cell * forget * (1 - forget)
    cell_to_gates = stack([to_admit, to_forget, admit * (1 - new * new)], 2)

    carried, arguments = hidden.new_zeros(hidden.shape), []
    for step in steps_of(grad, not reverse):
        total = grad[step] + carried
        grad_cell = grad_cell + total * to_cell[step]
        through_cell = (cell_to_gates[step] * grad_cell.unsqueeze(1)).flatten(1)
        arguments.append(cat([through_cell, total * to_emit[step]], 1))
        carried, grad_cell = arguments[-1] @ weight, grad_cell * forget[step]
    grad_projected = in_time_order(arguments, not reverse)
    weights = _weight_gradients(grad_projected, earlier)
    return grad_projected, carried, grad_cell.contiguous(), *weights


def _lstm_gradient(
    grads: list[Tensor | None],
    projected: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gates: Tensor,
    reverse: bool,
) -> tuple[Tensor, ...]:
    shapes = zip(grads, ((len(projected), *cell.shape), cell.shape), strict=True)
    filled = [cell.new_zeros(shape) if grad is None else grad for grad, shape in shapes]
    return call(LSTM_BACKWARD, *filled, projected, hidden, cell, weight, bias, gates, reverse)


# The gates are input, forget, cell and output. `gates` holds those four after their activations,
# then the cell and the hidden state that the step began with.
LSTM = Operation(
    "lstm(projected, hidden, cell, weight, bias?; reverse) -> (result, last_cell, gates)",
    _lstm_rule,
    dtypes=FLOAT_DTYPES,
    gradient=_lstm_gradient,
    differentiable_results=2,
    decomposition=_lstm,
    autocast=Precision.LOWER,
    computes_in_float32=True,
)
LSTM_BACKWARD = Operation(
    "lstm_backward(grad, grad_last_cell, projected, hidden, cell, weight, bias?, gates; reverse)"
    " -> (grad_projected, grad_hidden, grad_cell, grad_weight, grad_bias)",
    _lstm_backward_rule,
    dtypes=FLOAT_DTYPES,
    decomposition=_lstm_backward,
    computes_in_float32=True,
)
