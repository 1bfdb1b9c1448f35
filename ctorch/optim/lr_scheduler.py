"""Schedules that change an optimizer's learning rates. Step one after the optimizer.

`LRScheduler` explains `last_epoch`, which most of them take.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

from ctorch.optim._curves import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from ctorch.optim._cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from ctorch.optim._scheduler import LRScheduler, per_group
from ctorch.optim.optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler  # the name that subclasses written for PyTorch 1 import


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` steps.

    To count, an improvement must exceed `threshold`: a fraction of the best value if
    `threshold_mode` is "rel", and an amount if it is "abs".

    `mode` is "min" if a lower metric is better, and otherwise "max". After a cut it waits
    `cooldown` steps. The rate stays at least `min_lr`, and a cut smaller than `eps` is skipped.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if factor >= 1 or mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                "ReduceLROnPlateau: factor must be below 1, mode 'min' or 'max' and threshold_mode "
                f"'rel' or 'abs', got {factor}, {mode!r} and {threshold_mode!r}"
            )
        self._attach(optimizer)
        self.mode = mode
        self.factor = factor
        self.patience = patience
        self.threshold = threshold
        self.threshold_mode = threshold_mode
        self.cooldown = cooldown
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.min_lrs = per_group("ReduceLROnPlateau", "min_lr", optimizer, min_lr)
        self.eps = eps
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether the rate fell so recently that bad steps are not being counted."""
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record `metrics`, the metric's latest value, and lower the rate if its time has come.

        `epoch` replaces the count in `last_epoch`, which does not affect the rate.
        """
        value = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            if len(self.min_lrs) != len(rates):  # groups were added
                floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = per_group("ReduceLROnPlateau", "min_lrs", self.optimizer, floors)
            rates = list(map(self._lowered, rates, self.min_lrs))
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _lowered(self, rate: Any, floor: float) -> Any:
        lowered = max(float(rate) * self.factor, floor)
        return lowered if float(rate) - lowered > self.eps else rate


class _Combined(LRScheduler):
    """A schedule that is made of others."""

    def _adopt(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        for each in schedulers:
            if isinstance(each, ReduceLROnPlateau) or each.optimizer is not optimizer:
                raise ValueError(
                    f"{type(self).__name__}: the schedulers must all belong to one optimizer, and "
                    f"none may need a metric; this {type(each).__name__} does not fit"
                )
        self._attach(optimizer)
        self._schedulers = schedulers

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = state_dict["_schedulers"]
        if len(saved) != len(self._schedulers):
            raise ValueError(
                f"load_state_dict: the saved {type(self).__name__} has {len(saved)} schedulers and "
                f"this one {len(self._schedulers)}; build it as the saved one was built"
            )
        for scheduler, state in zip(self._schedulers, saved, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps all of `schedulers` in turn, so that their factors on the rate multiply.

    They must all belong to `optimizer`, which is by default that of the first.
    """

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        if not schedulers:
            raise ValueError("ChainedScheduler: needs at least one scheduler")
        self._adopt(optimizer or schedulers[0].optimizer, schedulers)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        """Advance each scheduler by one. Like them, stand still on skipped updates."""
        if not self._stands_still():
            for each in self._schedulers:
                each._set_news((0, 0))
                each.step()
            self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Follows one of `schedulers` at a time, and starts the next at each of the `milestones`.

    Those are ascending counts of steps, one fewer than the schedulers. Each scheduler counts from 0
    when its turn begins, and all must belong to `optimizer`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR: needs one more scheduler than milestones, got {len(schedulers)} "
                f"and {len(milestones)}"
            )
        self._adopt(optimizer, schedulers)
        self._milestones = milestones
        self.last_epoch = last_epoch + 1
        # Each scheduler took its first step when it was made. Only the first in charge should have.
        self._set_rates(group["initial_lr"] for group in optimizer.param_groups)
        for each in schedulers:
            _rewind(each)
        schedulers[bisect.bisect_right(milestones, 0)]._begin()
        self._last_lr = self._rates()

    def step(self, epoch: int | None = None) -> None:
        """Advance the scheduler whose turn it is. Like that one, stand still on skipped updates."""
        if self._stands_still() and epoch is None:
            return
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        turn = bisect.bisect_right(self._milestones, self.last_epoch)
        own_epoch = self.last_epoch - (self._milestones[turn - 1] if turn else 0)
        current = self._schedulers[turn]
        current._set_news((0, 0))
        if epoch is None and own_epoch:
            current.step()
        else:
            current.step(own_epoch)
        self._last_lr = self._rates()


def _rewind(scheduler: LRScheduler) -> None:
    """Take back the first step. In a sequence, only the first scheduler has kept its own."""
    if isinstance(scheduler, SequentialLR):
        _rewind(scheduler._schedulers[0])
    elif isinstance(scheduler, ChainedScheduler):
        for each in scheduler._schedulers:
            _rewind(each)
    else:
        scheduler.last_epoch -= 1
