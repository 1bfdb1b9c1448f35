"""Gradients: backward passes, custom functions and numerical checks."""

from ctorch.autograd import forward_ad, functional, graph
from ctorch.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
from ctorch.autograd._variable import Variable
from ctorch.autograd.anomaly_mode import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from ctorch.autograd.function import Function
from ctorch.frontend.autograd.differentiate import backward, grad
from ctorch.frontend.core.modes import enable_grad, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "is_anomaly_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
