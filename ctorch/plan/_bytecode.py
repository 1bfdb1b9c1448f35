"""The names that some Python code may read."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

_NAMING = frozenset({*dis.hasname, *dis.hasfree})
_BOOKKEEPING = ("COPY", "SWAP", "BINARY_SUBSCR", "LOAD_CONST", "LOAD_SMALL_INT")
_LOGGING = ("append", "add")


@dataclass
class Names:
    """Globals, closure variables and attributes, by how they are used."""

    used: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # as methods
    tallied: set[str] = field(default_factory=set)  # as in `n += 1` and `log.append(x)`
    strings: set[str] = field(default_factory=set)

    def update(self, other: Names) -> None:
        for kind, names in vars(other).items():
            getattr(self, kind).update(names)

    def __len__(self) -> int:
        return sum(map(len, vars(self).values()))

    def __contains__(self, name: object) -> bool:
        return name in self.used or name in self.called or name in self.tallied


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Those of `code` and of the functions in it. A pattern that is not recognised is a use."""
    names, stores = Names(), set()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        is_access = instruction.opname.startswith(("LOAD", "STORE", "DELETE"))
        if not (is_access and instruction.opcode in _NAMING) or position in stores:
            continue
        following = instructions[position + 1 : position + 12]
        if _is_method(instruction):
            names.called.add(instruction.argval)
        elif following and _is_method(following[0]) and following[0].argval in _LOGGING:
            names.tallied.add(instruction.argval)
        elif length := _increment(following):
            names.tallied.add(instruction.argval)
            stores.add(position + length)
        else:
            names.used.add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names.update(names_in(constant))
        elif isinstance(constant, str):
            names.strings.add(constant)
    if not names.used.isdisjoint(("getattr", "hasattr", "setattr")):
        names.used |= names.strings
    return names


def _is_method(instruction: dis.Instruction) -> bool:
    """Python 3.12 merged the two instructions, and marks a method in the argument's text."""
    is_marked = instruction.opname == "LOAD_ATTR" and "NULL|self" in instruction.argrepr
    return is_marked or instruction.opname == "LOAD_METHOD"


def _increment(following: Sequence[dis.Instruction]) -> int:
    """How many instructions add a constant to what was just loaded and store it; else 0."""
    has_added = False
    for length, instruction in enumerate(following, 1):
        if instruction.opname.startswith("STORE"):
            return length if has_added and "FAST" not in instruction.opname else 0
        if instruction.opname == "BINARY_OP" and instruction.argrepr in ("+=", "[]"):
            has_added |= instruction.argrepr == "+="
        elif instruction.opname not in _BOOKKEEPING:
            break
    return 0
