"""Optimizers whose update is written in plain ops, which `compile` fuses."""

from __future__ import annotations

from typing import TypeAlias

from ctorch.frontend.core.modes import first_use
from ctorch.frontend.ops.creation import full_like
from ctorch.frontend.ops.optimizer_steps import commit
from ctorch.frontend.ops.shape.pairs import paired, unpaired
from ctorch.frontend.tensor import Tensor
from ctorch.optim._built_in import BuiltInOptimizer, scalar_state
from ctorch.optim.optimizer import Group

State: TypeAlias = dict[str, Tensor]


class ComposedOptimizer(BuiltInOptimizer):
    """An optimizer that defines its first state, and one parameter's step as a pure function."""

    def _first_state(self, group: Group, param: Tensor) -> dict[str, float | Tensor]:
        """Return the state before the first step. A number fills a scalar or `param`'s shape."""
        raise NotImplementedError

    def _advance(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> Tensor:
        """Return the new parameter, and replace the entries of `state`, without writing to any.

        All are real and at least float32. The step is counted, and `maximize` applied, already.
        """
        raise NotImplementedError

    def _update_batch(
        self, group: Group, params: list[Tensor], rate: Tensor, skip: Tensor | None
    ) -> None:
        for param in params:
            kept = self._state_of(group, param)
            state = self._working_state(param, kept, rate)
            if "step" in state:
                state["step"] = state["step"] + 1
            assert param._grad is not None
            grad = _working_copy(param._grad, rate)
            grad = -grad if group.get("maximize") else grad
            moved = self._advance(group, _working_copy(param, rate), grad, state, rate)
            for old, new in [(param, moved), *((kept[name], state[name]) for name in kept)]:
                commit(skip, (old, unpaired(new) if old.is_complex() else new))

    def _working_state(self, param: Tensor, kept: State, rate: Tensor) -> State:
        """Return what `_advance` gets in place of `kept`. Further entries are not stored."""
        return {name: _working_copy(value, rate) for name, value in kept.items()}

    def _state_of(self, group: Group, param: Tensor) -> State:
        state: State = self.state[param]
        if not state:
            with first_use():
                first = self._first_state(group, param)
                state.update({name: self._filled(param, name, first[name]) for name in first})
        return state

    def _filled(self, param: Tensor, name: str, value: float | Tensor) -> Tensor:
        if name in self._scalar_state:
            return scalar_state(param, value)
        if isinstance(value, Tensor):
            return value.to(self._state_dtype(param))
        fill = complex(value, value) if param.is_complex() else value
        return full_like(param, fill, dtype=self._state_dtype(param))


def _working_copy(tensor: Tensor, rate: Tensor) -> Tensor:
    """A complex number's parts are stepped as parameters of their own, as in PyTorch."""
    return paired(tensor) if tensor.is_complex() else tensor.to(rate.dtype)
