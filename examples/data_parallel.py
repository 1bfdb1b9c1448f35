"""Train on several ranks, saving after each update. Run it again with more steps to resume.

mpiexec -n 2 python examples/data_parallel.py
"""

import argparse
from pathlib import Path

import ctorch
import ctorch.distributed as dist
from ctorch import io, nn
from ctorch.nn.parallel import DistributedDataParallel
from ctorch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--checkpoint", type=Path, default=Path("data_parallel.ckpt"))
options = parser.parse_args()

dist.init_process_group()
rank, ranks = dist.get_rank(), dist.get_world_size()

ctorch.manual_seed(0)
points = ctorch.randn(512, 2)
labels = (points.norm(dim=1) > 1.2).long()
dataset = TensorDataset(points, labels)
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=64 // ranks, sampler=sampler)

ctorch.manual_seed(1 + rank)  # each rank drops other units; all start from rank 0's weights
network = nn.Sequential(
    nn.Linear(2, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 2)
)
model = DistributedDataParallel(network)
optimizer = ctorch.optim.Adam(model.parameters(), lr=0.02)


def save(epoch, step):
    """One file holds what all ranks share, and what is each one's own."""
    own = [None] * ranks
    dist.all_gather_object(own, (ctorch.get_rng_state(), loader.state_dict()))
    if rank == 0:
        checkpoint = io.capture_checkpoint(network, optimizer, epoch=epoch, step=step, extra=own)
        io.save_checkpoint(options.checkpoint, checkpoint)


def resume():
    progress = io.restore_checkpoint(io.load_checkpoint(options.checkpoint), network, optimizer)
    if len(progress.extra) != ranks:
        raise SystemExit(f"{options.checkpoint} needs mpiexec -n {len(progress.extra)}")
    random_state, loader_state = progress.extra[rank]
    ctorch.set_rng_state(random_state)
    loader.load_state_dict(loader_state)
    return progress.epoch, progress.step


epoch, step = resume() if options.checkpoint.exists() else (0, 0)
while step < options.steps:
    sampler.set_epoch(epoch)
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        step += 1
        save(epoch, step)
        if step % 20 == 0:
            dist.all_reduce(loss, dist.ReduceOp.AVG)
            if rank == 0:
                print(f"step {step}: loss {loss:.6f}")
        if step == options.steps:
            break
    epoch += 1

if rank == 0:
    with ctorch.no_grad():
        print(f"accuracy {(model.eval()(points).argmax(1) == labels).float().mean():.3f}")
dist.destroy_process_group()
