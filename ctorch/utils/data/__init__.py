"""Datasets, samplers, and loaders that turn them into batches."""

from ctorch.utils.data import distributed
from ctorch.utils.data._collate import default_collate, default_convert
from ctorch.utils.data._mnist import load_mnist
from ctorch.utils.data._prefetch import PrefetchLoader, Transfer
from ctorch.utils.data._worker import get_worker_info
from ctorch.utils.data.dataloader import DataLoader
from ctorch.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from ctorch.utils.data.distributed import DistributedSampler
from ctorch.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "Dataset",
    "IterableDataset",
    "TensorDataset",
    "Subset",
    "ConcatDataset",
    "ChainDataset",
    "random_split",
    "load_mnist",
    "Sampler",
    "SequentialSampler",
    "RandomSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
    "BatchSampler",
    "DistributedSampler",
    "distributed",
    "DataLoader",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "PrefetchLoader",
    "Transfer",
]
