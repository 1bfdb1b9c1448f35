"""The eager kernel of each pointwise op, made from its expression on first use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ctorch.dispatch import FLOAT_DTYPES, OPS, Kernel, Op, dtype_from_numpy
from ctorch.dispatch.expression import is_small_power

from ...codegen.tasks import planner
from ..loops.walks import Array, DType
from .formulas import TARGET, VectorFormula
from .pointwise import Layout, Loop, binary, is_large_together, is_small, plan_loop, run_loop, unary

SMALLEST_COMPARED = 1 << 17  # elements: NumPy is as fast on one thread
SMALLEST_HALVES = 128


class _Call(NamedTuple):
    loop: Loop
    numbers: tuple[Array, ...]  # the inputs that come after the operands
    dtypes: tuple[DType, ...] | None  # those of the operands, unless all are arrays


def derive_kernel(op: Op) -> Kernel:
    """The kernel of an op that no plugin lists one for. At any size it beats the decomposition."""
    return Kernel(op.name, _kernel(op, len(op.operands)), FLOAT_DTYPES, accepts_out=True)


def _kernel(op: Op, count: int) -> Callable[..., Any]:
    """The first `count` arguments are operands. The expression depends on the rest's values."""

    def kernel(*arguments: Any, out: Array | None = None) -> Any:
        operands = arguments[:count]
        layouts = [
            (each.dtype, each.shape, each.strides) if isinstance(each, ndarray) else type(each)
            for each in operands
        ]
        given = None if out is None else (out.dtype, out.shape, out.strides)
        call = _plan(op, given, arguments[count:], *layouts)
        if call is None:
            return NotImplemented
        if call.dtypes:
            present = [each for each in operands if each is not None]
            with np.errstate(over="ignore"):
                operands = tuple(map(np.asarray, present, call.dtypes))
        return run_loop(call.loop, operands + call.numbers, out)

    def of_one(input: Array, *attributes: Any, out: Array | None = None) -> Any:
        """The same without its loop, which would add a fifth to a small activation's time."""
        given = None if out is None else (out.dtype, out.shape, out.strides)
        call = _plan(op, given, attributes, (input.dtype, input.shape, input.strides))
        return NotImplemented if call is None else run_loop(call.loop, (input, *call.numbers), out)

    return of_one if count == 1 else kernel


@planner
def _plan(op: Op, out: Layout | None, attributes: tuple[Any, ...], *operands: Any) -> _Call | None:
    """An operand is an array's layout, or else the type of a number or of None."""
    operands = tuple(None if each is type(None) else each for each in operands)
    signature = [dtype_from_numpy(each[0]) if type(each) is tuple else each for each in operands]
    derivation = TARGET.derive(op, *signature, *attributes)
    if derivation is None:
        return None
    expression, formula = derivation.expression, VectorFormula(derivation.expression)
    dtypes = tuple(each.numpy for each in expression.inputs)
    present = [each for each in operands if each is not None]
    layouts = [
        each if type(each) is tuple else (dtype, (), ())
        for each, dtype in zip([*present, *derivation.numbers], dtypes, strict=True)
    ]
    result = expression.dtypes[expression.outputs[0]].numpy
    takes = (*dtypes, result) if out else dtypes
    loop = plan_loop(formula, formula.cycles, takes, result, out, *layouts)
    if loop is None:
        return None
    with np.errstate(over="ignore"):
        numbers = tuple(map(np.asarray, derivation.numbers, dtypes[len(present) :]))
    has_only_arrays = all(type(each) is tuple for each in operands)
    return _Call(loop, numbers, None if has_only_arrays else dtypes[: len(present)])


def _when_large(name: str, is_plain: bool = False) -> Callable[..., Any]:
    """The kernel of `name`, behind a test that leaves small operands to NumPy at little cost."""
    count = len(OPS[name].operands)
    kernel = _kernel(OPS[name], count)
    if count < 3:
        return (unary if count == 1 else binary)(kernel, is_plain)
    return lambda *operands, out=None: (
        NotImplemented if is_small(*operands) else kernel(*operands, out=out)
    )


def _comparison(name: str) -> Callable[..., Any]:
    kernel = _kernel(OPS[name], 2)
    return lambda input, other, out=None: (
        NotImplemented
        if is_small(input, other, smallest=SMALLEST_COMPARED)
        and not (type(input) is type(other) and is_large_together(input, other))
        else kernel(input, other, out=out)
    )


def _for_halves(name: str) -> Callable[..., Any]:
    """NumPy computes a half type between two casts, so it keeps only the very smallest."""
    kernel = _kernel(OPS[name], len(OPS[name].operands))
    return lambda *operands, out=None: (
        NotImplemented
        if is_small(*operands, smallest=SMALLEST_HALVES)
        else kernel(*operands, out=out)
    )


def _power() -> Callable[..., Any]:
    op = OPS["pow"]
    small, general = _kernel(op, 1), _kernel(op, 2)

    def kernel(input: Any, exponent: Any, out: Array | None = None) -> Any:
        if not is_small_power(op, (input, exponent)):  # at any size, so that plans round alike
            return general(input, exponent, out=out)
        return NotImplemented if is_small(input) else small(input, exponent, out=out)

    return kernel


# The ops that NumPy has a kernel for, or a quick way to, and that these kernels beat when large.
_PLAIN = ("add", "sub", "mul", "neg", "abs")
# With AVX-512, NumPy is faster at these on one thread, so they too wait until threads can share.
_HYPERBOLIC = ("sinh", "asinh", "acosh", "atanh")
_OTHERS = (
    *("div", "maximum", "minimum", "clamp", "where", "sqrt"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("cosh", "tanh", "hypot", "fmod", "remainder"),
    *("relu", "sigmoid", "sigmoid_backward", "tanh_backward"),
)
KERNELS = {
    **{name: _when_large(name, is_plain=True) for name in (*_PLAIN, *_HYPERBOLIC)},
    **{name: _when_large(name) for name in _OTHERS},
    **{name: _comparison(name) for name in ("eq", "ne", "lt", "le")},
    "pow": _power(),
    "relu_backward": _kernel(OPS["relu_backward"], 2),  # NumPy's three calls are slower at any size
}
# NumPy has no kernel of these for the half types, which so get the derived one at any size.
_UNLISTED = ("sigmoid", "sigmoid_backward", "tanh_backward")
HALF_KERNELS = {
    name: kernel if name == "pow" else _for_halves(name)
    for name, kernel in KERNELS.items()
    if name not in _UNLISTED
}
SERVING_INTEGERS = ("where", "eq", "ne", "lt", "le")
