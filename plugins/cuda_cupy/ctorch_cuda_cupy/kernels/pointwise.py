"""Element-by-element ops, each one launch for any dtype, broadcast and strides."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from ctorch.dispatch import OPS, Kernel, Op
from ctorch.dispatch.expression import NUMBER_TYPES
from ctorch.dispatch.spec import broadcast_shapes
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Write, generated_dtypes
from ctorch_cuda_cupy.generate.source import header
from ctorch_cuda_cupy.kernels.copies import apart_from, as_number
from ctorch_cuda_cupy.kernels.formulas import FORMULAS, TARGET, Body
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, Routines, declined


def _plan(op: Op, *key: Any) -> Routine:
    *arguments, out = key
    signature = [each.dtype if type(each) is Layout else each for each in arguments]
    derivation = TARGET.derive(op, *signature)
    if derivation is None:
        return declined
    expression, count = derivation.expression, len(op.operands)
    given = [each for each in arguments[:count] if each is not None]
    layouts = [each for each in given if type(each) is Layout]
    shape = broadcast_shapes(*[each.shape for each in layouts])
    order = next((each.order for each in layouts if each.shape == shape), None)
    result = out or dense(shape, expression.dtypes[expression.outputs[0]], order)

    body = Body(expression, [each if type(each) is Layout else None for each in given])
    source = f"{body.statements}\nresult = {body.results[0]};"
    name, support = op.name.replace(".", "_"), [header("arithmetic")]
    launch = elementwise(name, shape, source, support, **body.operands, result=Write(result))
    numbers = list(map(as_number, derivation.numbers, expression.inputs[len(given) :]))
    convert = float if layouts[0].dtype.is_floating_point else int

    def on_arrays(arguments: tuple[Any, ...], out: Array | None) -> Array:
        out = empty(result) if out is None else out
        launch(*arguments, out)
        return out

    def on_any(arguments: tuple[Any, ...], out: Array | None) -> Array:
        out = empty(result) if out is None else out
        operands = []
        for each in arguments[:count]:
            if each is not None:
                operands.append(each if type(each) is Array else convert(each))
        launch(*operands, *numbers, out)
        return out

    return on_arrays if len(layouts) == len(arguments) else on_any


@cache
def derive_kernel(op: Op) -> Kernel:
    """The kernel of any pointwise op. It declines one that has no expression."""
    routines, count = Routines(partial(_plan, op)), len(op.operands)

    def kernel(*arguments: Any, out: Array | None = None) -> Array:
        if out is not None:
            arguments = tuple([apart_from(out, a) if type(a) is Array else a for a in arguments])
        elif count == 2 == len(arguments):  # the commonest call, which needs no loop
            first, second = arguments
            if type(first) is type(second) is Array:
                return routines[first.layout, second.layout, None, None](arguments, None)
        # An operand that is a number is given at launch, so only its type is part of the key.
        key = [
            each.layout if (kind := type(each)) is Array else kind if kind in NUMBER_TYPES else each
            for each in arguments[:count]
        ]
        return routines[(*key, *arguments[count:], out and out.layout, None)](arguments, out)

    return Kernel(op.name, kernel, generated_dtypes(op), accepts_out=True)


KERNELS = [derive_kernel(OPS[name]) for name in FORMULAS]
