"""Gradients: backward passes, custom functions and numerical checks."""

from ctorch.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
from ctorch.autograd._variable import Variable
from ctorch.autograd.function import Function
from ctorch.frontend.autograd.differentiate import backward, grad
from ctorch.frontend.core.modes import enable_grad, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "no_grad",
    "set_grad_enabled",
]
