"""Declaring ops that work element by element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.dispatch import ALL_DTYPES, FLOAT_DTYPES, Spec, dtype
from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.dispatch.spec import broadcast_shapes, memory_order
from ctorch.frontend.autograd.rules import Rule, Rules, holomorphic
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.calling.tracing import PointwiseOperation
from ctorch.frontend.core.handles import Number

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Operand: TypeAlias = "Tensor | Number"
ComplexOperand: TypeAlias = "Tensor | complex"


def broadcast_rule(*arguments: Any, dtype: dtype | None = None) -> Spec:
    """The operands' common shape, in the layout of the first operand that has that shape."""
    specs = [each for each in arguments if isinstance(each, Spec)]
    shape = broadcast_shapes(*(spec.shape for spec in specs))
    model = next((spec for spec in specs if spec.shape == shape), None)
    order = model and memory_order(shape, model.strides)
    return Spec.dense(shape, dtype or specs[0].dtype, order)


def pointwise(
    signature: str,
    *,
    gradient: Rules | None = None,
    decomposition: Callable[..., Any] | None = None,
    dtypes: Sequence[dtype] = ALL_DTYPES,
    promotion: Callable[[dtype], dtype] | None = None,
    result: dtype | Callable[[dtype], dtype] | None = None,
    scales: bool = False,
) -> Operation:
    """A pointwise op whose result has its operands' dtype, or `result`, which may map that."""

    def rule(*arguments: Any) -> Spec:
        spec = broadcast_rule(*arguments)
        element = result(spec.dtype) if callable(result) else result
        return spec if element is None else spec._replace(dtype=element)

    return PointwiseOperation(
        signature,
        rule,
        dtypes=dtypes,
        gradient=gradient,
        decomposition=decomposition,
        promotion=promotion,
        pointwise=True,
        computes_in_float32=decomposition is not None and not isinstance(result, dtype),
        scales=scales,
    )


def float_function(
    name: str, gradient: Rule, decomposition: Callable[[Tensor], Tensor] | None = None
) -> Operation:
    """A function of one real number. Integers go through the default float dtype."""
    return pointwise(
        f"{name}(input)",
        gradient=(gradient,),
        decomposition=decomposition,
        dtypes=FLOAT_DTYPES,
        promotion=to_float,
    )


def complex_function(
    name: str, gradient: Rule, decomposition: Callable[[Tensor], Tensor] | None = None
) -> Operation:
    """A `float_function` that extends to complex numbers, with the same rule for its derivative.

    The decomposition need hold only for real ones: a device with complex numbers brings a kernel.
    """

    def checked(input: Tensor) -> Tensor:
        if input.is_complex():
            raise NotImplementedError(f"{name}: no kernel takes {input._key}; use another device")
        assert decomposition is not None
        return decomposition(input)

    return pointwise(
        f"{name}(input)",
        gradient=(holomorphic(gradient),),
        decomposition=decomposition and checked,
        dtypes=INEXACT_DTYPES,
        promotion=to_float,
    )


def activation(signature: str, decomposition: Callable[..., Tensor], gradient: Rule) -> Operation:
    """A function of floats, `name(input; attributes)`, that is one kernel in either direction.

    The parameters of `gradient` are `grad`, then `input`, `result` or both, and then the attributes
    that it needs. It is the decomposition of a second op, `name_backward`. Higher derivatives
    differentiate it, so no branch of a `where` in it may overflow, even where it is not taken.
    """
    rule = fused_rule(f"{signature.partition('(')[0]}_backward", gradient, "input", "result")
    return pointwise(signature, gradient=(rule,), decomposition=decomposition, dtypes=FLOAT_DTYPES)


def fused_rule(name: str, gradient: Rule, *tensors: str) -> Rule:
    """A gradient rule that is one pointwise op of floats, `name`, which `gradient` decomposes.

    `tensors` are the parameters that may be operands, each with a `?` if it may be None. The other
    parameters are attributes.
    """
    _, *read = inspect.signature(gradient).parameters
    marked = {each.rstrip("?"): each for each in tensors}
    operands = ["grad", *(marked[each] for each in read if each in marked)]
    attributes = read[len(operands) - 1 :]
    if not marked.keys().isdisjoint(attributes):
        raise ValueError(f"{name} must take its tensors before its attributes")
    listed = ", ".join(operands) + (f"; {', '.join(attributes)}" if attributes else "")
    backward = pointwise(f"{name}({listed})", decomposition=gradient, dtypes=FLOAT_DTYPES)
    route: Callable[..., Tensor] = binary if len(operands) == 2 and not attributes else call

    @wraps(gradient)  # for its parameters' names, which say what to save
    def rule(*arguments: Any) -> Tensor:
        return route(backward, *arguments)

    return rule


def passed_on(grad: Tensor) -> Tensor:
    """The gradient rule of an op that only broadcasts, converts or copies its operand."""
    return grad


def zero_gradient(grad: Tensor) -> Tensor:
    """The gradient rule of a step function."""
    return grad._full_like(grad.shape, 0.0)
