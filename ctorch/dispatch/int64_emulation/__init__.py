"""int64 for a device that lacks it, as pairs of int32 words that its own kernels compute on.

Indices, counts and random bits are all int64, so without it few programs would run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from ctorch.dispatch.contract import Backend, Kernel, Plugin
from ctorch.dispatch.dtypes import int64
from ctorch.dispatch.int64_emulation.backend import EmulatingBackend
from ctorch.dispatch.int64_emulation.kernels import INT64_KERNELS, MIXED_KERNELS
from ctorch.dispatch.int64_emulation.words import Hardware, Int64Array


def with_int64(plugin: Plugin) -> Plugin:
    """`plugin` with int64 added. Its own kernels and plan compiler never meet that dtype."""
    hardware = Hardware(plugin)
    kernels = {
        (kernel.op, element): replace(_shielded(kernel), dtypes=[element])
        for kernel in plugin.kernels
        for element in kernel.dtypes
        if element in hardware.backend.dtypes
    }
    for op, mixed in MIXED_KERNELS.items():
        for element in hardware.backend.dtypes:
            own = kernels.get((op, element))
            if own or op == "cast":
                either = partial(_either, partial(mixed, hardware, element), own)
                kernels[op, element] = Kernel(op, either, [element])
    for op, function in INT64_KERNELS.items():
        kernels[op, int64] = Kernel(op, partial(function, hardware), [int64])
    derive, compile_plan = plugin.derive_kernel, plugin.compile_plan
    return replace(
        plugin,
        backend=cast(Backend, EmulatingBackend(hardware)),
        kernels=list(kernels.values()),
        derive_kernel=(lambda op: _shielded(derive(op))) if derive else None,
        compile_plan=partial(_compile_without_int64, compile_plan) if compile_plan else None,
    )


def _shielded(kernel: Kernel) -> Kernel:
    def function(*arguments: Any, **out: Any) -> Any:
        if any(map(_is_int64, arguments)):
            return NotImplemented
        return kernel.function(*arguments, **out)

    return replace(kernel, function=function)


def _is_int64(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(map(_is_int64, argument))
    return argument is int64 or isinstance(argument, Int64Array)


def _either(first: Callable[..., Any], second: Kernel | None, *arguments: Any) -> Any:
    result = first(*arguments)
    return second.function(*arguments) if second and result is NotImplemented else result


def _compile_without_int64(compile_plan: Callable[[Any], Any], plan: Any) -> Any:
    values = [*plan.inputs, *plan.outputs, *(each for node in plan.nodes for each in node.operands)]
    has_int64 = any(value.spec.dtype is int64 for value in values)
    return NotImplemented if has_int64 else compile_plan(plan)
