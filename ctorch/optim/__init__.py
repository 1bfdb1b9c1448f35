"""Optimizers, their functional forms and learning-rate schedules."""

from ctorch.optim import functional, lr_scheduler, swa_utils
from ctorch.optim._algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from ctorch.optim._elementwise import ASGD, Adamax, NAdam, RAdam, Rprop, SparseAdam
from ctorch.optim._lbfgs import LBFGS
from ctorch.optim._matrices import Adafactor, Muon
from ctorch.optim.optimizer import Optimizer

__all__ = [
    "ASGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "LBFGS",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
    "SparseAdam",
    "functional",
    "lr_scheduler",
    "swa_utils",
]
