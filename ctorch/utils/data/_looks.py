"""Keeping a restored state for the training loop, whatever looks at the data first."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, State, read_state, write_state


class Restored:
    """A loader's `state`, from its restore until a pass proves to be the loop.

    `place` is the number of batches that the saved pass, if there is one, had given.
    """

    def __init__(self, state: Mapping[str, Any], place: int | None) -> None:
        self.state, self.place = state, place
        self._needs_training = state.get("is_trained_on", False)
        self.is_taken = False  # whether an iterator has the pass
        self._batches, self._has_ended, self._passes_run = 0, False, 0
        self._before = self._after = _global_states()

    def begin(self) -> None:
        """Note that an iterator is about to take the pass."""
        self.is_taken, self._passes_run = True, passes_run[0]
        self._before = _global_states()

    def note(self, *, batches: int = 0, has_ended: bool = False) -> None:
        """Note that the pass has begun, given more `batches`, or run out."""
        self._after = _global_states()
        self._batches += batches
        self._has_ended |= has_ended

    def is_the_loop(self) -> bool:
        """Whether the pass is trained on or, if the saved run never was, is past one batch."""
        if self._batches and passes_run[0] != self._passes_run:
            return True
        return not self._needs_training and self._batches + self._has_ended > 1

    def was_a_look(self) -> bool:
        """Whether to take the pass back. A loop with no steps left of it reads nothing."""
        return self._batches > 0 and not self.is_the_loop()

    def undo_draws(self) -> None:
        """Take back the look's draws from each global generator that has not been used since."""
        if self._has_ended and self.place:
            warnings.warn(
                "DataLoader: a pass between the restore and the training loop got only the rest of "
                "the saved pass. If it needs all the data, move it before the restore",
                stacklevel=5,
            )
        for name, state in _global_states().items():
            if state == self._after[name]:
                write_state(GLOBAL_GENERATORS[name], self._before[name])


def _global_states() -> dict[str, State]:
    return {name: read_state(each) for name, each in GLOBAL_GENERATORS.items()}
