"""One pass of a loader, which can be saved and taken up again."""

from __future__ import annotations

import copy
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from ctorch.frontend.ops.random.generator import default_generator
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, Snapshot
from ctorch.utils.data._order import Journal, Order
from ctorch.utils.data._streams import draw_seed
from ctorch.utils.data._worker import Position
from ctorch.utils.data.distributed import DistributedSampler
from ctorch.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

if TYPE_CHECKING:
    from ctorch.utils.data._pool import Pool
    from ctorch.utils.data.dataloader import DataLoader

_KNOWN_ORDERS = {
    *(SequentialSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler),
    *(DistributedSampler, range),
}


@dataclass(slots=True)
class Progress:
    """Where a pass stands. `origin` is what the loader's objects held when it began."""

    origin: Snapshot
    journal: Journal
    cursor: int = 0
    seed: int = 0
    positions: list[Position] = field(default_factory=list)
    inherited: Snapshot | None = None  # the generators of which the workers got copies
    is_newest: bool = True  # whether no other pass has begun since
    earlier_positions: list[Position] = field(default_factory=list)  # before the last batch

    def one_batch_back(self) -> Progress:
        """Where the pass stood before its last batch."""
        return replace(self, cursor=self.cursor - 1, positions=self.earlier_positions)

    def state_dict(self) -> dict[str, Any]:
        """What `Epoch` takes to go on from here."""
        return {
            "origin": self.origin,
            "journal": self.journal.state_dict(),
            "cursor": self.cursor,
            "seed": self.seed,
            "positions": [vars(each) for each in self.positions],
            "inherited": self.inherited,
            "is_newest": self.is_newest,
        }


@dataclass(slots=True)
class IdleWorkers:
    """Persistent workers between passes: their `pool` or, after a restore, their `states`."""

    seed: int = 0
    pool: Pool | None = None
    states: list[Snapshot | None] = field(default_factory=list)

    def state_dict(self) -> dict[str, Any]:
        """The seed and the states from which new workers would go on as these do."""
        return {"seed": self.seed, "states": self.pool.states() if self.pool else self.states}


class Epoch:
    """The batches of one pass. After an error, it carries on with the next batch."""

    def __init__(self, loader: DataLoader[Any], saved: Mapping[str, Any] | None) -> None:
        self._loader, self._source = loader, loader._source()
        self._idle = loader._idle
        # Tasks that were taken from the sampler, and whose batches have not been delivered.
        self._taken: deque[Any] = deque()
        self._pool: Pool | None = None
        self._batches: Iterator[Any] | None = None
        self._has_ended = True  # until it has begun, which may fail
        self.progress = self._begin() if saved is None else self._resume(saved)
        if loader.num_workers:
            self._batches = self._start()
        self._has_ended = False

    def _begin(self) -> Progress:
        loader, holdings = self._loader, self._loader._holdings()
        origin = holdings.capture()
        self._order = self._new_order(holdings.generators)
        progress = Progress(origin, self._order.journal)
        generator = loader.generator or default_generator
        before = generator._read()
        if not self._source.is_stream:
            self._taken.extend(itertools.islice(self._order, 1))  # a shuffle draws now
        if loader.num_workers:
            # If the sampler has drawn, seeding takes no draw of its own, and so the order of later
            # passes does not depend on `num_workers`.
            has_drawn = generator._read() != before
            progress.seed = draw_seed(copy.copy(generator) if has_drawn else generator)
            progress.positions = [Position() for _ in range(loader.num_workers)]
            progress.inherited = holdings.capture_generators()
            self._take_idle_workers(progress)
        return progress

    def _take_idle_workers(self, progress: Progress) -> None:
        idle = self._idle
        states = idle.state_dict()["states"]
        if len(states) == len(progress.positions):
            self._pool, progress.seed = idle.pool, idle.seed
            progress.positions = [Position(state=each) for each in states]
        idle.seed, idle.pool, idle.states = 0, None, []

    def _resume(self, saved: Mapping[str, Any]) -> Progress:
        """Read the sampler or stream again up to the saved place, and disturb nothing else."""
        loader, origin = self._loader, saved["origin"]
        present = loader._holdings(GLOBAL_GENERATORS).capture()
        if saved["is_newest"]:  # the replay itself brings these to the saved place
            del present["state_dicts"]
        try:
            if "attributes" in origin:  # only then does it list every generator
                loader._holdings().drop_generators_absent_from(origin)
            holdings = loader._holdings()
            holdings.restore(origin)
            self._order = self._new_order(holdings.generators)
            self._taken.extend(self._order.replay(saved["journal"], saved["cursor"]))
            if loader.num_workers and saved["inherited"]:
                holdings.restore(saved["inherited"])
                self._pool = self._new_pool(saved["seed"])
        finally:
            loader._holdings(GLOBAL_GENERATORS).restore(present)
        positions = [Position(**each) for each in saved["positions"]]
        if len(positions) != loader.num_workers:
            positions = [Position() for _ in range(loader.num_workers)]
        seed = saved["seed"]
        if positions and not seed:  # the saved loader had no workers
            seed = draw_seed(copy.copy(loader.generator or default_generator))
        journal, cursor, inherited = self._order.journal, saved["cursor"], saved["inherited"]
        return Progress(origin, journal, cursor, seed, positions, inherited, saved["is_newest"])

    def _new_order(self, generators: Mapping[str, Any]) -> Order:
        loader = self._loader
        if self._source.is_stream and loader.num_workers:  # they read their own copies of it
            return Order(itertools.repeat(None), {}, is_known=True)
        tasks = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        indices = tasks.sampler if type(tasks) is BatchSampler else tasks
        return Order(tasks, {**GLOBAL_GENERATORS, **generators}, type(indices) in _KNOWN_ORDERS)

    def _start(self) -> Iterator[Any]:
        loader, source, progress = self._loader, self._source, self.progress
        if not loader.num_workers:
            # Not `map`, through which a dataset's StopIteration would end the loop in silence.
            return (source.load(task) for task in _remembered(self._order, self._taken))
        self._pool = self._pool or self._new_pool(progress.seed)
        tasks = _remembered(self._order, self._taken)
        return self._pool.start(tasks, progress.positions, loader.prefetch_factor or 1)

    def _new_pool(self, seed: int) -> Pool:
        from ctorch.utils.data._pool import Pool  # late: a loader without workers need not pay

        loader = self._loader
        return Pool(
            self._source,
            loader.num_workers,
            seed,
            loader.worker_init_fn,
            loader.multiprocessing_context,
            loader.timeout,
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._has_ended:
            raise StopIteration
        self.progress.earlier_positions = [*map(copy.copy, self.progress.positions)]
        try:
            self._batches = self._batches or self._start()
            batch = next(self._batches)
        except StopIteration:
            self._end()
            raise
        except BaseException as error:
            self._batches = None  # a further call starts anew
            self._close_pool()
            if self._taken and isinstance(error, Exception):  # after Ctrl-C the batch is still due
                self._count()
            raise
        self._count()
        if self._loader.persistent_workers and not self._taken:  # the script may not ask again
            self._end()
        return batch

    def __del__(self) -> None:
        if not self._has_ended:
            self._end()

    def _count(self) -> None:
        self._taken.popleft()
        self.progress.cursor += 1

    def _end(self) -> None:
        self._has_ended = True
        # Only the newest pass hands its workers on, so it does not matter when an older one ends.
        if self._loader.persistent_workers and self._pool is not None and self.progress.is_newest:
            self._idle.seed, self._idle.pool, self._pool = self.progress.seed, self._pool, None
        self._batches = None
        self._close_pool()

    def _close_pool(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool = None


def _remembered(tasks: Iterator[Any], taken: deque[Any]) -> Iterator[Any]:
    """The tasks in `taken`, then new ones, which join it."""
    yield from list(taken)
    for task in tasks:
        taken.append(task)
        yield task
