"""Remembering the passes that a script makes at each site, so that its looks can be repeated."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ctorch.utils.data._holdings import State
from ctorch.utils.data._resuming.history import Pass, Visit
from ctorch.utils.data._resuming.sites import is_at, told_from

_MOST_SITES = 16


@dataclass(frozen=True)
class Streak:
    """The latest passes in a row that the script made at one site. Checkpoints hold these."""

    visit: Visit  # that of the last
    generators: dict[str, State]  # as the first found them
    times: int = 1
    is_recent: bool = True  # whether the loop has not moved since
    is_opening: bool = True  # whether the script first came to the site before its loop


class Streaks:
    """The streak of each site, in the order in which the script first read a pass of it."""

    def __init__(self, saved: list[Streak], has_looped: bool) -> None:
        self._saved = [each.visit.lines for each in saved]
        self._streaks = {tuple(each.visit.lines): each for each in saved}
        self._has_looped = has_looped
        self._recent = {site for site, each in self._streaks.items() if each.is_recent}
        self._passes: dict[tuple[str, ...], Pass] = {}  # which may change until a save
        self._last: tuple[str, ...] | None = None

    def add(self, one: Pass) -> None:
        """Note that a pass has given its first batch."""
        site = self._site_of(one)
        old = self._streaks.get(site)
        if old and site == self._last and site in self._recent:
            self._streaks[site] = replace(old, times=old.times + 1)
        elif old or len(self._streaks) < _MOST_SITES:
            is_opening = old.is_opening if old else not self._has_looped
            self._streaks[site] = Streak(Visit.of(one), one.generators, is_opening=is_opening)
        else:
            return
        self._recent.add(site)
        self._passes[site], self._last = one, site

    def age(self, loop: Pass) -> None:
        """Note that the `loop` has moved. Until it is trained on, it may be a look itself."""
        self._recent &= set() if loop.is_trained_on else {self._site_of(loop)}

    def passes(self) -> list[Pass]:
        """The latest pass of each site, since the restore."""
        return list(self._passes.values())

    def looks(self, loop: Visit | None, saved_at: list[str]) -> list[Streak]:
        """The streaks that are not the `loop`'s, each with just the lines that tell it apart."""
        looks, has_looped = [], False
        for site, each in self._streaks.items():
            visit = Visit.of(self._passes[site]) if site in self._passes else each.visit
            if loop is not None and visit.is_like(loop):
                has_looped = True
                continue
            visit = visit.within(told_from(visit.lines, loop.lines if loop else saved_at))
            is_opening = each.is_opening and not has_looped
            looks.append(
                Streak(visit, each.generators, each.times, site in self._recent, is_opening)
            )
        return looks

    def _site_of(self, one: Pass) -> tuple[str, ...]:
        lines = one.made.lines
        return tuple(next((each for each in self._saved if is_at(lines, each)), lines))
