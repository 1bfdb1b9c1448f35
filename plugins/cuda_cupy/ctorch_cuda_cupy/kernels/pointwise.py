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
    """The routine takes the array to write, or None for a new one, and then the arguments."""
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

    def on_one(out: Array | None, input: Array) -> Array:
        out = out or empty(result)
        launch(input, out)
        return out

    def on_two(out: Array | None, input: Any, other: Any) -> Array:
        out = out or empty(result)
        input = input if type(input) is Array else convert(input)
        launch(input, other if type(other) is Array else convert(other), out)
        return out

    def on_any(out: Array | None, *arguments: Any) -> Array:
        out = out or empty(result)
        operands = []
        for each in arguments[:count]:
            if each is not None:
                operands.append(each if type(each) is Array else convert(each))
        launch(*operands, *numbers, out)
        return out

    if numbers or count > 2 or len(given) < len(arguments):
        return on_any
    return on_one if count == 1 else on_two


@cache
def derive_kernel(op: Op) -> Kernel:
    """The kernel of any pointwise op. It declines one that has no expression.

    Most ops take one or two operands and nothing else. Their kernels are written out, because a
    loop or a `*` costs the host as much as an allocation does.
    """
    routines, count = Routines(partial(_plan, op)), len(op.operands)

    def unary(input: Array, *, out: Array | None = None) -> Any:
        if out is None:
            return routines[input.layout, None, None](None, input)
        input = apart_from(out, input)
        return routines[input.layout, out.layout, None](out, input)

    # An operand that is a number is given at launch, so only its type is part of the key.
    def binary(input: Any, other: Any, *, out: Array | None = None) -> Any:
        if out is not None:
            input = apart_from(out, input) if type(input) is Array else input
            other = apart_from(out, other) if type(other) is Array else other
        first = input.layout if type(input) is Array else type(input)
        second = other.layout if type(other) is Array else type(other)
        return routines[first, second, out and out.layout, None](out, input, other)

    def general(*arguments: Any, out: Array | None = None) -> Any:
        if out is not None:
            arguments = tuple([apart_from(out, a) if type(a) is Array else a for a in arguments])
        key = [
            each.layout if (kind := type(each)) is Array else kind if kind in NUMBER_TYPES else each
            for each in arguments[:count]
        ]
        return routines[(*key, *arguments[count:], out and out.layout, None)](out, *arguments)

    kernel: Routine = general
    if count <= 2 and not (op.attributes or op.optional):
        kernel = unary if count == 1 else binary
    return Kernel(op.name, kernel, generated_dtypes(op), accepts_out=True)


KERNELS = [derive_kernel(OPS[name]) for name in FORMULAS]
