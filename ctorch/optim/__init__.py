"""Optimizers, their functional forms and learning-rate schedules."""

from ctorch.optim import functional, lr_scheduler
from ctorch.optim._algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from ctorch.optim.optimizer import Optimizer

__all__ = [
    "Optimizer",
    "SGD",
    "Adam",
    "AdamW",
    "RMSprop",
    "Adagrad",
    "Adadelta",
    "functional",
    "lr_scheduler",
]
