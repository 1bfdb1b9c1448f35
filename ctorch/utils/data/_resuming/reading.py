"""What a loader's state tells of the script that reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ctorch.utils.data._resuming.history import History, Visit
from ctorch.utils.data._resuming.sites import Site, is_at
from ctorch.utils.data._resuming.streaks import Streak


@dataclass(frozen=True)
class Reading:
    """Checkpoints hold these fields."""

    history: History = field(default_factory=History)
    looks: list[Streak] = field(default_factory=list)
    loop: str | None = None  # the innermost loop that both reads and saves, which a new run rejoins
    offset: int = 0  # how far the script's count of epochs is ahead of the number of loops
    renewal: list[str] = field(default_factory=list)  # where a next round makes a new iterator
    hidden_rounds: int = 0  # if that cannot be seen, how many passes cut alike would show it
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
        looks = [Streak(**{**each, "visit": Visit(**each["visit"])}) for each in saved["looks"]]
        return cls(**{**saved, "history": history, "looks": looks})

    def state_dict(self) -> dict[str, Any]:
        """What `of` reads."""
        history = vars(self.history) | {"loop": self.history.loop and vars(self.history.loop)}
        looks = [vars(each) | {"visit": vars(each.visit)} for each in self.looks]
        return vars(self) | {"history": history, "looks": looks}

    def saved_at(self, site: Site) -> Reading:
        """This reading with the loop that a run rejoins if it is saved at `site`."""
        if (visit := self.history.loop) is None:
            return self
        shared = (each for each in visit.loops if each in site.loops)
        return replace(self, loop=next(shared, self.loop or next(iter(visit.outer_loops), None)))

    @property
    def is_made_on_demand(self) -> bool:
        """Whether the loop's iterator is made by the step that first needs it, or only once."""
        visit = self.history.loop
        return visit is not None and (not visit.outer_loops or self.loop in visit.outer_loops)

    def is_repeated(self, look: Streak) -> bool:
        """Whether the unbroken run would not make `look` before its loop's next round."""
        is_outside = self.loop is not None and self.loop not in look.visit.loops
        return is_outside or (look.is_opening and (look.is_recent or self.history.loop is None))

    def is_a_looks(self, site: Site) -> bool:
        """Whether `site` is where the saved run made passes that were not its loop's."""
        return any(is_at(site.lines, each.visit.lines) for each in self.looks)

    def is_the_loops(self, site: Site) -> bool:
        """Whether `site` is where the saved run made its loop's iterator."""
        return self.history.loop is not None and is_at(site.lines, self.history.loop.lines)
