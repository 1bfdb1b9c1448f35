"""The base class of learning-rate schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from types import FunctionType
from typing import Any

from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.tensor import Tensor
from ctorch.optim.optimizer import Optimizer


class LRScheduler:
    """The base of all schedules. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    A schedule counts the calls of its `step`, be they once a batch or once an epoch. In every
    schedule, a `last_epoch` of -1 starts afresh. Any other is the count to go on after, and needs
    an optimizer whose groups already have their "initial_lr".
    """

    # A slot, so that it stays out of `vars(self)`, from which state dicts are made.
    __slots__ = ("_counts_seen", "__dict__", "__weakref__")

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _detached(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} continues a run, but group "
                    f"{index} has no 'initial_lr'; load the optimizer's state first"
                )
        self.base_lrs: list[Any] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._begin()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: expected an Optimizer, got {type_name(optimizer)}"
            )
        self.optimizer = optimizer
        self._set_news((0, 0))

    def _begin(self) -> None:
        self._step_count = 0
        self._is_initial = True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[Any]:
        """The rate of each group at `last_epoch`. For the rates in use, see `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[Any]:
        """The rate that this schedule last gave each group."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Advance by one, or jump to `epoch`.

        If a `GradScaler` skipped every update since the last call, the schedule stands still.
        """
        if self._stands_still() and epoch is None:
            return
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._follow(self.get_lr if epoch is None else self._get_closed_form_lr)

    def _follow(self, get_rates: Callable[[], list[Any]]) -> None:
        self._get_lr_called_within_step = True  # subclasses written for PyTorch test this
        rates = get_rates()
        self._get_lr_called_within_step = False
        self._set_rates(rates)

    def state_dict(self) -> dict[str, Any]:
        """Everything about the schedule but its optimizer, which holds the rates themselves."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go back to what `state_dict()` returned."""
        vars(self).update(state_dict)
        self._set_news((0, 0))

    def _get_closed_form_lr(self) -> list[Any]:
        """Compute the rates from `base_lrs` alone, whatever the groups' rates are now."""
        return self.get_lr()

    def _rates(self) -> list[Any]:
        return [_detached(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(float(rate))
            else:
                group["lr"] = rate
        self._last_lr = self._rates()

    def _update_counts(self) -> list[int]:
        counts = self.optimizer._update_counts
        return [0, 0] if counts is None else counts.tolist()

    def _news(self) -> list[int]:
        """Count the updates that a scaler has applied, and skipped, since the last `step`."""
        now = self._update_counts()
        seen = getattr(self, "_counts_seen", now)  # a subclass may have skipped `__init__`
        return [count - earlier for count, earlier in zip(now, seen, strict=True)]

    def _set_news(self, news: Iterable[int]) -> None:
        pairs = zip(self._update_counts(), news, strict=True)
        self._counts_seen = [count - new for count, new in pairs]

    def _stands_still(self) -> bool:
        applied, skipped = self._news()
        self._set_news((0, 0))
        return skipped > 0 and applied == 0


def per_group(caller: str, name: str, optimizer: Optimizer, value: Any) -> list[Any]:
    """One value for each parameter group, from a single one or a list."""
    count = len(optimizer.param_groups)
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{caller}: {name} needs {count} values, one per group, got {len(value)}")
    return list(value)


def callable_state(function: object) -> dict[str, Any] | None:
    """Return what a state keeps of a user's callable: an object's attributes, and no function."""
    return None if isinstance(function, FunctionType) else copy(getattr(function, "__dict__", None))


def _detached(rate: Any) -> Any:
    return rate.detach().clone() if isinstance(rate, Tensor) else rate
