"""What a run has done with its loader: each pass, and the sum of the earlier ones."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ctorch.utils.data._holdings import State
from ctorch.utils.data._sites import Site


@dataclass(eq=False, slots=True)
class Pass:
    """What has happened to one iterator. `place` is the loader's own account, while it is open."""

    place: Any
    made: Site
    read: Site  # where it was last read
    generators: dict[str, State]  # as it found them
    start: int  # `cursor` when the iterator was made, which is 0 unless it is resumed
    cursor: int  # the number of batches given
    first_save: tuple[int, int]  # the last save's epoch, and `cursor` at the first save with it
    thread: int = 0  # the one that last read it
    is_resumed: bool = False
    trained_to: int = 0  # `given` at the last backward pass
    steps: list[int] = field(default_factory=list)  # the batches of its first step; the most later
    has_run_out: bool = False
    is_taken_back: bool = False
    has_come_back: bool = False  # whether it has gone on after another pass had moved

    @property
    def given(self) -> int:
        """The number of batches that this iterator has given."""
        return self.cursor - self.start

    @property
    def is_long(self) -> bool:
        """Whether it has been read past one batch."""
        return self.cursor + self.has_run_out > 1

    @property
    def is_trained_on(self) -> bool:
        """Whether a backward pass has followed one of its batches."""
        return self.trained_to > 0

    @property
    def has_a_long_first_step(self) -> bool:
        """Whether its first step took more batches than any later one, as in reading ahead."""
        return len(self.steps) == 2 and self.steps[0] > self.steps[1]

    @property
    def is_by_next(self) -> bool:
        """Whether the script reads it by calling `next`."""
        return self.read.is_call_of_next

    def is_replaced_after(self, site: Site) -> bool:
        """Whether the script, going on from `site`, makes a new iterator before it reads again."""
        made, read = self.made, self.read
        if not self.cursor or read.loop_shared_with(site) is None or self.encloses(site):
            return False
        has_own_loop = read.loops != made.loops and not made.is_in_generator
        return made.always_precedes(site) or (has_own_loop and made.always_precedes(read))

    def encloses(self, site: Site) -> bool:
        """Whether `site` is in a loop that reads this pass again and again."""
        shared = self.read.loop_shared_with(site)
        if shared is None or shared not in self.made.loops:
            return shared is not None
        # A wrapper such as `tqdm` makes the iterator only once the loop is under way.
        return shared == self.made.loops[0] and self.made.is_in_a_wrapper


@dataclass(frozen=True)
class Visit:
    """Where and how the script made a pass. Checkpoints hold these fields."""

    lines: list[str]  # where it was made
    loops: list[str]  # those in which it was read
    outer_loop: str | None  # the innermost in which it was made, such as that of the epochs
    is_by_next: bool
    is_trained_on: bool
    is_loop: bool

    @classmethod
    def of(cls, one: Pass) -> Visit:
        """The visit that `one` has been so far."""
        made = one.made
        outer_loop = next(iter(made.loops[made.is_in_generator :]), None)
        is_loop = one.is_trained_on or (one.is_by_next and one.cursor > 1)
        return cls(
            made.lines, one.read.loops, outer_loop, one.is_by_next, one.is_trained_on, is_loop
        )


@dataclass(frozen=True)
class History:
    """The sum of a run's earlier passes. Checkpoints hold these fields."""

    is_trained_on: bool = False
    loops: int = 0
    cut: int | None = None  # the length of the last loop, or 0 if it ran out
    completed: tuple[int, int] = (0, 0)  # how many passes ran out, and their batches
    longest: int = 0  # the most batches in a pass
    steps: tuple[int, ...] = ()  # those of the last pass that had the most of them
    loop: Visit | None = None  # that of the last loop or, before there is one, of the last pass

    def is_loop(self, one: Pass) -> bool:
        """Whether `one` is trained on or, in a run that never trains, is past one batch."""
        return one.is_trained_on or one.is_resumed or (one.is_long and not self.is_trained_on)

    def shows_reading_ahead(self, resumed: Pass) -> bool:
        """Whether a pass's first step takes more batches than later ones, here as in `resumed`."""
        if not self.steps or not (resumed.steps or resumed.has_run_out):
            return False
        first = resumed.steps[0] if resumed.steps else self.steps[0]
        return first == self.steps[0] > max((*self.steps[1:], *resumed.steps[1:]), default=first)

    def before(self, one: Pass) -> History:
        """This history, given that `one` follows. All before the first training was looks."""
        old = self
        was_a_trial = self.cut == 1 and self.loop and self.loop.lines != one.made.lines
        if one.is_trained_on and (was_a_trial or not self.is_trained_on):
            old = History(True, longest=self.longest)
        return replace(old, steps=tuple(one.steps)) if len(one.steps) >= len(old.steps) else old

    def after(self, one: Pass) -> History:
        """This history with `one` at its end."""
        if not one.cursor:
            return self
        old = self.before(one)
        # Among longer loops, training on one batch is a trial of the gradients.
        is_epoch = old.is_loop(one) and (one.is_long or old.cut in (None, 1))
        if is_epoch or not (old.loops or old.is_trained_on):
            old = old.looping_over(one)
        changes: dict[str, Any] = {"longest": max(old.longest, one.cursor)}
        if one.has_run_out:
            changes["completed"] = old.completed[0] + 1, old.completed[1] + one.cursor
        if is_epoch:
            changes |= {"loops": old.loops + 1, "cut": 0 if one.has_run_out else one.cursor}
        return replace(old, **changes)

    def looping_over(self, one: Pass) -> History:
        """This history with `one` as its loop, unless it was resumed and has not been read."""
        return self if one.is_resumed and not one.given else replace(self, loop=Visit.of(one))
