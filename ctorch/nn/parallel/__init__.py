"""Training one model in several processes."""

from ctorch.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
