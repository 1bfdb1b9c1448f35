"""The iterator that a loader hands out."""

from __future__ import annotations

import threading
from typing import Any, Self

from ctorch.utils.data._resuming.history import Pass
from ctorch.utils.data._resuming.passes import Passes
from ctorch.utils.data._resuming.repeats import RepeatedLook
from ctorch.utils.data._resuming.sites import Site


def iterate(loader: Any) -> LoaderIterator | RepeatedLook:
    """The result of `loader.__iter__()`, which calls this."""
    passes: Passes = loader._passes
    site = Site(passes.origin, skip=2)
    if repeat := passes.prepare(loader, site):
        return RepeatedLook(loader, repeat)
    return LoaderIterator(loader, site)


class LoaderIterator:
    """Gives the batches of `loader._open_pass()`, and tells the loader's `Passes` of each read."""

    _pass: Pass | None = None  # until it has begun, which may fail

    def __init__(self, loader: Any, site: Site) -> None:
        self._loader = loader
        self._passes: Passes = loader._passes
        self._pass, self._batches = self._passes.open(loader, site)
        self.progress = self._batches.progress

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        passes, own = self._passes, self._pass
        if own is None or own.has_run_out:
            raise StopIteration
        if passes is not (newer := self._loader._passes) and newer.awaits_the_loop(own.made):
            # It was made before the restore, and is the loop's.
            self._passes = passes = newer
            self._pass, self._batches = own, _ = passes.open(self._loader, own.made)
            self.progress = self._batches.progress
        is_first, read = own.read is own.made, Site(passes.origin, skip=1)
        own.is_primed |= own.given == 1 and not read.is_same_as(own.read)
        own.read, own.thread = read, threading.get_ident()
        passes.check(own)
        if is_first:
            passes.check_first_read(self)
        try:
            return next(self._batches)
        except StopIteration:
            pass
        finally:
            if self.progress.cursor != own.cursor:  # a batch that raised may count too
                passes.advance(own, self._loader)
        if passes.restored and passes.restored.wants_a_stand_in(own):
            passes.restored.has_stand_in = True
            self._batches = self._loader._open_pass()
            self.progress = own.place = self._batches.progress
            own.start = own.cursor = 0
            return next(self)
        passes.finish(own, self._loader)
        if own.start and own.is_by_next:
            raise StopIteration(
                "DataLoader: this iterator had only the rest of the restored pass. If that pass's "
                "epoch was over, delete the iterator's variable before the checkpoint is captured"
            )
        raise StopIteration

    def __del__(self) -> None:
        if self._pass is not None:
            self._passes.drop(self._pass, self._loader)
