"""Staged functions: Python that runs once, to emit the code for one unit of a kernel's work.

    @Staged
    def scale(task: Task, simd: Simd, *, length: Value) -> None: ...

    launch = scale.bind(simd, effort=Effort(units, cycles), length=1000)
    launch(source, target)

Positional arguments are constants, and each combination is compiled separately. Keywords are
sizes, which the code reads when it runs: integers, tables (integer arrays) and tuples of those.
The operands come with each launch.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import is_dataclass
from functools import lru_cache, partial
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np
from llvmlite import ir

from ..runtime import launcher, pool
from ..runtime.launcher import Launch
from ..runtime.layout import LINE_BYTES, Job
from . import compiler
from .control import function, loop
from .values import INT64, Pointer, Value

# A size is an int or an integer array while planning, and a Value or a Pointer while staging.
Size: TypeAlias = Any

TASK_CYCLES = 8192  # less work than this is not worth handing to another thread
MAX_TASKS = 4096
PLANS_KEPT = 512
PACKAGE = __name__.partition(".")[0] + "."

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_planners: list[Any] = []


class Effort(NamedTuple):
    """This estimates a launch's work, from which `bind` decides how many tasks to make."""

    units: int  # pieces that may run in any order, on any thread
    cycles: float  # a rough cost of them all
    scratch_bytes: int = 0


class Task:
    """A staged function gets its unit of work, operands and scratch memory from this object.

    Each call of `pointer`, `pointers` or `reals` takes the next operands of the launch.
    """

    def __init__(self, unit: Value, operands: Iterator[Value], scratch: Value) -> None:
        self.unit, self._operands, self._scratch = unit, operands, scratch

    def pointer(self, element: ir.Type) -> Pointer:
        return Pointer.at(next(self._operands), element)

    def pointers(self, element: ir.Type, number: int) -> list[Pointer]:
        return [self.pointer(element) for _ in range(number)]

    def reals(self, number: int) -> list[Value]:
        return [next(self._operands).reinterpret() for _ in range(number)]

    def scratch(self, element: ir.Type) -> Pointer:
        """Return this thread's uninitialised scratch memory, which starts on a cache line."""
        return Pointer.at(self._scratch, element)

    def coordinates(self, *extents: Value) -> list[Value]:
        """Return the unit's coordinates in a grid. `extents` omits the outermost axis's size."""
        rest, places = self.unit, []
        for extent in reversed(extents):
            rest, place = divmod(rest, extent)
            places.append(place)
        return [rest, *reversed(places)]


class Staged:
    """This decorator makes a kernel of a function that emits the code for one unit of work."""

    def __init__(self, stage: Callable[..., None]) -> None:
        self._stage = stage

    def bind(self, *constants: Hashable, effort: Effort, **sizes: Size) -> Launch:
        """Compile the kernel for `constants`, and return a launch of it with these `sizes`.

        Calls with equal constants must give sizes of the same names and nesting.
        """
        emit, identity = partial(self._emit, constants, sizes), (self._stage, *constants)
        # Closures and code from outside this package are cached by the LLVM text that they emit.
        is_named = all(map(_has_stable_name, _leaves(identity)))
        variant = _spell(identity) if is_named else emit("unnamed")
        task = compiler.load(self._stage.__name__, variant, emit)
        leaves = list(_leaves(tuple(sizes.values())))
        tables = sum(leaf.size for leaf in leaves if isinstance(leaf, np.ndarray))
        end = Job.SIZES + len(leaves)
        job = np.zeros(end + tables, np.int64)
        for position, leaf in enumerate(leaves, Job.SIZES):
            if isinstance(leaf, np.ndarray):
                job[position] = job.ctypes.data + 8 * end
                job[end : end + leaf.size] = leaf.ravel()
                end += leaf.size
            else:
                job[position] = leaf
        tasks = max(1, min(effort.units, int(effort.cycles) // TASK_CYCLES, MAX_TASKS))
        job[Job.TASK], job[Job.TASKS], job[Job.UNITS] = task, tasks, effort.units
        job[Job.SCRATCH_BYTES] = round_up(effort.scratch_bytes, LINE_BYTES)
        if tasks > 1:
            job[Job.SCHEDULER], job[Job.POOL] = pool.entry()
        return launcher.bind(job)

    def _emit(self, constants: tuple[Hashable, ...], sizes: dict[str, Size], symbol: str) -> str:
        module = ir.Module()
        with function(module, symbol, 4) as (record, operands, index, scratch):
            job = Pointer.at(record, INT64)
            words = (job[position] for position in count(Job.SIZES))
            given = {name: _staged_size(size, words) for name, size in sizes.items()}
            start, stop = ((index + end) * job[Job.UNITS] // job[Job.TASKS] for end in (0, 1))
            for unit in loop(stop, start):
                taken = (Pointer.at(operands, INT64)[position] for position in count())
                self._stage(Task(unit, taken, scratch), *constants, **given)
        return str(module)


def planner(
    plan: Callable[Parameters, Result], kept: int = PLANS_KEPT
) -> Callable[Parameters, Result]:
    """Remember the launches that `plan` makes for the `kept` most recent shapes and strides."""
    _planners.append(lru_cache(kept)(plan))
    return cast(Callable[Parameters, Result], _planners[-1])


def forget_plans() -> None:
    for plan in _planners:
        plan.cache_clear()


def set_num_threads(threads: int) -> None:
    pool.resize(threads)
    # Some plans divide their work by the number of threads, though that never changes a result.
    forget_plans()


def ceil_div(total: Size, part: Size) -> Size:
    return (total + part - 1) // part


def round_up(total: Size, part: Size) -> Size:
    return ceil_div(total, part) * part


def even_block(total: int, limit: int, multiple: int = 1) -> int:
    """Return the block size, near `limit` or below, that divides `total` most evenly."""
    total = max(total, 1)
    return int(round_up(ceil_div(total, ceil_div(total, max(limit, 1))), multiple))


def _leaves(size: Size) -> Iterator[Size]:
    if isinstance(size, tuple):
        for part in size:
            yield from _leaves(part)
    else:
        yield size


def _staged_size(size: Size, words: Iterator[Value]) -> Size:
    """Return `size` with each leaf replaced by a run-time value from `words`."""
    if isinstance(size, tuple):
        return getattr(size, "_make", tuple)([_staged_size(part, words) for part in size])
    return Pointer.at(next(words), INT64) if isinstance(size, np.ndarray) else next(words)


def _spell(constant: object) -> str:
    """Return the text that stands for a constant in the cache key."""
    if isinstance(constant, tuple):
        return f"({', '.join(map(_spell, constant))})"
    if isinstance(constant, FunctionType):
        return f"{constant.__module__}.{constant.__qualname__}"
    return repr(constant)


def _has_stable_name(constant: object) -> bool:
    """Return whether `_spell` and this package's source determine a constant's meaning."""
    if isinstance(constant, FunctionType):
        return constant.__module__.startswith(PACKAGE) and "<" not in constant.__qualname__
    is_own_record = is_dataclass(constant) and type(constant).__module__.startswith(PACKAGE)
    return is_own_record or isinstance(constant, int | float | str | None)
