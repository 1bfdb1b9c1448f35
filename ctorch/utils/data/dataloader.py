"""Batches from a dataset, in this process or in workers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, Generic, Protocol, TypeVar, cast

from ctorch.frontend.ops.random.generator import Generator
from ctorch.utils.data._collate import default_collate, default_convert
from ctorch.utils.data._epoch import Epoch, IdleWorkers, Progress
from ctorch.utils.data._holdings import Holdings
from ctorch.utils.data._iterator import LoaderIterator, iterate
from ctorch.utils.data._resuming.passes import Passes
from ctorch.utils.data._resuming.repeats import RepeatedLook
from ctorch.utils.data._resuming.sites import Site
from ctorch.utils.data._source import Source
from ctorch.utils.data._upgrade import upgraded
from ctorch.utils.data._worker import get_worker_info
from ctorch.utils.data.dataset import IterableDataset
from ctorch.utils.data.distributed import DistributedSampler
from ctorch.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_Item = TypeVar("_Item", covariant=True)

_STATE_VERSION = 2

# Other attributes are derived from these, so a change would be only half applied.
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


class _Indexable(Protocol[_Item]):
    """A `Dataset`, or anything else that gives samples by index, such as a list."""

    def __getitem__(self, index: Any, /) -> _Item: ...


class DataLoader(Generic[_Item]):
    """Iterates over `dataset` in batches, which `collate_fn` makes from lists of samples.

    The order is that of `sampler` or `batch_sampler`, or with `shuffle` is drawn from `generator`.
    `batch_size=None` gives single samples. With `num_workers`, other processes make the batches,
    `prefetch_factor` each ahead of need. `pin_memory`, `pin_memory_device` and `in_order=False` are
    speed hints.

    `drop_last` leaves out a last batch that is smaller than `batch_size`. Each worker first calls
    `worker_init_fn` with its number, and with `persistent_workers` it lasts from pass to pass.
    `timeout` is the most seconds to wait for a worker's batch, or 0 for no limit.
    `multiprocessing_context` is how the workers start: a name such as "spawn", a context of
    `multiprocessing`, or None for Python's default.
    """

    def __init__(
        self,
        dataset: _Indexable[_Item],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        has_sampler, has_batches = sampler is not None, batch_sampler is not None
        tunes_workers = prefetch_factor is not None or multiprocessing_context is not None
        faults = {
            "num_workers and timeout cannot be negative": num_workers < 0 or timeout < 0,
            "prefetch_factor must be at least 1": prefetch_factor is not None
            and prefetch_factor < 1,
            "prefetch_factor, persistent_workers, multiprocessing_context and timeout need "
            "num_workers > 0": not num_workers and (tunes_workers or persistent_workers or timeout),
            "an IterableDataset sets its own order; leave out shuffle, sampler and "
            "batch_sampler": is_stream and (shuffle or has_sampler or has_batches),
            "sampler is mutually exclusive with shuffle": has_sampler and shuffle,
            "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and "
            "drop_last": has_batches and (batch_size != 1 or shuffle or has_sampler or drop_last),
            "drop_last needs a batch_size": batch_size is None and drop_last,
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(f"DataLoader: {fault}")
        if is_stream:
            sampler = dataset  # a stream is its own order
        elif sampler is None:
            sized = cast(Sized, dataset)
            sampler = (
                RandomSampler(sized, generator=generator) if shuffle else SequentialSampler(sized)
            )
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset: Any = dataset
        self.batch_size = None if has_batches else batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.drop_last = drop_last
        self.generator = generator
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.num_workers = num_workers
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device
        self.in_order = in_order
        self._initial: Mapping[str, Any] | None = None
        self._initial = self._holdings().initial
        self._passes = Passes(Site())
        self._idle = IdleWorkers()
        self._resumed: dict[str, Any] | None = None  # the saved pass that the next loop finishes
        self._newest: Progress | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_passes" in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        batches: Any = self.sampler if self.batch_sampler is None else self.batch_sampler
        return len(batches)

    def __iter__(self) -> LoaderIterator | RepeatedLook:
        return iterate(self)

    def state_dict(self) -> dict[str, Any]:
        """The state of the samplers, datasets and workers and, inside a loop, the place in it."""
        return self._state_at(None, 0)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to `state_dict()`. If a pass was under way, the next loop finishes it."""
        if mismatches := self._mismatches(state_dict):
            raise ValueError(
                f"load_state_dict: {'; '.join(mismatches)}. Build the loader as the saved one was"
            )
        state, holdings = copy.deepcopy(state_dict), self._holdings()
        if "version" not in state:
            paths = {id(each): path for path, each in holdings.generators.items()}
            listed = [paths[id(each)] for each in self._generators()]
            state = upgraded(state, listed, self.persistent_workers)
        self._go_back_to(state)
        self._passes = self._passes.restore(self, state, state["pass"] and state["pass"]["cursor"])

    def _go_back_to(self, state: Mapping[str, Any]) -> None:
        self._holdings().restore(state["holdings"])
        self._resumed, self._idle = copy.deepcopy(state["pass"]), IdleWorkers(**state["idle"])

    def _swap_restored_pass(self, new: dict[str, Any] | None) -> dict[str, Any] | None:
        """Replace the pass that the next loop finishes, by None or by itself after a look."""
        old, self._resumed = self._resumed, new and new | {"is_newest": False}
        return old

    def _apart(self) -> DataLoader[_Item]:
        """A loader of the same objects, with no part in this one's passes or workers."""
        other = copy.copy(self)
        vars(other).update(_resumed=None, persistent_workers=False)
        return other

    def _open_pass(self) -> Epoch:
        """The restored pass, or else a new one."""
        saved, self._resumed = self._resumed, None
        if self._newest is not None:
            self._newest.is_newest = False
        epoch = Epoch(self, saved)
        self._newest = epoch.progress
        return epoch

    def _state_at(self, epoch: int | None, step: int) -> dict[str, Any]:
        """The state for a checkpoint that has these counts."""
        progress, reading = self._passes.save(self, epoch, step)
        return self._state_in(progress) | {"reading": reading}

    def _state_in(self, progress: Progress | None) -> dict[str, Any]:
        state = {
            "version": _STATE_VERSION,
            "layout": self._layout(),
            "holdings": self._holdings().capture(),
            "idle": self._idle.state_dict(),
            "pass": self._resumed if progress is None else progress.state_dict(),
        }
        return copy.deepcopy(state)

    def _source(self) -> Source:
        batched = self.batch_sampler is not None
        return Source(self.dataset, self.collate_fn, batched, self.batch_size, self.drop_last)

    def _holdings(self, others: Mapping[str, Any] | None = None) -> Holdings:
        """What this process's samplers, dataset and `collate_fn` hold, and any `others`."""
        names = "generator", "dataset", "sampler", "batch_sampler", "collate_fn"
        roots = {**{name: getattr(self, name) for name in names}, **(others or {})}
        streams = [] if self.num_workers else self._source().stateful()
        return Holdings(roots, self._stateful_samplers() + streams, self._initial)

    def _layout(self) -> dict[str, Any]:
        """The settings on which the meaning of a saved position depends."""
        is_stream = isinstance(self.dataset, IterableDataset)
        has_length = isinstance(self.dataset, Sized) and not is_stream
        shares = [each for each in self._samplers() if isinstance(each, DistributedSampler)]
        return {
            "dataset_length": len(self.dataset) if has_length else None,
            "batch_size": self.batch_size,
            "drop_last": self.drop_last,
            "shuffle": isinstance(self.sampler, RandomSampler),
            "num_generators": len(self._generators()),
            "num_stateful_samplers": len(self._stateful_samplers()),
            "num_workers": self.num_workers if is_stream else None,
            "num_replicas": shares[0].num_replicas if shares else None,
            "sampler_seed": shares[0].seed if shares and shares[0].shuffle else None,
        }

    def _mismatches(self, state_dict: Mapping[str, Any]) -> list[str]:
        saved = state_dict.get("layout")
        if saved is None:
            return ["the saved state is not a DataLoader's"]
        if state_dict.get("version", 1) > _STATE_VERSION:
            return ["the saved state is from a later release of ctorch"]
        return [
            f"{name} is {saved[name]} in the saved state and {value} here"
            for name, value in self._layout().items()
            if saved.get(name, value) != value
        ]

    def _samplers(self) -> list[Any]:
        if isinstance(self.dataset, IterableDataset):
            return []
        found = self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None)
        return list({id(each): each for each in found}.values())

    def _stateful_samplers(self) -> list[Any]:
        return [each for each in self._samplers() if hasattr(each, "load_state_dict")]

    def _generators(self) -> list[Generator]:
        found = [getattr(each, "generator", None) for each in (self, *self._samplers())]
        return list(dict.fromkeys(each for each in found if isinstance(each, Generator)))

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no workers, and is in no loop."""
        return {**vars(self), "_passes": Passes(Site()), "_idle": IdleWorkers(), "_newest": None}
