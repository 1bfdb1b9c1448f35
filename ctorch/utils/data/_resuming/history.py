"""What a run has done with its loader: each pass, and the sum of the earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ctorch.utils.data._holdings import State
from ctorch.utils.data._resuming.sites import Site, function_of, is_at


@dataclass(eq=False, slots=True)
class Pass:
    """What has happened to one iterator. `place` is the loader's own account, while it is open."""

    place: Any
    made: Site
    read: Site  # where it was last read
    generators: dict[str, State]  # as it found them
    start: int  # `cursor` when the iterator was made, which is 0 unless it is resumed
    cursor: int  # the number of batches given
    thread: int = 0  # the one that last read it
    is_primed: bool = False  # whether its first two batches were read at different sites
    left_at: int | None = None  # `cursor` when a save first took it for over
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
    def has_an_unused_batch(self) -> bool:
        """Whether it was left between a batch and the backward pass that follows each."""
        return not self.has_run_out and self.trained_to < self.given and {*self.steps} == {1}

    @property
    def has_outlasted(self) -> bool:
        """Whether it has been read since a save took it for over."""
        return self.left_at is not None and self.left_at < self.cursor

    @property
    def is_by_next(self) -> bool:
        """Whether the script reads it by calling `next`."""
        return self.read.is_call_of_next

    def renewal(self, site: Site, kin: list[Pass]) -> Site | None:
        """Where the script, going on from `site`, makes a new iterator before it reads again."""
        made, read = self.made, self.read
        if (shared := read.loop_shared_with(site)) is None or self.encloses(site):
            return None
        if made.is_in_a_wrapper:  # which is made before it is read, and may outlast the loop
            return made if not self.has_outlasted and made.reads_what_is_renewed(site) else None
        if read.loops != made.loops and not made.is_in_generator and made.always_precedes(read):
            return made
        # If it took over from one that ran out, that one's site may renew it.
        alike = (each.made for each in (self, *kin) if each.read.loops[:1] == read.loops[:1])
        return next(
            (each for each in alike if shared in each.loops and each.always_precedes(site)), None
        )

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
    outer_loops: list[str]  # those in which it was made, such as that of the epochs
    is_by_next: bool
    is_trained_on: bool
    is_loop: bool

    @classmethod
    def of(cls, one: Pass) -> Visit:
        """The visit that `one` has been so far."""
        made, by_next = one.made, one.is_by_next
        outer_loops = made.loops[1:] if made.is_in_a_wrapper else made.loops
        is_loop = one.is_trained_on or (by_next and one.cursor > 1)
        return cls(made.lines, one.read.loops, outer_loops, by_next, one.is_trained_on, is_loop)

    def is_like(self, loop: Visit) -> bool:
        """Whether this is a pass of the same `loop`, which may be made at several sites."""
        is_read_alike = (
            self.loops[:1] == loop.loops[:1] != [] and self.is_by_next == loop.is_by_next
        )
        return is_at(self.lines, loop.lines) or (is_read_alike and self.is_loop)

    def within(self, lines: list[str]) -> Visit:
        """This visit without the calls that follow its first `lines`."""
        left_out = {*map(function_of, self.lines)} - {*map(function_of, lines)}
        loops, outer_loops = (
            [each for each in names if function_of(each) not in left_out]
            for names in (self.loops, self.outer_loops)
        )
        return replace(self, lines=lines, loops=loops, outer_loops=outer_loops)

    def within_its_loops(self) -> Visit:
        """This visit without the callers of the function that repeats it."""
        functions = [*map(function_of, self.lines)]
        last = functions.index(function_of(self.outer_loops[0])) if self.outer_loops else 0
        return self.within(self.lines[: last + 1])


@dataclass(frozen=True)
class History:
    """The sum of a run's earlier passes. Checkpoints hold these fields."""

    is_trained_on: bool = False
    loops: int = 0
    cut: int | None = None  # the length of the last loop, or 0 if it ran out
    is_cut_alike: bool = False  # whether the loop before had that too
    longest: int = 0  # the most batches in a pass
    steps: tuple[int, ...] = ()  # those of the pass that best tells whether the script reads ahead
    is_primed: bool = False  # whether that pass was
    loop: Visit | None = None  # that of the last loop or, before there is one, of the last pass

    @property
    def reads_ahead(self) -> bool:
        """Whether a primed pass has had a longer first step than any later one."""
        return self.is_primed and starts_long(self.steps)

    def is_loop(self, one: Pass) -> bool:
        """Whether `one` is trained on or, in a run that never trains, is past one batch."""
        return one.is_trained_on or one.is_resumed or (one.is_long and not self.is_trained_on)

    def shows_reading_ahead(self, resumed: Pass) -> bool:
        """Whether a pass's first step takes more batches than later ones, here as in `resumed`."""
        if not self.steps or not (resumed.steps or (resumed.has_run_out and self.is_primed)):
            return False
        first = resumed.steps[0] if resumed.steps else self.steps[0]
        return first == self.steps[0] > max((*self.steps[1:], *resumed.steps[1:]), default=first)

    def before(self, one: Pass) -> History:
        """This history, given that `one` follows. All before the first training was looks."""
        old = self
        was_a_trial = self.cut == 1 and self.loop and not is_at(one.made.lines, self.loop.lines)
        if one.is_trained_on and (was_a_trial or not self.is_trained_on):
            old = History(True, longest=self.longest)
        # A loop that reads at one site and skips a bad batch has a long step too.
        is_telling = one.is_primed or (one.read.is_in_generator and not old.is_primed)
        if is_telling and len(one.steps) >= len(old.steps) and not old.reads_ahead:
            return replace(old, steps=tuple(one.steps), is_primed=one.is_primed)
        return old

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
        if is_epoch:
            cut = 0 if one.has_run_out else one.cursor
            changes |= {"loops": old.loops + 1, "cut": cut, "is_cut_alike": cut == old.cut}
        return replace(old, **changes)

    def looping_over(self, one: Pass) -> History:
        """This history with `one` as its loop, once it has been read."""
        return replace(self, loop=Visit.of(one)) if one.given else self


def starts_long(steps: Sequence[int]) -> bool:
    """Whether a pass's first step took more batches than any later one, as in reading ahead."""
    return len(steps) == 2 and steps[0] > steps[1]
