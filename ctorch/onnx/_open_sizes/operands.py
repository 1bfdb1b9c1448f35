"""Reading the operands of a running function's tests and lookups.

A tracer cannot see Python's stack, so each operand is rebuilt from the bytecode before the test,
and evaluated again. An operand raises instead if that could have side effects.
"""

from __future__ import annotations

import dis
import math
import operator
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from numbers import Real
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ctorch.frontend.core.size import Size
from ctorch.frontend.tensor import numel
from ctorch.frontend.tensor.subclasses import bare_members


class Scope(NamedTuple):
    """A running frame, and the numbers that each function last returned to the model's code."""

    frame: FrameType
    returned: dict[CodeType, Any]


Operand: TypeAlias = Callable[[Scope], Any]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "**": operator.pow},
    **{"/": operator.truediv, "//": operator.floordiv, "%": operator.mod},
    **{"<<": operator.lshift, ">>": operator.rshift, "&": operator.and_, "|": operator.or_},
}
_MEMBERS = bare_members()  # those of `Tensor` itself change while a subclass overrides them
_PURE = (
    *(len, abs, min, max, sum, int, float, round, tuple, list, range, np.prod, numel),
    *(math.prod, math.sqrt, math.isqrt, math.ceil, math.floor, math.log, math.log2),
    *(Size, Size.numel, _MEMBERS["numel"], _MEMBERS["size"]),
)
# For the size of a tensor that the operand itself makes, its reader's last result stands in.
SIZE_READERS: dict[str, CodeType] = {
    "len": _MEMBERS["__len__"].__code__,
    "numel": _MEMBERS["numel"].__code__,
    "shape": _MEMBERS["shape"].fget.__code__,
    "size": _MEMBERS["size"].__code__,
}
_WITHOUT_EFFECT = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "TO_BOOL"}
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")


def tested_operands(code: CodeType) -> dict[int, list[tuple[Operand, Operand]]]:
    """By the offset of an instruction, the pairs of values that it may compare."""
    found: dict[int, list[tuple[Operand, Operand]]] = {}
    stack: list[Operand] = []
    names: dict[Operand, str] = {}

    def popped(count: int) -> list[Operand]:
        return [stack.pop() if stack else _unknown for _ in range(count)][::-1]

    start = 0  # Python reports an instruction with a long argument at its first prefix
    for each in dis.get_instructions(code):
        name, value, count = each.opname, each.argval, each.arg or 0
        pairs: list[Any] = []
        if name in ("LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT"):
            stack.append(partial(_constant, value))
        elif name.startswith(_VARIABLES):
            stack += [partial(_variable, x) for x in (value if type(value) is tuple else [value])]
            names[stack[-1]] = value
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            attribute = _applying(operator.attrgetter(value), popped(1))
            stack.append(partial(_or_last_size, attribute, value if value == "shape" else ""))
            names[stack[-1]] = value
        elif name in ("BUILD_TUPLE", "BUILD_LIST"):
            stack.append(_applying(lambda *entries: entries, popped(count)))
        elif name == "BUILD_SLICE":
            stack.append(_applying(slice, popped(count)))
        elif name == "BINARY_SLICE":
            stack.append(_applying(lambda x, *ends: _entry(x, slice(*ends)), popped(3)))
        elif name == "UNARY_NEGATIVE":
            stack.append(_applying(partial(_arithmetic, "*", -1), popped(1)))
        elif name == "BINARY_SUBSCR" or (name, each.argrepr) == ("BINARY_OP", "[]"):
            pairs = [popped(2)]
            stack.append(_applying(_entry, pairs[0]))
        elif name == "BINARY_OP":
            operands = popped(2)
            stack.append(_applying(partial(_arithmetic, each.argrepr), operands))
            if each.argrepr == "%":
                pairs = [(operands[0], _applying(_next_multiple, operands))]
        elif name in ("COMPARE_OP", "CONTAINS_OP"):
            pairs = [popped(2)]
            stack.append(_unknown)
        elif name == "CALL":
            function, *arguments = popped(count + 1)
            # A built-in may search its owner or an argument, as `dict.get` and `bisect` do.
            owner = _applying(operator.attrgetter("__self__"), [function])
            tables = [_applying(_table, [function, x]) for x in (owner, *arguments[:1])]
            pairs = [(table, key) for table, key in zip(tables, arguments, strict=False)]
            result = partial(_called, function, arguments)
            stack.append(partial(_or_last_size, result, names.get(function, "")))
        elif name.startswith(("POP_JUMP", "JUMP_IF")):
            pairs = [(*popped(1), partial(_constant, 0))]
        elif name == "COPY" and count <= len(stack):
            stack.append(stack[-count])
        elif name == "SWAP" and count <= len(stack):
            stack[-1], stack[-count] = stack[-count], stack[-1]
        elif name.startswith("STORE_FAST") or name in ("STORE_DEREF", "POP_TOP"):
            popped(1)
        elif name not in _WITHOUT_EFFECT:
            stack.clear()
        if pairs:
            found[start] = found[each.offset] = pairs
        if name != "EXTENDED_ARG":
            start = each.offset + 2
    return found


def _unknown(scope: Scope) -> Any:
    raise LookupError


def _constant(value: Any, scope: Scope) -> Any:
    return value


def _variable(name: str, scope: Scope) -> Any:
    frame = scope.frame
    return ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)[name]


def _or_last_size(operand: Operand, name: str, scope: Scope) -> Any:
    try:
        return operand(scope)
    except LookupError:
        return scope.returned[SIZE_READERS[name]]


def _applying(function: Callable[..., Any], operands: list[Operand]) -> Operand:
    return lambda scope: function(*(each(scope) for each in operands))


def _arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if not (isinstance(left, Real | tuple) and isinstance(right, Real | tuple)):
        raise LookupError
    return _OPERATORS[symbol](left, right)


def _next_multiple(number: Any, divisor: Any) -> Any:
    return _arithmetic("+", _arithmetic("//", number, divisor), 1) * divisor


def _entry(table: Any, key: Any) -> Any:
    if not (isinstance(table, tuple | list) or (isinstance(table, dict) and key in table)):
        raise LookupError
    return table[key]


def _table(function: Any, value: Any) -> Any:
    if hasattr(function, "__code__") or not isinstance(value, dict | set | list | tuple):
        raise LookupError
    return value


def _called(function: Operand, arguments: list[Operand], scope: Scope) -> Any:
    callee = function(scope)
    if not any(getattr(callee, "__func__", callee) is each for each in _PURE):
        return scope.returned[callee.__code__]
    values = [each(scope) for each in arguments]
    allowed = Real, tuple, list, range
    if callee not in (len, numel) and not all(isinstance(each, allowed) for each in values):
        raise LookupError  # it could run an op, or use up an iterator
    return callee(*values)
