"""What a restore has to guess where two scripts leave the same state, and telling if it erred."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from ctorch.utils.data._history import History, Pass


@dataclass(slots=True)
class Guesses:
    """Each field is None unless its guess was made and still stands."""

    look: str | None = None  # the manner of a look that was taken for the script's, not an epoch's
    place: int | None = None  # where a held iterator stood that was taken to go on

    def check(self, restored: History, earlier: list[Pass]) -> None:
        """Warn if the `earlier` passes, between the restore and a loop, tell otherwise."""
        if self.look is None and self.place is None:
            return
        loops = [each for each in earlier if restored.is_loop(each) and each.place is None]
        loops = [each for each in loops if each.cursor > 1 or each.manner != self.look]
        looks = earlier[earlier.index(loops[-1]) + 1 :] if loops else []
        if self.look and len(looks) > restored.gap and looks[-1].manner == self.look:
            self.look = None
            _warn(
                "the look at the data that followed the restore was taken back. If such a look "
                "starts each epoch, it should have counted",
                "look at an epoch's end, before its checkpoint",
            )
        replaced = (each for each in loops if each.was_held and not each.has_run_out)
        if any(each.given == self.place for each in replaced):
            self.place = None
            _warn(
                "the saved run held an unfinished iterator, whose pass was resumed. If its epoch "
                "was over, a new pass was due",
                "delete the iterator's variable before an epoch's checkpoint",
            )


def warn_of_an_early_look() -> None:
    """Warn that a look came between the making of the restored iterator and its first batch."""
    _warn(
        "a look at the data came after the restored iterator was made, and has counted. If the "
        "saved run had made that look already, it should not have",
        "look before making the iterator",
    )


def _warn(cause: str, way_out: str) -> None:
    warnings.warn(
        f"DataLoader: {cause}, and this run differs from the unbroken one. To resume exactly, "
        f"{way_out}",
        stacklevel=5,
    )
