"""Trade time for memory: keep only each stage's input, and run the stage again going backward."""

import tracemalloc

import ctorch
from ctorch import nn
from ctorch.utils.checkpoint import checkpoint


def stage():
    return nn.Sequential(*(part for _ in range(6) for part in (nn.Linear(64, 64), nn.Tanh())))


stages = nn.ModuleList(stage() for _ in range(8))
batch = ctorch.randn(2048, 64)


def gradients(run):
    hidden = batch
    for each in stages:
        hidden = run(each, hidden)
    return ctorch.grad(hidden.square().mean(), stages.parameters())


results = []
for name, run in {"plain": lambda stage, x: stage(x), "recomputed": checkpoint}.items():
    gradients(run)  # so that loading kernels does not count
    tracemalloc.start()
    results.append(gradients(run))
    print(f"{name}: peak {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
    tracemalloc.stop()
print("same gradients:", all(map(ctorch.equal, *results)))
