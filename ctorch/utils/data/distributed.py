"""A share of the samples for each process of a distributed run."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

from ctorch.frontend.ops.random.generator import Generator
from ctorch.frontend.ops.random.sampling import randperm
from ctorch.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index, from `rank` on, of an order that all processes share.

    The shares are equal: the order wraps around, or with `drop_last` loses its tail. The process
    group supplies `num_replicas` and `rank` by default. With `shuffle`, the order comes from the
    epoch and from `seed`, which must be the same in every process. Call `set_epoch` before each
    pass to get a new one.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = _from_group("get_world_size") if num_replicas is None else num_replicas
        self.rank = _from_group("get_rank") if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(
                f"DistributedSampler: rank {self.rank} is outside [0, {self.num_replicas - 1}]"
            )
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0
        whole, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = whole + bool(rest and not drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle for the next pass."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = range(len(self.dataset))
        if self.shuffle:
            generator = Generator().manual_seed(self.seed + self.epoch)
            order = randperm(len(order), generator=generator).tolist()
        endless = itertools.cycle(order)
        return itertools.islice(endless, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples


def _from_group(query: str) -> int:
    from ctorch import distributed  # late: importing it sets RANK and its kin

    if not distributed.is_initialized():
        raise ValueError(
            "DistributedSampler: there is no process group; call init_process_group first, or "
            "pass num_replicas and rank"
        )
    return getattr(distributed, query)()
