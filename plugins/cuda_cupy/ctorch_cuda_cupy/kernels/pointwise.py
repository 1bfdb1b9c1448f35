"""Element-by-element ops, each one launch for any dtype, broadcast and strides."""

from __future__ import annotations

from functools import partial
from typing import Any

from ctorch.dispatch import OPS, Kernel, Op
from ctorch.dispatch.spec import broadcast_shapes
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Number, Operand, Write
from ctorch_cuda_cupy.generate.source import header
from ctorch_cuda_cupy.kernels.copies import apart_from
from ctorch_cuda_cupy.kernels.formulas import DIVISION, FORMULAS, expression, result_dtype
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, Routines

# A number's value is given at launch, so only its type is part of a routine's key.
_NUMBERS = (bool, int, float)


def _plan(op: Op, *key: Any) -> Routine:
    *arguments, out = key
    layouts = [each for each in arguments if type(each) is Layout]
    element, shape = layouts[0].dtype, broadcast_shapes(*[each.shape for each in layouts])
    order = next((each.order for each in layouts if each.shape == shape), None)
    result = out or dense(shape, result_dtype(op.name, element), order)

    named = dict(zip(op.operands + op.attributes, arguments, strict=True))
    operands: dict[str, Operand] = {
        name: each if type(each) is Layout else Number(element) if each in _NUMBERS else None
        for name, each in named.items()
    }
    formula = expression(op.name, element, named)
    operands |= {"result": Write(result), **(DIVISION if "by_zero" in formula else {})}
    launch = elementwise(op.name, shape, f"result = {formula};", [header("arithmetic")], **operands)
    convert = float if element.is_floating_point else int
    has_only_arrays = len(layouts) == len(arguments)

    def routine(arguments: tuple[Any, ...], out: Array | None) -> Array:
        out = empty(result) if out is None else out
        if has_only_arrays:
            launch(*arguments, out)
        else:
            launch(*[_passed(each, convert) for each in arguments], out)
        return out

    return routine


def _passed(argument: Any, convert: type) -> Any:
    kind = type(argument)
    return argument if kind is Array else convert(argument) if kind in _NUMBERS else None


def _kernel(op: Op) -> Kernel:
    routines = Routines(partial(_plan, op))

    def kernel(*arguments: Any, out: Array | None = None) -> Array:
        if out is not None:
            arguments = tuple([apart_from(out, a) if type(a) is Array else a for a in arguments])
        key = [
            each.layout if (kind := type(each)) is Array else kind if kind in _NUMBERS else each
            for each in arguments
        ]
        return routines[(*key, out and out.layout, None)](arguments, out)

    return Kernel(op.name, kernel, op.dtypes, accepts_out=True)


KERNELS = [_kernel(OPS[name]) for name in FORMULAS]
