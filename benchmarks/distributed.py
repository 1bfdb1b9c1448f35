"""Compare the training throughput of all ranks with that of one, each on a single thread.

    mpiexec -n 2 python benchmarks/distributed.py [WORKLOAD]

Every rank takes the workload's whole batch. Three set-ups take turns at short timed slices: rank 0
alone; all ranks with no communication, which is the most this machine allows; and all ranks under
DistributedDataParallel. A ratio is the median over the turns. Run nothing else meanwhile.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable

from workloads import WORKLOADS, initialise

import ctorch
import ctorch.distributed as dist

SLICE_SECONDS = 0.4


def build_steps(name: str, scale: int, wrapped: bool, compiled: bool) -> Callable[[int], float]:
    """A function that takes a number of steps, and returns the seconds for each."""
    work = WORKLOADS[name](ctorch, scale)
    batches = initialise(ctorch, work)
    model = ctorch.compile(work.model) if compiled else work.model
    model = ctorch.nn.parallel.DistributedDataParallel(model) if wrapped else model
    optimizer = getattr(ctorch.optim, work.optimizer)(model.parameters(), **work.options)

    def run(count: int) -> float:
        start = time.perf_counter()
        for index in range(count):
            x, y = batches[(index + dist.get_rank()) % len(batches)]
            optimizer.zero_grad()
            ctorch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return (time.perf_counter() - start) / count

    return run


def slowest(seconds: float) -> float:
    """The largest of the ranks' times. This also lines them up for the next slice."""
    longest = ctorch.tensor(seconds, dtype=ctorch.float64)
    dist.all_reduce(longest, dist.ReduceOp.MAX)
    return longest.item()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("name", nargs="?", default="resnet20", choices=WORKLOADS)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the batch size")
    parser.add_argument("--compile", action="store_true", help="compile the model")
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    ctorch.set_num_threads(1)
    dist.init_process_group()
    rank, ranks = dist.get_rank(), dist.get_world_size()
    plain, wrapped = (
        build_steps(args.name, args.scale, each, args.compile) for each in (False, True)
    )
    plain(3), wrapped(3)
    count = 1 + int(SLICE_SECONDS / slowest(plain(3)))

    setups = {
        "one rank": lambda: plain(count) if rank == 0 else 0.0,
        f"{ranks} ranks, apart": lambda: plain(count),
        f"{ranks} ranks, averaging": lambda: wrapped(count),
    }
    turns = [[slowest(setup()) for setup in setups.values()] for _ in range(args.rounds)]
    for column, label in enumerate(setups if rank == 0 else ()):
        step = statistics.median(turn[column] for turn in turns)
        ratio = statistics.median(turn[0] / turn[column] for turn in turns) * (
            ranks if column else 1
        )
        print(f"{args.name:10} {label:22} {step * 1e3:9.3f} ms a step  throughput x{ratio:.2f}")


if __name__ == "__main__":
    main()
