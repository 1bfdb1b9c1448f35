"""Older orders of arguments, which PyTorch still takes and much published code uses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import Function


def taking_factors_first(*names: str) -> Callable[[Function], Function]:
    """Let a function of three tensors take its keywords `names` by position, among them.

    So `x.addmm(beta, alpha, a, b)` and `addmm(beta, x, alpha, a, b)` both work.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not 3 < len(args) <= 3 + len(names):
                return function(*args, **kwargs)
            *leading, first, second = args
            input = leading.pop(0 if isinstance(leading[0], handles.Tensor) else 1)
            return function(
                input, first, second, **dict(zip(names, leading, strict=False)), **kwargs
            )

        return cast("Function", wrapper)

    return decorate
