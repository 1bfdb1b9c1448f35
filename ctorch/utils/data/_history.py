"""What a run has done with its loader: the passes that were loops, and the looks around them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

_MOST_MANNERS = 16


@dataclass(eq=False, slots=True)
class Pass:
    """What has happened to one iterator. `place` is the loader's own account, while it is open."""

    place: Any
    manner: str | None
    start: int  # `cursor` when the iterator was made, which is 0 unless it is resumed
    cursor: int  # the number of batches given
    first_save: tuple[int, int]  # the last save's epoch, and `cursor` at the first save with it
    site: str | None = None  # where the script first read it
    is_resumed: bool = False
    trained_to: int = 0  # `given` at the last backward pass
    stride: int = 1  # the most batches that it gave for one backward pass
    has_run_out: bool = False
    was_held: bool = False  # whether it was open when another began
    has_come_back: bool = False  # whether it has gone on after another pass had moved

    @property
    def given(self) -> int:
        """The number of batches that this iterator has given."""
        return self.cursor - self.start

    @property
    def is_trained_on(self) -> bool:
        """Whether a backward pass has followed one of its batches."""
        return self.trained_to > 0


@dataclass(frozen=True)
class History:
    """The sum of a run's earlier passes. Checkpoints hold these fields."""

    is_trained_on: bool = False
    loops: int = 0
    manner: str | None = None  # that of the last loop
    cut: int | None = None  # the length of the last loop, or 0 if it ran out
    completed: tuple[int, int] = (0, 0)  # how many passes ran out, and their batches
    longest: int = 0  # the most batches in a pass
    stride: int = 1  # the most in a step
    manners: tuple[str | None, ...] = ()  # those of the first passes
    sites: tuple[str | None, ...] = ()  # those of the passes before any training
    opening: int = 0  # the number of looks before the first loop
    gap: int = 0  # the number since the last loop
    widest_gap: int = 0  # the most that came between two loops

    def is_loop(self, one: Pass) -> bool:
        """Whether `one` is trained on or, in a run that never trains, is past one batch."""
        is_long = one.cursor + one.has_run_out > 1
        return one.is_trained_on or one.is_resumed or (is_long and not self.is_trained_on)

    def before(self, one: Pass) -> History:
        """This history, given that `one` follows. All before the first training was looks."""
        if self.is_trained_on or not one.is_trained_on:
            return replace(self, stride=one.stride) if one.stride > self.stride else self
        looks = History(True, manners=self.manners, sites=self.sites, opening=len(self.manners))
        return replace(looks, longest=self.longest, stride=one.stride)

    def after(self, one: Pass) -> History:
        """This history with `one` at its end."""
        if not one.cursor:
            return self
        old = self.before(one)
        changes: dict[str, Any] = {
            "manners": (*old.manners, one.manner)[:_MOST_MANNERS],
            "longest": max(old.longest, one.cursor),
        }
        if not old.is_trained_on:
            changes["sites"] = (*old.sites, one.site)[:_MOST_MANNERS]
        if one.has_run_out:
            changes["completed"] = old.completed[0] + 1, old.completed[1] + one.cursor
        if old.is_loop(one):
            changes |= {"loops": old.loops + 1, "gap": 0, "manner": one.manner}
            changes["cut"] = 0 if one.has_run_out else one.cursor
            changes["widest_gap"] = max(old.widest_gap, old.gap)
        elif old.loops:
            changes["gap"] = old.gap + 1
        else:
            changes["opening"] = old.opening + 1
        return replace(old, **changes)


@dataclass(frozen=True)
class Reading:
    """What a loader's state tells of the script that reads it. Checkpoints hold these fields."""

    history: History = History()
    manner: str | None = None  # that of the saved pass
    site: str | None = None  # likewise
    is_guessed: bool = False  # whether a held iterator might have gone on, or have been over
    is_cycled: bool = False  # whether an `itertools.cycle` may have been repeating a pass
    is_shared: bool = False  # whether a second iterator was in use

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> Reading:
        """The reading in a loader's `state`, or as much of it as an older state tells."""
        if (saved := state.get("reading")) is not None:
            return cls(**{**saved, "history": History(**saved["history"])})
        is_trained_on, completed = state.get("is_trained_on", False), state.get("completed", (0, 0))
        keeps_looks = state.get("looks_between", False) or not is_trained_on
        return cls(
            History(is_trained_on, completed[0], None, None, completed, widest_gap=keeps_looks)
        )
