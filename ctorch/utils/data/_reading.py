"""What a loader's state tells of the script that reads it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ctorch.utils.data._history import History, Pass, Visit
from ctorch.utils.data._holdings import State
from ctorch.utils.data._sites import Site, is_at, told_from

_MOST_SITES = 16


@dataclass(frozen=True)
class Streak:
    """The latest passes in a row that the script made at one site. Checkpoints hold these."""

    visit: Visit  # that of the last
    generators: dict[str, State]  # as the first found them
    times: int = 1
    is_recent: bool = True  # whether the loop has not moved since


class Streaks:
    """The streak of each site, in the order in which the script first read a pass of it."""

    def __init__(self, saved: list[Streak]) -> None:
        self._streaks = {tuple(each.visit.lines): each for each in saved}
        self._recent = {site for site, each in self._streaks.items() if each.is_recent}
        self._passes: dict[tuple[str, ...], Pass] = {}  # which may change until a save
        self._last: tuple[str, ...] | None = None

    def add(self, one: Pass) -> None:
        """Note that a pass has given its first batch."""
        site = tuple(one.made.lines)
        if site == self._last and site in self._recent:
            self._streaks[site] = replace(self._streaks[site], times=self._streaks[site].times + 1)
        elif site in self._streaks or len(self._streaks) < _MOST_SITES:
            self._streaks[site] = Streak(Visit.of(one), one.generators)
        else:
            return
        self._recent.add(site)
        self._passes[site], self._last = one, site

    def age(self, loop: Pass) -> None:
        """Note that the `loop` has moved. Until it is trained on, it may be a look itself."""
        self._recent &= set() if loop.is_trained_on else {tuple(loop.made.lines)}

    def current(self) -> list[Streak]:
        """The streaks as they stand."""
        visits = {site: Visit.of(each) for site, each in self._passes.items()}
        return [
            replace(each, visit=visits.get(site, each.visit), is_recent=site in self._recent)
            for site, each in self._streaks.items()
        ]


@dataclass(frozen=True)
class Reading:
    """Checkpoints hold these fields."""

    history: History = field(default_factory=History)
    streaks: list[Streak] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # where the state was taken
    loop: str | None = None  # the innermost loop that both reads and saves, which a new run rejoins
    is_replaced: bool = False  # whether that loop's next round would make a new iterator
    hidden_rounds: int = (
        0  # if the script does not show that, how many passes cut alike would show it
    )
    may_be_unstarted: bool = False  # whether all the passes so far may have been looks
    is_cycled: bool = False  # whether an `itertools.cycle` may have been repeating a pass
    refusal: str | None = None  # what the script did that no state can hold

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> Reading:
        """The reading in a loader's `state`. That of version 1 has none."""
        if (saved := state.get("reading")) is None:
            return cls()
        loop = saved["history"]["loop"]
        history = History(**{**saved["history"], "loop": loop and Visit(**loop)})
        streaks = [Streak(**{**each, "visit": Visit(**each["visit"])}) for each in saved["streaks"]]
        return cls(**{**saved, "history": history, "streaks": streaks})

    def saved_at(self, site: Site) -> Reading:
        """This reading with the loop that a run rejoins if it is saved at `site`."""
        if (visit := self.history.loop) is None:
            return self
        shared = (each for each in visit.loops if each in site.loops)
        return replace(self, loop=next(shared, self.loop or visit.outer_loop))

    def state_dict(self) -> dict[str, Any]:
        """What `of` reads. Only the looks keep their generators."""
        history, streaks = self.history, []
        for each in self.streaks:
            generators = {} if self._is_of_the_loop(each.visit) else each.generators
            streaks.append(vars(each) | {"visit": vars(each.visit), "generators": generators})
        loop = history.loop and vars(history.loop)
        return vars(self) | {"history": vars(history) | {"loop": loop}, "streaks": streaks}

    @property
    def is_made_on_demand(self) -> bool:
        """Whether the loop's iterator is made by the step that first needs it."""
        return self.history.loop is not None and self.history.loop.outer_loop in (self.loop, None)

    def looks(self) -> Iterator[tuple[list[str], Streak, bool]]:
        """Each look outside the rejoined loop, or since it moved: its site, and if it is opening.

        The unbroken run would not make those before the loop's next round. An opening look is one
        that the script came to before its loop.
        """
        is_opening = True
        for each in self.streaks:
            is_outside = self.loop is not None and self.loop not in each.visit.loops
            if self._is_of_the_loop(each.visit):
                is_opening = False
            elif is_outside or (is_opening and (each.is_recent or self.history.loop is None)):
                yield self._told(each.visit), each, is_opening

    def is_a_looks(self, site: Site) -> bool:
        """Whether `site` is where the saved run made passes that were not its loop's."""
        visits = (each.visit for each in self.streaks if not self._is_of_the_loop(each.visit))
        return any(is_at(site.lines, self._told(each)) for each in visits)

    def is_the_loops(self, site: Site) -> bool:
        """Whether `site` is where the saved run made its loop's iterator."""
        loop = self.history.loop
        return loop is not None and is_at(site.lines, told_from(loop.lines, self.lines))

    def _is_of_the_loop(self, visit: Visit) -> bool:
        if (loop := self.history.loop) is None:
            return False
        is_read_alike = visit.loops[:1] == loop.loops[:1] and visit.is_by_next == loop.is_by_next
        return visit.lines == loop.lines or (is_read_alike and visit.is_loop and loop.loops != [])

    def _told(self, visit: Visit) -> list[str]:
        return told_from(visit.lines, self.history.loop.lines if self.history.loop else self.lines)
