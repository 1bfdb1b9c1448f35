"""The names that some Python code may read."""

from __future__ import annotations

import dis
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

_NAMING = frozenset({*dis.hasname, *dis.hasfree})
_NOISE = ("EXTENDED_ARG", "COPY", "SWAP", "PRECALL", "PUSH_NULL", "NOP")
# In the letters of `_letter`, what follows the name in `n += 1` and in `logs["loss"].append(x)`.
_TALLY = re.compile(r"([0']\[)*(0\+=|a)")
_BY_STRING = frozenset({"getattr", "hasattr", "setattr", "attrgetter", "methodcaller"})
_ALL_AT_ONCE = frozenset({"vars", "__dict__", "asdict", "astuple"})


@dataclass
class Uses:
    """Names, by what is done with them."""

    used: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # as methods
    tallied: set[str] = field(default_factory=set)  # counted up or appended to

    def update(self, other: Uses) -> None:
        for kind, names in vars(other).items():
            getattr(self, kind).update(names)

    def every(self) -> set[str]:
        return self.used | self.called | self.tallied


@dataclass
class Names:
    """Those of a function, and of the functions in it."""

    variables: Uses = field(default_factory=Uses)  # global, or of a closure
    attributes: Uses = field(default_factory=Uses)
    strings: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    reflects: bool = False  # whether it reads attributes without spelling their names
    takes_entropy: bool = False  # whether it makes a NumPy generator without a seed

    def update(self, other: Names) -> None:
        self.variables.update(other.variables)
        self.attributes.update(other.attributes)
        self.strings |= other.strings
        self.imports |= other.imports
        self.reflects |= other.reflects
        self.takes_entropy |= other.takes_entropy


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """A pattern that is not recognised is a use."""
    names, stores = Names(), set()
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _NOISE]
    letters = "".join(map(_letter, instructions))
    for position, instruction in enumerate(instructions):
        opname, name = instruction.opname, instruction.argval
        # What a constructor assigns, it assigns to an object that nobody has seen yet.
        is_new = opname == "STORE_ATTR" and code.co_name == "__init__"
        if instruction.opcode not in _NAMING or position in stores or is_new:
            continue
        uses = names.attributes if opname.endswith(("ATTR", "METHOD", "_FROM")) else names.variables
        if opname == "IMPORT_NAME":
            names.imports.add(name)
        elif _is_method(instruction):
            uses.called.add(name)
        elif tally := _TALLY.match(letters, position + 1):
            uses.tallied.add(name)
            stores.add(tally.end() - 1)
        elif opname != "MAKE_CELL":
            uses.used.add(name)
        if name == "getattr":
            names.reflects |= not re.match(r"[v.]+'[v.0']*\(", letters[position + 1 :])
        names.reflects |= name in _ALL_AT_ONCE
        names.takes_entropy |= name == "default_rng" and letters[position + 1] == "("
    _add_constants(names, code.co_consts)
    if not _BY_STRING.isdisjoint(names.variables.used | names.attributes.every()):
        names.attributes.used |= names.strings
    if "globals" in names.variables.used:
        names.variables.used |= names.strings
    return names


def _add_constants(names: Names, constants: Sequence[object]) -> None:
    for constant in constants:
        if isinstance(constant, CodeType):
            names.update(names_in(constant))
        elif isinstance(constant, tuple):
            _add_constants(names, constant)
        elif isinstance(constant, str):
            names.strings.add(constant)


def _is_method(instruction: dis.Instruction) -> bool:
    """Python 3.12 merged the two instructions, and marks a method in the argument's text."""
    is_marked = instruction.opname == "LOAD_ATTR" and "NULL|self" in instruction.argrepr
    return is_marked or instruction.opname == "LOAD_METHOD"


def _letter(instruction: dis.Instruction) -> str:
    """The instruction in one character, so that a regular expression can find an idiom."""
    opname, argument = instruction.opname, instruction.argval
    if opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "0" if type(argument) is int else "'"
    if opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return "a" if argument == "append" else "m" if _is_method(instruction) else "."
    if opname == "BINARY_OP":
        return {"+=": "+", "-=": "+", "[]": "["}.get(instruction.argrepr, "?")
    if opname.startswith(("LOAD", "STORE")):
        return "v" if opname.startswith("LOAD") else "="
    return {"BINARY_SUBSCR": "[", "CALL": "("}.get(opname, "?")
