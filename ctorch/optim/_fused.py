"""Optimizers whose update is one op per group, dtype and device."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ctorch.dispatch import dtype as DType
from ctorch.dispatch import float16, float32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.registry import Key, key_for
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import (
    capturing,
    enable_grad,
    first_use,
    get_mode,
    set_mode,
    uncaptured,
)
from ctorch.frontend.ops.creation import full, full_like
from ctorch.frontend.ops.shape.pairs import paired, unpaired
from ctorch.frontend.tensor import Tensor
from ctorch.optim.optimizer import Group, Optimizer, ParamsT

Slots = tuple[str | None, ...]

_NON_NEGATIVE = (
    "lr",
    "lr_decay",
    "weight_decay",
    "eps",
    "momentum",
    "alpha",
    "rho",
    "initial_accumulator_value",
)


class FusedOptimizer(Optimizer):
    """A step never reads a tensor's values, so it can be queued on a device or captured."""

    _op: ClassVar[Operation]

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        # By group and dispatch key: the rate as last seen, and the tensor that holds it.
        self._rates: dict[tuple[int, Key], tuple[float, Tensor]] = {}
        self._check(defaults)
        super().__init__(params, defaults)

    def _operands(self, group: Group) -> tuple[Slots, tuple[Any, ...]]:
        """The state behind each of the op's lists (None for an empty one), and its attributes."""
        raise NotImplementedError

    def _initial_value(self, group: Group, name: str, state: dict[str, Tensor]) -> float:
        """Return the initial value of the state entry `name`, given a parameter's other `state`."""
        return 0.0

    def _check(self, options: Group) -> None:
        caller = type(self).__name__
        if options["differentiable"]:
            raise NotImplementedError(
                f"{caller}: differentiable=True is not supported; write the update in tensor ops"
            )
        if isinstance(options["lr"], Tensor) and options["lr"].numel() != 1:
            raise ValueError(f"{caller}: a tensor lr must have one element")
        for name in _NON_NEGATIVE:
            value = options.get(name, 0)
            if not isinstance(value, Tensor) and not value >= 0:
                raise ValueError(f"{caller}: {name} must be at least 0, got {value}")

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            self._check(self.defaults | param_group)
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Call `closure` if given, update the parameters with gradients, and return its result."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._update(None)
        return loss

    def _update(self, skip: Tensor | None) -> None:
        """Take a step, which changes nothing if the rank-0 `skip` is true."""
        mode = get_mode()
        set_mode(mode.below_autocast(False))  # cheaper than `with no_grad()`
        try:
            for index, group in enumerate(self.param_groups):
                names, attributes = self._operands(group)
                batches: dict[Key, list[Tensor]] = {}
                for param in group["params"]:
                    if param._grad is not None:
                        batches.setdefault(param._key, []).append(param)
                for key, params in batches.items():
                    grads = [param._grad for param in params]
                    slots = self._slots(group, params, names)
                    rate = self._rate(index, key)
                    here = None if skip is None else skip.to(key.device)
                    if key.dtype.is_complex:
                        _call_on_parts(self._op, params, grads, *slots, rate, here, *attributes)
                    elif self._state_dtype(params[0]) is key.dtype:
                        call(self._op, params, grads, *slots, rate, here, *attributes)
                    else:
                        self._update_widened(params, grads, names, rate, here, *attributes)
        finally:
            set_mode(mode)

    def _state_dtype(self, param: Tensor) -> DType:
        """In float16 a small gradient's square is zero, and the next step divides by that."""
        return float32 if param.dtype is float16 else param.dtype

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
            return [[state[name] for state in states] if name else [] for name in names]
        except KeyError:
            with first_use():
                for param, state in zip(params, states, strict=True):
                    state.update(self._missing_slots(group, param, state, filter(None, names)))
            return self._slots(group, params, names)

    def _missing_slots(
        self, group: Group, param: Tensor, state: dict[str, Tensor], names: Iterable[str]
    ) -> dict[str, Tensor]:
        made = {}
        for name in sorted(names, key=lambda name: name != "step"):  # PyTorch's order
            if name not in state:
                value = self._initial_value(group, name, state)
                fill = complex(value, value) if param.is_complex() else value
                made[name] = (
                    _count(param, value)
                    if name == "step"
                    else full_like(param, fill, dtype=self._state_dtype(param))
                )
        return made

    def _rate(self, index: int, key: Key) -> Tensor:
        lr = self.param_groups[index]["lr"]
        element = accumulation_dtype(key.dtype.to_real())
        if isinstance(lr, Tensor):
            return lr.detach().to(key.device, element).reshape(())
        if capture := capturing.get():
            rate_key = key_for(key.device, element)
            return capture.setting(self.param_groups[index], "lr", rate_key)
        seen, rate = self._rates.get((index, key), (None, None))
        if rate is not None and seen == lr:
            return rate
        with uncaptured():  # so that a compiled step has the same ops whether or not it changes
            if rate is None:
                rate = full((), lr, dtype=element, device=key.device)
            else:
                rate.fill_(lr)
        self._rates[index, key] = lr, rate
        return rate

    def _adopt_loaded(self) -> None:
        for group in self.param_groups:
            group.update(self.defaults | group)  # files from older programs lack newer options
        for param in self._parameters():
            if param in self.state:
                self.state[param] = _adopted(param, self.state[param])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rates": {}}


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


def _count(param: Tensor, value: float | Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(param.device, float32).reshape(())
    return full((), value, dtype=float32, device=param.device)


def _adopted(param: Tensor, loaded: dict[str, Any]) -> dict[str, Any]:
    """Convert loaded state for the op."""
    state = {name: value for name, value in loaded.items() if value is not None}
    if "step" in state:
        state["step"] = _count(param, state["step"])
    return state
