"""Run-time functions, loops and branches. Python's own `for` and `if` unroll and specialise."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

from llvmlite import ir

from .values import INT64, Index, Value, Variable, builder, call, current_builder, minimum, staged

Block: TypeAlias = AbstractContextManager[None]


@contextmanager
def function(module: ir.Module, name: str, arity: int) -> Iterator[list[Value]]:
    """Define a C function of `arity` 64-bit integers. It returns one, which is 0 by default."""
    defined = ir.Function(module, ir.FunctionType(INT64, [INT64] * arity), name)
    defined.attributes.add("nounwind")
    entry, body = defined.append_basic_block(), defined.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    token = current_builder.set(ir.IRBuilder(body))
    try:
        yield [Value(argument) for argument in defined.args]
        if not builder().block.is_terminated:
            builder().ret(INT64(0))
    finally:
        current_builder.reset(token)


def subroutine(name: str, body: Callable[..., None], *words: Index) -> None:
    """Call `body(*words)`, which is emitted only the first time that a kernel uses the name."""
    module = builder().module
    if name not in module.globals:
        with function(module, name, len(words)) as parameters:
            body(*parameters)
        module.globals[name].linkage = "internal"
        module.globals[name].attributes.add("noinline")
    call(name, INT64, *(staged(word).raw for word in words))


def return_value(result: Value) -> None:
    """Emit a return of `result` from the function being defined."""
    builder().ret(result.raw)


@contextmanager
def loop_while(condition: Callable[[], Value]) -> Iterator[None]:
    """Return a context whose body repeats at run time for as long as `condition()` holds."""
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().raw, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(after)


def loop(stop: Index, start: Index = 0, step: Index = 1) -> Iterator[Value]:
    """`for i in loop(n)` emits its body once, to run n times. The step must be positive."""
    counter = Variable(start)
    with loop_while(lambda: counter.value < stop):
        index = counter.value
        yield index
        counter.value = index + step


def blocks(stop: Value, size: Index) -> Iterator[tuple[Value, Value]]:
    """Loop over the start and length of each block; the last may be short."""
    for start in loop(stop, step=size):
        yield start, minimum(stop - start, size)


def when(condition: Value) -> Block:
    """Return a context whose body runs only if `condition` holds at run time."""
    block: Block = builder().if_then(condition.raw)
    return block


def either(condition: Value) -> AbstractContextManager[tuple[Block, Block]]:
    """Emit an if-else: `with either(c) as (then, otherwise)`, then a `with` for each branch."""
    branches: AbstractContextManager[tuple[Block, Block]] = builder().if_else(condition.raw)
    return branches


def cases(condition: Value) -> Iterator[bool]:
    """Emit the body twice, specialised to each outcome of the condition."""
    with either(condition) as branches:
        for outcome, branch in zip((True, False), branches, strict=True):
            with branch:
                yield outcome
