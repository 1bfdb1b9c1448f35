"""The loops and branches of a function, read from its bytecode since it may have no source."""

from __future__ import annotations

import bisect
import builtins
import dis
import functools
import inspect
import zlib
from collections import Counter, defaultdict
from types import CodeType

_NO_FALL_THROUGH = (
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE",
    "RERAISE",
)


class ControlFlow:
    """A function's control-flow graph. Its methods take offsets, as `frame.f_lasti` gives them."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._code = code
        self._steps = [each for each in bytecode if each.opname != "EXTENDED_ARG"]
        self._offsets = [each.offset for each in self._steps]
        self._next: dict[int, list[int]] = defaultdict(list)
        for index, step in enumerate(self._steps):
            if not step.opname.startswith(_NO_FALL_THROUGH):
                self._next[index].append(index + 1)
            if step.opcode in dis.hasjrel:
                self._next[index].append(self._starting_at(step.argval))
        for guarded in bytecode.exception_entries:  # type: ignore[attr-defined]  # not in the stubs
            for index in range(self._starting_at(guarded.start), self._starting_at(guarded.end)):
                self._next[index].append(self._starting_at(guarded.target))
        self._names = self._name_lines()
        self.loops = functools.cache(self._loops)
        self.calls_next = functools.cache(self._calls_next)

    def line(self, offset: int) -> str:
        """A name for the line at `offset` that outlasts edits of the other lines."""
        return self._names[_start_of(self._steps[self._running_at(offset)])[0]]

    def reads(self, offset: int) -> bool:
        """Whether `offset` asks an iterator for its next item."""
        return self._steps[self._running_at(offset)].opname == "FOR_ITER" or self.calls_next(offset)

    def always_passes(self, via: int, end: int | None) -> bool:
        """Whether each round of the loop that holds `via` and `end` runs `via` on its way there.

        With no such loop, that is asked of each call. With no `end`, the way leads to a return.
        """
        avoided = self._running_at(via)
        if end is None:
            reached = (self._steps[index].opname for index in self._reach(0, avoided))
            is_generator = self._code.co_flags & inspect.CO_GENERATOR  # it resumes in mid-way
            return not is_generator and not any(name.startswith("RETURN_") for name in reached)
        shared = self.loops(via).keys() & self.loops(end).keys()
        return self._running_at(end) not in self._reach(max(shared, default=0), avoided)

    def is_in_each_round(self, via: int, start: int) -> bool:
        """Whether the loop that holds both runs `via` between `start` and its next round."""
        if not (shared := self.loops(via).keys() & self.loops(start).keys()):
            return False
        head = max(shared)
        return head not in self._reach(self._running_at(start), self._running_at(via), head)

    def renews_variables(self, offset: int, end: int) -> bool:
        """Whether each round to `end` assigns all the variables that the line at `offset` reads."""
        line = _start_of(self._steps[self._running_at(offset)])[0]
        uses = (each for each in self._steps if _start_of(each)[0] == line)
        names = {
            name for each in uses for name in _variables(each, "LOAD") if name not in vars(builtins)
        }
        shared = self.loops(offset).keys() & self.loops(end).keys()
        renewed = {
            name
            for each in self._steps
            for name in _variables(each, "STORE")
            if name in names and _start_of(each)[0] != line
            if shared <= self.loops(each.offset).keys() and self.always_passes(each.offset, end)
        }
        return bool(shared and names) and names == renewed

    def counter(self, offset: int, loop: str) -> str | None:
        """The variable of `loop`, if that is a `for` statement around `offset`."""
        heads = (head for head, name in self.loops(offset).items() if name == loop)
        stored = (name for head in heads for name in _variables(self._steps[head + 1], "STORE"))
        return next(stored, None)

    def _loops(self, offset: int) -> dict[int, str]:
        """The names of the loops around `offset` by their first instruction, innermost first."""
        index = self._running_at(offset)
        heads = {to for at, targets in self._next.items() for to in targets if to <= min(at, index)}
        around = {
            head
            for head in heads
            if index in self._reach(head)
            and any(head in self._next[each] for each in self._reach(index, floor=head))
        }
        # A statement that ends in `break` never returns to the head.
        for head, step in enumerate(self._steps[: index + 1]):
            if step.opname == "FOR_ITER" and offset < step.argval:
                around.add(head)
        return {
            head: f"{self.line(self._offsets[head])}:{self._steps[head].opname}"
            for head in sorted(around, reverse=True)
        }

    def _calls_next(self, offset: int) -> bool:
        """Whether `offset` is in a call whose expression starts with the name `next`."""
        call = self._steps[self._running_at(offset)]
        names = (each for each in self._steps if each.argval == "next")
        return "CALL" in call.opname and _start_of(call) in map(_start_of, names)

    def _reach(self, start: int, avoided: int = -1, floor: int | None = None) -> set[int]:
        """The instructions that can follow `start` without going above it, or above `floor`."""
        floor = start if floor is None else floor
        reached, waiting = set(), [start]
        while waiting:
            index = waiting.pop()
            if index >= floor and index != avoided and index not in reached:
                reached.add(index)
                waiting += self._next.get(index, ())
        return reached

    def _name_lines(self) -> dict[int | None, str]:
        """Each line by its function, the variables that it uses, and how many lines did before."""
        variables: dict[int | None, set[str]] = defaultdict(set)
        for step in self._steps:
            is_variable = isinstance(step.argval, str) and step.opcode not in dis.hasconst
            variables[_start_of(step)[0]].update([step.argval] if is_variable else [])
        names, seen = {}, Counter[int]()
        for line, used in variables.items():
            digest = zlib.crc32(" ".join(sorted(used)).encode())
            names[line] = f"{self._code.co_qualname}:{digest:x}.{seen[digest]}"
            seen[digest] += 1
        return names

    def _starting_at(self, offset: int) -> int:
        return bisect.bisect_left(self._offsets, offset)

    def _running_at(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1


control_flow = functools.lru_cache(256)(ControlFlow)


def _variables(step: dis.Instruction, action: str) -> list[str]:
    """The variables that `step` loads or stores. Since Python 3.13 it may do two things."""
    if step.opcode not in (*dis.hasname, *dis.haslocal, *dis.hasfree):
        return []
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    actions = [each for each in step.opname.split("_") if each in ("LOAD", "STORE")]
    return [name for name, each in zip(names, actions, strict=False) if each == action]


def _start_of(step: dis.Instruction) -> tuple[int | None, int | None]:
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)
