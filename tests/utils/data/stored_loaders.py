"""The loaders whose states are in `loaders_v*.safetensors`, by version. Never write those again.

For each name a file has `state` and `rng`, taken after one whole pass and `STOP` more batches,
and `batches`, those of the next two loops.
"""

import random

import numpy as np

import ctorch
from ctorch.utils.data import DataLoader, IterableDataset


def noisy(indices):
    return repr([indices, random.random(), np.random.rand(), ctorch.rand(()).item()])


class Stream(IterableDataset):
    def __iter__(self):
        return (ctorch.rand(()).item() for _ in range(7))


WORKERS = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
STOP = 2
LOADERS = {
    "workers": lambda: DataLoader(
        range(9), 2, True, collate_fn=noisy, generator=ctorch.Generator(), **WORKERS
    ),
    "stream": lambda: DataLoader(Stream(), 2, collate_fn=repr),
    "stream on workers": lambda: DataLoader(Stream(), 2, collate_fn=noisy, **WORKERS),
}
