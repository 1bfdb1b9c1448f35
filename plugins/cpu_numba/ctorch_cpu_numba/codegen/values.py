"""Symbolic run-time numbers and addresses. Operating on them emits LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from llvmlite import ir

BYTE, INT16, INT32, INT64, INT128 = map(ir.IntType, (8, 16, 32, 64, 128))
FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()
ADDRESS, VOID = ir.PointerType(), ir.VoidType()

Number: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"

current_builder: ContextVar[ir.IRBuilder] = ContextVar("current_builder")
builder = current_builder.get


class Value:
    """A scalar or a vector. Python numbers and scalars widen to match the other operand."""

    def __init__(self, raw: ir.Value) -> None:
        self.raw = raw
        self.is_vector = isinstance(raw.type, ir.VectorType)
        self.element: ir.Type = raw.type.element if self.is_vector else raw.type
        self.is_real = not isinstance(self.element, ir.IntType)

    @property
    def lanes(self) -> int:
        return int(self.raw.type.count)

    def __bool__(self) -> bool:
        raise TypeError("a staged value is unknown while compiling: use when() or select()")

    def like(self, other: Number) -> Value:
        """Convert `other` to this value's element type and number of lanes."""
        value = other.to(self.element) if isinstance(other, Value) else number(other, self.element)
        return value.splat(self.lanes) if self.is_vector and not value.is_vector else value

    def splat(self, lanes: int) -> Value:
        blank = ir.Constant(ir.VectorType(self.element, lanes), ir.Undefined)
        return Value(builder().insert_element(blank, self.raw, INT32(0))).shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes by number; those of `other` are numbered after this vector's."""
        order = ir.Constant(ir.VectorType(INT32, len(picks)), list(picks))
        second = self if other is None else other
        return Value(builder().shuffle_vector(self.raw, second.raw, order))

    def lane(self, position: int) -> Value:
        return Value(builder().extract_element(self.raw, INT32(position)))

    def to(self, element: ir.Type) -> Value:
        """Convert to another width, or from an integer to a floating type."""
        if element == self.element:
            return self
        if self.is_real:
            instruction = "fpext" if element == FLOAT64 else "fptrunc"
        elif isinstance(element, ir.IntType):
            instruction = "sext" if element.width > self.element.width else "trunc"
        else:
            instruction = "sitofp"
        return self.converted(instruction, element)

    def converted(self, instruction: str, element: ir.Type) -> Value:
        """Convert each lane by the LLVM instruction of that name."""
        return Value(getattr(builder(), instruction)(self.raw, self._shaped(element)))

    def bitcast(self, element: ir.Type) -> Value:
        """Return the same bits as elements of another type. A vector's lanes may join or split."""
        if not self.is_vector:
            return self.converted("bitcast", element)
        lanes = self.lanes * _bits(self.element) // _bits(element)
        return Value(builder().bitcast(self.raw, ir.VectorType(element, lanes)))

    def unsigned(self, element: ir.Type) -> Value:
        """Zero-extend an integer or a condition."""
        return self.converted("zext", element)

    def reinterpret(self) -> Value:
        """Return the bits of a float as an integer, or the reverse."""
        twins = {FLOAT32: INT32, FLOAT64: INT64, INT32: FLOAT32, INT64: FLOAT64}
        return self.bitcast(twins[self.element])

    def _shaped(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes) if self.is_vector else element

    def __add__(self, other: Number) -> Value:
        return _arithmetic("add", "fadd", self, other)

    def __sub__(self, other: Number) -> Value:
        return _arithmetic("sub", "fsub", self, other)

    def __rsub__(self, other: Number) -> Value:
        return _arithmetic("sub", "fsub", other, self)

    def __mul__(self, other: Number) -> Value:
        return _arithmetic("mul", "fmul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Number) -> Value:
        return Value(builder().fdiv(*_matched(self, other)))

    def __rtruediv__(self, other: Number) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Index) -> Value:
        """Divide integers, which must not be negative."""
        return Value(builder().udiv(*_matched(self, other)))

    def __divmod__(self, other: Index) -> tuple[Value, Value]:
        quotient = self // other
        return quotient, self - quotient * other

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.raw)) if self.is_real else 0 - self

    def __abs__(self) -> Value:
        return intrinsic("fabs", self)

    def __and__(self, other: Index) -> Value:
        return Value(builder().and_(*_matched(self, other)))

    def __or__(self, other: Index) -> Value:
        return Value(builder().or_(*_matched(self, other)))

    def __xor__(self, other: Index) -> Value:
        return Value(builder().xor(*_matched(self, other)))

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Index) -> Value:
        return Value(builder().shl(*_matched(self, other)))

    def __rshift__(self, other: Index) -> Value:
        return Value(builder().ashr(*_matched(self, other)))

    def __lt__(self, other: Number) -> Value:
        return _compare("<", self, other)

    def __le__(self, other: Number) -> Value:
        return _compare("<=", self, other)

    def __gt__(self, other: Number) -> Value:
        return _compare(">", self, other)

    def __ge__(self, other: Number) -> Value:
        return _compare(">=", self, other)

    def equals(self, other: Number) -> Value:
        return _compare("==", self, other)

    def indexes(self, size: Index) -> Value:
        """Return the condition 0 <= self < size."""
        return Value(builder().icmp_unsigned("<", *_matched(self, size)))

    def is_nan(self) -> Value:
        return Value(builder().fcmp_unordered("uno", self.raw, self.raw))


class Half(ir.Type):  # type: ignore[misc]
    """A real type that only memory holds, in 16 bits. Loads widen it and stores narrow it."""

    def __init__(self, widen: Callable[[Value], Value], narrow: Callable[[Value], Value]) -> None:
        self.widen, self.narrow = widen, narrow

    def _to_string(self) -> str:
        return str(INT16)


class Pointer:
    """The address of an element. Offsets count elements, and no alignment is assumed."""

    def __init__(self, raw: ir.Value, element: ir.Type) -> None:
        raw.type = ADDRESS  # llvmlite still types some pointers, and would refuse vector accesses
        self.raw, self.element = raw, element

    @classmethod
    def at(cls, address: Value, element: ir.Type) -> Pointer:
        return cls(builder().inttoptr(address.raw, ADDRESS), element)

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.raw, INT64))

    @property
    def present(self) -> Value:
        """This condition is false for an operand that was passed as None."""
        return ~self.address.equals(0)

    @property
    def bits(self) -> Pointer:
        """This points to the same elements, but leaves those of a half type as integers."""
        return Pointer(self.raw, INT16) if isinstance(self.element, Half) else self

    def __add__(self, offset: Index) -> Pointer:
        moved = builder().gep(self.raw, [staged(offset).raw], source_etype=self.element)
        return Pointer(moved, self.element)

    def __getitem__(self, offset: Index) -> Value:
        if isinstance(self.element, Half):
            return self.element.widen(self.bits[offset])
        return Value(builder().load((self + offset).raw, typ=self.element, align=1))

    def __setitem__(self, offset: Index, value: Number) -> None:
        if isinstance(self.element, Half):
            self.bits[offset] = self.element.narrow(staged(value).to(FLOAT32))
            return
        stored = value.to(self.element) if isinstance(value, Value) else number(value, self.element)
        builder().store(stored.raw, (self + offset).raw, align=1)


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, initial: Number) -> None:
        self._initial = staged(initial)
        self._cell = stack(self._initial.raw.type, 1)
        self.value = self._initial

    @property
    def value(self) -> Value:
        return Value(builder().load(self._cell.raw, typ=self._cell.element))

    @value.setter
    def value(self, value: Number) -> None:
        builder().store(self._initial.like(value).raw, self._cell.raw)


def number(value: float, element: ir.Type) -> Value:
    return Value(element(int(value) if isinstance(element, ir.IntType) else float(value)))


def staged(value: Number) -> Value:
    if isinstance(value, Value):
        return value
    return number(value, INT64 if isinstance(value, int) else FLOAT64)


def stack(element: ir.Type, count: int) -> Pointer:
    """Allocate `count` elements on the stack, once for the function even if called in a loop."""
    entry = builder().function.entry_basic_block
    with builder().goto_block(entry):
        cell = builder().alloca(element, count)
    return Pointer(cell, element)


def call(name: str, result: ir.Type, *arguments: ir.Value) -> Value:
    """Call an LLVM intrinsic, or a function of the C library or the interpreter."""
    module = builder().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, [each.type for each in arguments]), name)
    return Value(builder().call(module.globals[name], arguments))


def call_address(address: Value, result: ir.Type, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [each.raw.type for each in arguments])
    function = builder().inttoptr(address.raw, signature.as_pointer())
    return Value(builder().call(function, [each.raw for each in arguments]))


def type_suffix(kind: ir.Type) -> str:
    """Return a type's spelling in the name of an LLVM intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def intrinsic(name: str, *operands: Number) -> Value:
    """Call an LLVM intrinsic whose operands and result share a type, such as sqrt or fmuladd."""
    arguments = _matched(*operands)
    return call(f"llvm.{name}.{type_suffix(arguments[0].type)}", arguments[0].type, *arguments)


def multiply_add(left: Number, right: Number, addend: Number) -> Value:
    return intrinsic("fmuladd", left, right, addend)


def select(condition: Value, chosen: Number, otherwise: Number) -> Value:
    options = [Value(raw) for raw in _matched(chosen, otherwise)]
    if condition.is_vector and not options[0].is_vector:
        options = [option.splat(condition.lanes) for option in options]
    return Value(builder().select(condition.raw, options[0].raw, options[1].raw))


def maximum(left: Value, right: Number) -> Value:
    """Return the larger operand, or NaN if either is NaN."""
    larger = select(left > right, left, right)
    return select(left.is_nan(), left, larger) if left.is_real else larger


def minimum(left: Value, right: Number) -> Value:
    """Return the smaller operand, or NaN if either is NaN."""
    smaller = select(left < right, left, right)
    return select(left.is_nan(), left, smaller) if left.is_real else smaller


def larger(left: Value, right: Number) -> Value:
    """Return the larger operand in one instruction. A NaN on the left is ignored."""
    return select(left > right, left, right)


def _bits(element: ir.Type) -> int:
    return int(element.intrinsic_name[1:])


def _matched(*operands: Number) -> list[Any]:
    """Convert the operands to the type of the first vector, or else of the first `Value`."""
    values = [each for each in operands if isinstance(each, Value)] or [staged(operands[0])]
    model = max(values, key=lambda value: value.is_vector)
    return [model.like(each).raw for each in operands]


def _arithmetic(for_integers: str, for_reals: str, left: Number, right: Number) -> Value:
    operands = _matched(left, right)
    instruction = for_reals if Value(operands[0]).is_real else for_integers
    return Value(getattr(builder(), instruction)(*operands))


def _compare(relation: str, left: Value, right: Number) -> Value:
    compare = builder().fcmp_ordered if left.is_real else builder().icmp_signed
    return Value(compare(relation, *_matched(left, right)))
