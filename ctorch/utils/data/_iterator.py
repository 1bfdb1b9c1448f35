"""The iterator that a loader hands out."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Self

from ctorch.utils.data._history import Pass
from ctorch.utils.data._manners import (
    FOR,
    NEXT,
    WRAPPED,
    is_call_of_next,
    is_for_statement,
    site_of,
)
from ctorch.utils.data._passes import Passes


class LoaderIterator:
    """Gives the batches of `loader._open_pass()`, and tells the loader's `Passes` of each read."""

    _pass: Pass | None = None  # until it has begun, which may fail

    def __init__(self, loader: Any, caller: FrameType) -> None:
        loader._passes.undo_look(loader)
        self._loader, self._is_read = loader, False
        self._passes: Passes = loader._passes
        self._passes.prepare(loader)
        self._manner = FOR if is_for_statement(caller) else WRAPPED
        self._batches = loader._open_pass()
        self.progress = self._batches.progress
        self._pass = self._passes.open(self.progress)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        passes, own = self._passes, self._pass
        if own is None or own.has_run_out:
            raise StopIteration
        passes.check()
        if not self._is_read:
            own.manner = NEXT if is_call_of_next(sys._getframe(1)) else self._manner
            own.site = site_of(sys._getframe(1))
            passes.begin_reading(own, self, sys._getframe(1))
            self._is_read = True
        try:
            return next(self._batches)
        except StopIteration:
            pass
        finally:
            if self.progress.cursor != own.cursor:  # a batch that raised may count too
                passes.advance(own)
        if passes.restored and passes.restored.expects_a_look():
            passes.restored.has_stand_in = True
            self._batches = self._loader._open_pass()
            self.progress = own.place = self._batches.progress
            own.start = own.cursor = 0
            return next(self)
        passes.finish(own)
        if own.start and own.manner == NEXT:
            raise StopIteration(
                "DataLoader: this iterator had only the rest of the restored pass. If that pass's "
                "epoch was over, delete the iterator's variable before the checkpoint is captured"
            )
        raise StopIteration

    def __del__(self) -> None:
        if self._pass is not None:
            self._passes.drop(self._pass)
