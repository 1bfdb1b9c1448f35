"""Optimizers, their functional forms and learning-rate schedules."""

from ctorch.optim import functional, lr_scheduler, swa_utils
from ctorch.optim._algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from ctorch.optim.optimizer import Optimizer

__all__ = [
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "SGD",
    "functional",
    "lr_scheduler",
    "swa_utils",
]
