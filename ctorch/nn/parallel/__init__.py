"""Training one model on several devices, with a process for each."""

from ctorch.nn.parallel.data_parallel import DataParallel, data_parallel
from ctorch.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]
