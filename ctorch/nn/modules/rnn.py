"""Recurrent networks: over a whole sequence, and as cells that take one step."""

from __future__ import annotations

import warnings
from typing import Any

from ctorch import cat, stack
from ctorch.dispatch import Shape
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import is_autocast_enabled
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._printing import changed_settings, listed
from ctorch.nn.modules._recurrences import (
    GATE_COUNTS,
    State,
    Weights,
    beside_state,
    plain_mode,
    run,
)
from ctorch.nn.modules._weights import draw_for_fan_in, unset
from ctorch.nn.modules.module import Module
from ctorch.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase"]


class _Recurrent(Module):
    """The weights and the state that networks and cells have in common."""

    mode: str
    proj_size = 0

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if min(input_size, hidden_size) < 1:
            raise ValueError(f"{type(self).__name__}: input_size and hidden_size must be positive")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(
        self, suffix: str, inputs: int, gates: int, device: DeviceLike | None, dtype: DType | None
    ) -> None:
        rows, outputs = gates * self.hidden_size, self.proj_size or self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs)}
        if self.bias:
            shapes.update(bias_ih=(rows,), bias_hh=(rows,))
        if self.proj_size:
            shapes.update(weight_hr=(outputs, self.hidden_size))
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, unset(shape, device, dtype))

    def _weights(self, suffix: str) -> Weights:
        return Weights._make(getattr(self, name + suffix, None) for name in Weights._fields)

    def reset_parameters(self) -> None:
        """Draw the initial weights again."""
        draw_for_fan_in(self.hidden_size, *self.parameters())

    def _state_sizes(self) -> list[int]:
        return [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]

    def _check_input(self, input: Tensor, *ranks: int) -> None:
        name, shape = type(self).__name__, list(input.shape)
        if input.ndim not in ranks:
            raise ValueError(f"{name}: expected {' or '.join(map(str, ranks))} dimensions: {shape}")
        if shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: the shape {shape} must end in input_size {self.input_size}"
            )

    def _initial_state(self, hx: Any, input: Tensor, leading: Shape) -> State:
        shapes = [(*leading, size) for size in self._state_sizes()]
        if hx is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
        if [each.shape for each in state] != shapes:
            raise RuntimeError(
                f"{type(self).__name__}: this input needs a state of "
                f"{' and '.join(str(list(shape)) for shape in shapes)}, got "
                f"{' and '.join(str(list(each.shape)) for each in state)}"
            )
        return state


def _returned(state: State) -> Any:
    return state if len(state) > 1 else state[0]


class RNNBase(_Recurrent):
    """Stacked recurrent layers. `mode` is "RNN_TANH", "RNN_RELU", "GRU" or "LSTM".

    The input is [steps, batch, features], [batch, steps, features] if `batch_first`, unbatched, or
    packed. A call returns the last layer's output at every step, and the last state. A state is
    [layers * directions, batch, hidden_size] whatever `batch_first` is, and starts as zeros.

    Args:
        input_size: The number of features at each step of the input.
        hidden_size: The number of features in the state.
        num_layers: How many layers there are. Each reads the outputs of the one before.
        bias: Whether to learn biases.
        dropout: The probability of dropout between the layers, in training.
        bidirectional: Adds a pass from the end, whose features follow the others in the output.
        proj_size: For an LSTM, projects the hidden state to so many features, unless it is 0.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        name = type(self).__name__
        if num_layers < 1 or isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"{name}: num_layers must be positive, and dropout within [0, 1]")
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise ValueError(f"{name}: proj_size is for an LSTM, and must be under its hidden_size")
        if dropout and num_layers == 1:
            warnings.warn(f"{name}: dropout acts between layers, and there is one", stacklevel=3)
        self.mode, self.num_layers, self.batch_first = mode, num_layers, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        outputs, gates = self._state_sizes()[0] * (1 + bidirectional), GATE_COUNTS[mode]
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, outputs if layer else input_size, gates, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        suffixes = (each for layer in range(self.num_layers) for each in self._suffixes(layer))
        return [[each for each in self._weights(name) if each is not None] for name in suffixes]

    def flatten_parameters(self) -> None:
        """A speed hint about the weights' layout, which no kernel here needs."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's output at every step, and each layer's last state.

        `hx` is the first state, in the shape of the last, and None means zeros. The output is laid
        out like `input`, or packed like it, with `directions * hidden_size` features. An unbatched
        input of [steps, features] has a state without the batch.
        """
        count = self.num_layers * (1 + self.bidirectional)
        if isinstance(input, PackedSequence):
            return self._packed(input, hx, count)
        self._check_input(input, 2, 3)
        if input.ndim == 2:
            state = tuple(each.unsqueeze(1) for each in self._initial_state(hx, input, (count,)))
            output, state = self._layers(input.unsqueeze(1), state)
            return output.squeeze(1), _returned(tuple(each.squeeze(1) for each in state))
        steps = input.transpose(0, 1).contiguous() if self.batch_first else input
        output, state = self._layers(steps, self._initial_state(hx, steps, (count, steps.shape[1])))
        return output.transpose(0, 1) if self.batch_first else output, _returned(state)

    def _packed(self, input: PackedSequence, hx: Any, count: int) -> tuple[PackedSequence, Any]:
        self._check_input(input.data, 2)
        sizes = input.batch_sizes.tolist()
        state = self._initial_state(hx, input.data, (count, sizes[0]))
        output, state = self._layers(input.data, _reordered(state, input.sorted_indices), sizes)
        return input._replace(data=output), _returned(_reordered(state, input.unsorted_indices))

    def _layers(
        self, input: Tensor, state: State, batch_sizes: list[int] | None = None
    ) -> tuple[Tensor, State]:
        if not len(input):
            raise RuntimeError(f"{type(self).__name__}: the sequence needs at least one step")
        own = self.weight_ih_l0.dtype
        if input.dtype is not own and not is_autocast_enabled(input.device.type):
            raise ValueError(
                f"{type(self).__name__}: the input is {input.dtype.name} and the weights are "
                f"{own.name}; convert one with .to(dtype)"
            )
        finals: list[State] = []
        for layer in range(self.num_layers):
            input = F.dropout(input, self.dropout, self.training) if layer else input
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                start, weights = tuple(each[len(finals)] for each in state), self._weights(suffix)
                output, final = run(self.mode, input, start, weights, bool(direction), batch_sizes)
                outputs.append(output)
                finals.append(final)
            input = cat(outputs, -1) if self.bidirectional else outputs[0]
        return input, tuple(stack(parts) for parts in zip(*finals, strict=True))

    def extra_repr(self) -> str:
        flags = {"bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}
        changed = changed_settings(self, proj_size=0, num_layers=1, **flags)
        return listed(self.input_size, self.hidden_size, changed)


def _reordered(state: State, indices: Tensor | None) -> State:
    return state if indices is None else tuple(each[:, indices] for each in state)


class RNN(RNNBase):
    """`nonlinearity(linear(input) + linear(state))` at each step, with "tanh" or "relu".

    Call it as `output, state = rnn(input, state)`, where the state may be left out. See `RNNBase`
    for the shapes and the other arguments.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        mode = plain_mode("RNN", nonlinearity)
        settings = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__(mode, input_size, hidden_size, *settings, device, dtype)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. It takes the arguments of `RNNBase` after `mode`.

    Call it as `output, state = gru(input, state)`, where the state may be left out. See `RNNBase`
    for the shapes.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        settings = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__("GRU", input_size, hidden_size, *settings, device, dtype)


class LSTM(RNNBase):
    """Long short-term memory. It takes the arguments of `RNNBase` after `mode`.

    Call it as `output, (hidden, cell) = lstm(input, (hidden, cell))`, where the state may be left
    out. See `RNNBase` for the shapes. With `proj_size`, `hidden` and each direction's output have
    that many features, and `cell` keeps `hidden_size`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        settings = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__("LSTM", input_size, hidden_size, *settings, device, dtype)


class RNNCellBase(_Recurrent):
    """The weights of a recurrent cell with `num_chunks` gates. A subclass supplies `forward`.

    `weight_ih` is [num_chunks * hidden_size, input_size], and `weight_hh` has `hidden_size` columns
    instead. `bias_ih` and `bias_hh` have an element for each row, or are None without `bias`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, num_chunks, device, dtype)
        if not bias:
            self.bias_ih = self.bias_hh = None
        self.reset_parameters()

    def extra_repr(self) -> str:
        usual = {"nonlinearity": "tanh"} if hasattr(self, "nonlinearity") else {}
        return listed(self.input_size, self.hidden_size, changed_settings(self, bias=True, **usual))


class _Cell(RNNCellBase):
    nonlinearity = "tanh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, GATE_COUNTS[self.mode], device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 1, 2)
        state = start = self._initial_state(hx, input, input.shape[:-1])
        if input.ndim == 2:
            state = run(self.mode, input[None], state, self._weights(""))[1]
        else:
            batched = tuple(each[None] for each in state)
            batched = run(self.mode, input[None, None], batched, self._weights(""))[1]
            state = tuple(each[0] for each in batched)
        if self.mode == "LSTM":
            state = tuple(beside_state(each, start) for each in state)
        return _returned(tuple(map(as_base, state)))


class RNNCell(_Cell):
    """One step of `RNN`: `cell(input, hx)` returns the next state.

    `input` is [batch, input_size] and the state [batch, hidden_size], or both lack the batch.
    Without `hx`, the state starts as zeros. `nonlinearity` is "tanh" or "relu", and `bias` says
    whether to learn biases.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.mode, self.nonlinearity = plain_mode("RNNCell", nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of `GRU`: `cell(input, hx)` returns the next state.

    The arguments and the shapes are those of `RNNCell`.
    """

    mode = "GRU"


class LSTMCell(_Cell):
    """One step of `LSTM`: `cell(input, hx)` returns the next state, a pair (hidden, cell).

    The arguments, and the shape of each half of the state, are those of `RNNCell`.
    """

    mode = "LSTM"
