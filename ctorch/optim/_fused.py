"""Optimizers whose update is one op per group, dtype and device."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter
from typing import Any, ClassVar

from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import first_use
from ctorch.frontend.ops.creation import full_like
from ctorch.frontend.ops.shape.pairs import paired, unpaired
from ctorch.frontend.tensor import Tensor
from ctorch.optim._built_in import BuiltInOptimizer, scalar_state
from ctorch.optim.optimizer import Group

Slots = tuple[str | None, ...]


class FusedOptimizer(BuiltInOptimizer):
    """An optimizer whose update is the op `_op`, for which a device may have a kernel."""

    _op: ClassVar[Operation]

    def _operands(self, group: Group) -> tuple[Slots, tuple[Any, ...]]:
        """The state behind each of the op's lists (None for an empty one), and its attributes."""
        raise NotImplementedError

    def _initial_value(self, group: Group, name: str, state: dict[str, Tensor]) -> float:
        """Return the initial value of the state entry `name`, given a parameter's other `state`."""
        return 0.0

    def _update_batch(
        self, group: Group, params: list[Tensor], rate: Tensor, skip: Tensor | None
    ) -> None:
        names, attributes = self._operands(group)
        grads, element = [param._grad for param in params], params[0]._key.dtype
        slots = self._slots(group, params, names)
        if element.is_complex:
            _call_on_parts(self._op, params, grads, *slots, rate, skip, *attributes)
        elif self._state_dtype(params[0]) is element:
            call(self._op, params, grads, *slots, rate, skip, *attributes)
        else:
            self._update_widened(params, grads, names, rate, skip, *attributes)

    def _update_widened(
        self, params: list[Tensor], grads: list[Any], names: Slots, *others: Any
    ) -> None:
        """Update float32 copies of the parameters, one at a time so that they take little room."""
        for param, grad in zip(params, grads, strict=True):
            state, wide = self.state[param], param.float()
            state.update({name: state[name].float() for name in names if name})
            slots = [[state[name]] if name else [] for name in names]
            call(self._op, [wide], [grad.float()], *slots, *others)
            param.copy_(wide)

    def _create_state(self) -> None:
        """Create now what the first step would."""
        for group in self.param_groups:
            params = [param for param in group["params"] if param.requires_grad]
            self._slots(group, params, self._operands(group)[0])

    def _slots(self, group: Group, params: list[Tensor], names: Slots) -> list[list[Tensor]]:
        if not any(names):
            return [[] for _ in names]
        states = [self.state[param] for param in params]
        try:
            slots = [[*map(itemgetter(name), states)] if name else [] for name in names]
        except KeyError:
            with first_use():
                for param, state in zip(params, states, strict=True):
                    state.update(self._missing_slots(group, param, state, filter(None, names)))
            return self._slots(group, params, names)
        # Programs that share the state between processes make each count as `zeros(1)`.
        if states and "step" in names and getattr(states[0]["step"], "ndim", 0) > 0:
            slots[names.index("step")] = [state["step"].view(()) for state in states]
        return slots

    def _missing_slots(
        self, group: Group, param: Tensor, state: dict[str, Tensor], names: Iterable[str]
    ) -> dict[str, Tensor]:
        made = {}
        for name in sorted(names, key=lambda name: name != "step"):  # PyTorch's order
            if name not in state:
                value = self._initial_value(group, name, state)
                fill = complex(value, value) if param.is_complex() else value
                made[name] = (
                    scalar_state(param, value)
                    if name == "step"
                    else full_like(param, fill, dtype=self._state_dtype(param))
                )
        return made


def _call_on_parts(op: Operation, *arguments: Any) -> None:
    """Step the real and imaginary parts as parameters of their own, as PyTorch does.

    They are copied out and back, because a plan has no views of another dtype.
    """
    parts = [
        [paired(each) if each.is_complex() else each for each in argument]
        if position in op.lists
        else argument
        for position, argument in enumerate(arguments)
    ]
    call(op, *parts)
    for position in op.mutated:
        for whole, pairs in zip(arguments[position], parts[position], strict=True):
            if whole is not pairs:
                whole.copy_(unpaired(pairs))
