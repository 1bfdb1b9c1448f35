"""Gradients: backward passes, custom functions and numerical checks."""

from ctorch.frontend.autograd.differentiate import backward, grad
from ctorch.frontend.modes import enable_grad, no_grad, set_grad_enabled

__all__ = ["backward", "enable_grad", "grad", "no_grad", "set_grad_enabled"]
