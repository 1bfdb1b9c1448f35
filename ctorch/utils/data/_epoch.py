"""One pass of a loader, which can be saved and taken up again.

A sampler may be endless, so its order is not stored. A pass stores the random state from which it
began, and resumes by running the sampler again from there.
"""

from __future__ import annotations

import copy
import itertools
import warnings
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from ctorch.frontend.ops.random.generator import default_generator
from ctorch.utils.data._source import Source
from ctorch.utils.data._streams import capture_streams, draw_seed, restore_streams
from ctorch.utils.data._worker import Position

if TYPE_CHECKING:
    from ctorch.utils.data.dataloader import DataLoader

_INDICES_MARKED = 8


@dataclass
class Progress:
    """`origin` is the random state before the pass; `last` marks its latest batch.

    Checkpoints hold these fields, so a new one needs a default.
    """

    origin: dict[str, Any]
    cursor: int = 0
    last: int | None = None
    seed: int = 0
    positions: list[Position] = field(default_factory=list)
    finished: bool = False


def _fingerprint(task: Any) -> int | None:
    """A number to recognise a batch by, if its first indices are plain integers."""
    indices = task[:_INDICES_MARKED] if isinstance(task, list) else [task]
    return zlib.crc32(repr(indices).encode()) if {*map(type, indices)} == {int} else None


class Epoch:
    """The iterator of a `DataLoader`. After an error, it carries on with the next batch."""

    def __init__(self, loader: DataLoader[Any], resumed: Progress | None) -> None:
        self._loader = loader
        batched = loader.batch_sampler is not None
        self._source = Source(
            loader.dataset, loader.collate_fn, batched, loader.batch_size, loader.drop_last
        )
        # Tasks that were taken from the sampler, and whose batches have not been delivered.
        self._taken: deque[Any] = deque()
        self._tasks: Iterator[Any]
        self._batches: Iterator[Any] | None = None
        if resumed is None:
            self.progress = Progress({"streams": capture_streams(), **loader._order_state()})
            self._begin()
        else:
            self.progress = resumed
            self._replay()

    def _begin(self) -> None:
        loader = self._loader
        generator = loader.generator or default_generator
        before = generator._read()
        if not self._source.is_stream:
            order = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
            tasks = iter(order)
            self._tasks = itertools.chain(list(itertools.islice(tasks, 1)), tasks)  # it draws now
        elif loader.num_workers:
            self._tasks = itertools.repeat(None)
        else:
            self._tasks = self._source.stream_tasks()
        if loader.num_workers:
            # If the sampler has drawn, seeding takes no draw of its own, and so the order of later
            # passes does not depend on `num_workers`.
            has_drawn = generator._read() != before
            seed = draw_seed(copy.copy(generator) if has_drawn else generator)
            self.progress.seed = self.progress.seed or seed

    def _replay(self) -> None:
        loader, progress = self._loader, self.progress
        streams = capture_streams()
        generators = [(each, each.get_state()) for each in loader._generators()]
        try:
            restore_streams(progress.origin["streams"])
            loader._load_order_state(progress.origin)
            self._begin()
            last = deque(itertools.islice(self._tasks, progress.cursor), maxlen=1)
        finally:
            restore_streams(streams)
            for generator, state in generators:
                generator.set_state(state)
        if last and progress.last is not None and _fingerprint(last[0]) != progress.last:
            warnings.warn(
                "DataLoader: the sampler did not repeat the saved order, so this pass will differ "
                "from the saved one. Give the sampler state_dict() and load_state_dict()",
                stacklevel=4,
            )

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._batches is None:
            tasks = _remembered(self._tasks, self._taken)
            if self._loader.num_workers:
                self._batches = _pooled(self._loader, self._source, self.progress, tasks)
            else:
                self._batches = _loaded(self._source, tasks)
        try:
            batch = next(self._batches)
        except StopIteration:
            self.progress.finished = True
            raise
        except BaseException as error:
            self._batches = None  # with it any workers have ended; a further call starts anew
            if self._taken and isinstance(error, Exception):  # after Ctrl-C the batch is still due
                self._count()
            raise
        self._count()
        return batch

    def _count(self) -> None:
        task = self._taken.popleft()
        self.progress.cursor += 1
        self.progress.last = None if self._source.is_stream else _fingerprint(task)


def _remembered(tasks: Iterator[Any], taken: deque[Any]) -> Iterator[Any]:
    """The tasks in `taken`, then new ones, which join it."""
    yield from list(taken)
    for task in tasks:
        taken.append(task)
        yield task


def _loaded(source: Source, tasks: Iterator[Any]) -> Iterator[Any]:
    # Not `map`, through which a dataset's StopIteration would end the caller's loop in silence.
    return (source.load(task) for task in tasks)


def _pooled(
    loader: DataLoader[Any], source: Source, progress: Progress, tasks: Iterator[Any]
) -> Iterator[Any]:
    """Batches from the loader's idle pool or a new one, which is kept only if it is persistent."""
    from ctorch.utils.data._pool import Pool  # late: a loader without workers need not pay for it

    pool = loader._idle_pool or Pool(
        source,
        loader.num_workers,
        progress.seed,
        loader.worker_init_fn,
        loader.multiprocessing_context,
        loader.timeout,
    )
    loader._idle_pool, reusable = None, loader.persistent_workers
    try:
        yield from pool.batches(tasks, progress.positions, loader.prefetch_factor or 1)
    except (Exception, KeyboardInterrupt):
        reusable = False
        raise
    finally:
        if reusable:
            loader._idle_pool = pool
        else:
            pool.close()
