"""Gradients: backward passes, custom functions and numerical checks."""

import importlib as _importlib
import typing as _typing

from ctorch.autograd import forward_ad, functional, graph
from ctorch.autograd._grad import grad
from ctorch.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
from ctorch.autograd._variable import Variable
from ctorch.autograd.anomaly_mode import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from ctorch.autograd.function import Function
from ctorch.frontend.autograd.differentiate import backward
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
    "profiler",
    "set_detect_anomaly",
    "set_grad_enabled",
]

# The profiler imports `nn`, so it loads on first use.
if _typing.TYPE_CHECKING:
    from ctorch.autograd import profiler
else:

    def __getattr__(name):
        if name == "profiler":
            return _importlib.import_module(f"{__name__}.profiler")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
