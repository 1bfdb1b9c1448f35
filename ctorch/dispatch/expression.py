"""What pointwise ops compute for one element, in the few operations that a code generator has.

A generator lists those operations in a `Target`. Any other pointwise op is replaced by its
decomposition, again and again, until only they are left. Nothing here knows of any device.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

from ctorch.dispatch.dtypes import accumulation_dtype, dtype
from ctorch.dispatch.op import OPS, InexpressibleError, Op
from ctorch.dispatch.spec import Spec

Rendered = TypeVar("Rendered")

COPIES = ("cast", "clone", "contiguous")
NUMBER_TYPES = (bool, int, float)
_DERIVATIONS_KEPT = 4096


class Term(NamedTuple):
    """One operation, whose result is rounded to `dtype`. Half types compute in float32.

    Besides a target's own operations there are "cast", and "constant", which gives `value`.
    """

    operation: str
    dtype: dtype
    operands: tuple[int, ...] = ()  # numbered through the inputs, and then the terms
    value: float | None = None


@dataclass(frozen=True)
class Expression:
    """A straight-line program on scalars. Equal ones can share their compiled code."""

    inputs: tuple[dtype, ...]
    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    @cached_property
    def dtypes(self) -> tuple[dtype, ...]:
        """The dtype of each input, and then of each term."""
        return (*self.inputs, *(term.dtype for term in self.terms))

    def render(
        self, inputs: Sequence[Rendered], render_term: Callable[..., Rendered]
    ) -> list[Rendered]:
        """The outputs, from calling `render_term(term, *operands)` on each term in turn."""
        values = list(inputs)
        for term in self.terms:
            values.append(render_term(term, *(values[operand] for operand in term.operands)))
        return [values[output] for output in self.outputs]


@dataclass(frozen=True, eq=False)
class Scalar:
    """One element of an operand or a result, while an expression is being built."""

    dtype: dtype


class Step(NamedTuple):
    """A call of an op, with a `Scalar` for each tensor."""

    op: Op
    arguments: tuple[Any, ...]
    result: Scalar


class Trace(NamedTuple):
    """The ops that a decomposition calls. An absent operand is None."""

    operands: tuple[Scalar | None, ...]
    steps: tuple[Step, ...]
    result: Scalar


class Derivation(NamedTuple):
    """An op's expression. Its inputs are the operands that are not None, and then `numbers`."""

    expression: Expression
    numbers: tuple[float, ...]


class Target:
    """The operations that a code generator renders, each with the dtypes that it takes.

    They are named after ops, followed by any string attributes: "exp", "gelu tanh". A listed op
    is never decomposed. `converts` tells whether the target casts from one dtype to another; it
    can hold a dtype that converts to itself.
    """

    def __init__(
        self,
        operations: Mapping[str, Collection[dtype]],
        converts: Callable[[dtype, dtype], bool] = lambda source, result: True,
    ) -> None:
        self.operations = operations
        self.converts = converts
        self._derived = lru_cache(_DERIVATIONS_KEPT)(self._derive)

    def derive(self, op: Op, *signature: Any) -> Derivation | None:
        """The expression of one call, or None if this target cannot render it.

        `signature` is the call's arguments, with the dtype of each tensor in its place. A number
        among the operands may be replaced by its type, so that all numbers share the result.
        """
        return self._derived(op, *signature)

    def _derive(self, op: Op, *signature: Any) -> Derivation | None:
        element = next(each for each in signature if isinstance(each, dtype))
        count, builder = len(op.operands), ExpressionBuilder(self)
        operands, attributes = signature[:count], signature[count:]
        specs = [Spec((), each, ()) if isinstance(each, dtype) else each for each in operands]
        result = op.infer(*specs, *attributes).dtype

        def scalar(operand: Any) -> Any:
            if isinstance(operand, type):
                return builder.input(_number_dtype(element, result))
            return builder.input(operand) if isinstance(operand, dtype) else operand

        try:
            output = builder.call(op, (*map(scalar, operands), *attributes), result)
        except InexpressibleError:
            return None
        return Derivation(builder.finish([output]), tuple(builder.numbers.values()))


class ExpressionBuilder:
    """Joins calls of pointwise ops into one expression.

    The callers' numbers become further inputs, whose values are the `numbers`, so that a new
    number needs no new code. Those that a decomposition spells out itself become constants.
    """

    def __init__(self, target: Target) -> None:
        self.numbers: dict[Scalar, float] = {}
        self._target = target
        self._inputs: list[Scalar] = []
        self._terms: dict[Scalar, tuple[Term, Sequence[Scalar]]] = {}

    def input(self, element: dtype) -> Scalar:
        """Add an input to the expression, and return it."""
        self._check_cast(element, element)
        self._inputs.append(Scalar(element))
        return self._inputs[-1]

    def call(self, op: Op, arguments: Sequence[Any], result: dtype) -> Scalar:
        """Append `op`, whose `arguments` have a `Scalar` for each tensor, and give its result."""
        return self._call(op, arguments, result, numbers_vary=True)

    def finish(self, outputs: Sequence[Scalar]) -> Expression:
        """The expression that gives `outputs`."""
        inputs = [*self._inputs, *self.numbers]
        places = {scalar: place for place, scalar in enumerate([*inputs, *self._terms])}
        terms = [
            term._replace(operands=tuple(places[each] for each in operands))
            for term, operands in self._terms.values()
        ]
        dtypes = tuple(each.dtype for each in inputs)
        return Expression(dtypes, tuple(terms), tuple(places[each] for each in outputs))

    def _call(self, op: Op, arguments: Sequence[Any], result: dtype, numbers_vary: bool) -> Scalar:
        if op.name in COPIES:
            return self._cast(arguments[0], result)
        if op.name == "full":
            number = self._number(arguments[1], accumulation_dtype(result), numbers_vary)
            return self._cast(number, result)
        if is_small_power(op, arguments):
            if abs(arguments[1]) == 0.5:
                root = OPS["sqrt" if arguments[1] > 0 else "rsqrt"]
                return self._call(root, arguments[:1], result, numbers_vary)
            base = product = arguments[0]
            for _ in range(int(arguments[1]) - 1):
                wide = accumulation_dtype(result)
                product = self._call(OPS["mul"], (product, base), wide, numbers_vary)
            return self._cast(product, result)

        count = len(op.operands)
        attributes = tuple(arguments[count:])
        element = next((each.dtype for each in arguments if type(each) is Scalar), result)
        operands = [
            self._number(each, _number_dtype(element, result), numbers_vary)
            if type(each) in NUMBER_TYPES
            else each
            for each in arguments[:count]
        ]
        name = " ".join([op.name, *map(str, attributes)])
        if name in self._target.operations:
            if element not in self._target.operations[name]:
                raise InexpressibleError(f"the target has no {name} for {element.name}")
            return self._term(Term(name, result), operands)

        dtypes = tuple(None if each is None else each.dtype for each in operands)
        trace = op.trace(dtypes, attributes)
        scalars = dict(zip(trace.operands, operands, strict=True))
        # Any number in the decomposition may have been computed from a real attribute.
        numbers_vary = numbers_vary and float in map(type, attributes)
        for step in trace.steps:
            given = [scalars[each] if type(each) is Scalar else each for each in step.arguments]
            scalars[step.result] = self._call(step.op, given, step.result.dtype, numbers_vary)
        return self._cast(scalars[trace.result], result)

    def _number(self, value: float, element: dtype, varies: bool) -> Scalar:
        self._check_cast(element, element)
        if not varies:
            return self._term(Term("constant", element, value=value), ())
        scalar = Scalar(element)
        self.numbers[scalar] = value
        return scalar

    def _cast(self, scalar: Scalar, result: dtype) -> Scalar:
        self._check_cast(scalar.dtype, result)
        return scalar if scalar.dtype is result else self._term(Term("cast", result), [scalar])

    def _check_cast(self, source: dtype, result: dtype) -> None:
        if not self._target.converts(source, result):
            raise InexpressibleError(f"the target has no cast from {source.name} to {result.name}")

    def _term(self, term: Term, operands: Sequence[Scalar]) -> Scalar:
        scalar = Scalar(term.dtype)
        self._terms[scalar] = term, operands
        return scalar


def is_small_power(op: Op, arguments: Sequence[Any]) -> bool:
    """Whether a call is a root or a power up to the cube, which an expression has without pow."""
    is_fixed = op.name == "pow" and type(arguments[1]) in (int, float)
    return is_fixed and arguments[1] in (0.5, -0.5, 1, 2, 3)


def _number_dtype(element: dtype, result: dtype) -> dtype:
    """Arithmetic reads a number beside a half type unrounded, but a comparison rounds it first."""
    return accumulation_dtype(element) if result.is_floating_point else element
