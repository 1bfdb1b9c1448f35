"""Reading a pickle, and checking each step of one that is not trusted."""

from __future__ import annotations

import pickle
import struct
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from typing import IO, Any, ClassVar, NoReturn

from ctorch.dispatch import device
from ctorch.frontend.core.size import Size
from ctorch.frontend.tensor import Tensor
from ctorch.io._limits import MOST_NESTING, VALUE_BYTES, UnreadableError, past_limit
from ctorch.io._pickling.gate import Gate, latin1
from ctorch.io._reading import Reading
from ctorch.nn.parameter import Parameter

Step = Callable[[Any], None]

_MARKED = 0  # all that follow the last mark, since `stack[-0:]` is the whole stack
_STEPS_PER_CHARGE = 256
_NOTE_BYTES = 128  # what it takes to remember a container's depth
_MOST_WAITING = 200_000  # values that no container holds yet; pickle adds them by the thousand


class Unpickler(pickle._Unpickler):
    """Resolves names through `gate`. A format's subclass resolves references to its tensors.

    It extends the unpickler written in Python, because only there can each step be checked.
    """

    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]
    readline: Callable[[], bytes]

    def __init__(self, file: IO[bytes], gate: Gate, reading: Reading) -> None:
        source = _Bounded(file)
        super().__init__(source, encoding=reading.encoding)
        self.read, self.readline, self._read_opcode = source.read, source.readline, file.read
        self.gate = gate
        self.reading = reading
        self._depths: dict[int, int] = {}  # by a container's id
        self._noted: list[object] = []  # those containers, so that each id stays its own
        self._spend = reading.limits.values.spend
        steps = _CHECKED if reading.weights_only else _TRUSTED
        self.dispatch = _Steps(steps)  # type: ignore[misc]

    def load(self) -> Any:
        """Read one pickle. Unlike pickle's own loop, this makes no Python call but each step's."""
        self.metastack, self.stack, self.proto = [], [], 0
        self.append = self.stack.append
        steps: Any = self.dispatch
        read, count = self._read_opcode, 0
        try:
            while True:
                for count in range(_STEPS_PER_CHARGE):  # noqa: B007 (the handler reads it)
                    steps[(read(1) or self.read(1))[0]](self)  # the second read raises
                self._spend(_STEPS_PER_CHARGE * VALUE_BYTES)
        except pickle._Stop as stop:  # type: ignore[attr-defined]
            self._spend(count * VALUE_BYTES)
            return stop.value

    def find_class(self, module: str, name: str) -> Any:
        return self.gate.find(f"{module}.{name}", partial(self.import_class, module, name))

    def import_class(self, module: str, name: str) -> Any:
        with self.reading.callers_code():
            return super().find_class(module, name)

    def _run_trusted(self, run: Step) -> None:
        """Take a step that runs the caller's own classes and functions."""
        with self.reading.callers_code():
            run(self)

    def build(self) -> None:
        """Give the object under the top of the stack the state on top of it."""
        _PLAIN[pickle.BUILD[0]](self)

    def _check_call(self, operands: list[Any]) -> None:
        function, arguments, *keywords = operands
        if self.gate.is_vouched(function) and type(arguments) is tuple:
            self._spend(sum(map(len, [arguments, *keywords])))
            return
        is_constructor = isinstance(function, type) and issubclass(function, Tensor)
        if (
            keywords
            or type(arguments) is not tuple
            or not self.gate.is_known(function)
            or (is_constructor and function is not Parameter)  # it would give unset memory
        ):
            _refuse("call", function)
        self._spend(4 * VALUE_BYTES + _copying_cost(arguments))
        if function in (dict, OrderedDict, Counter, tuple, set, frozenset, Size):
            self._check_collection(function, *arguments)
        elif not all(isinstance(each, _SCALARS.get(function, object)) for each in arguments):
            _refuse("call", function)

    def _check_collection(self, kind: type, items: Any = ()) -> None:
        if not isinstance(items, list | tuple | dict):
            _refuse("call", kind)
        if kind in (dict, OrderedDict) and not isinstance(items, dict):
            if not all(isinstance(pair, list | tuple) for pair in items):
                _refuse("call", kind)
            items = [key for key, _ in items]
        if kind is Size and not all(type(each) is int for each in items):
            _refuse("call", kind)
        if kind is not tuple:
            self.reading.limits.check_keys(items)

    def _check_target(self, target: object, kinds: Any) -> None:
        if not (isinstance(target, kinds) or self.gate.is_vouched(type(target))):
            _refuse("change", target)

    def check_state(self, target: Any, state: Any) -> None:
        """Refuse a `state` that an untrusted file may not give to `target`."""
        self._check_target(target, Tensor | OrderedDict)
        self._spend(_copying_cost((state,)))
        if not self.gate.is_vouched(type(target)):
            check_attributes(target, state)

    def _check_items(self, operands: list[Any], kind: type, count: int) -> None:
        target = self.metastack[-1][-1] if count == _MARKED else self.stack[-count - 1]
        if type(target) is not kind:
            self._check_target(target, kind)
        if kind is not list and operands:
            self.reading.limits.check_keys(operands[::2] if kind is dict else operands)

    def _note_nesting(self, operands: list[Any]) -> None:
        made, depths = self.stack[-1], self._depths
        depth = known = depths.get(id(made), 0)
        if not known:
            self._spend(_NOTE_BYTES)
            self._noted.append(made)
            depth = 1
        for each in operands:
            if (below := depths.get(id(each), 0)) >= depth:
                depth = below + 1
        if depth > MOST_NESTING:
            raise _too_deep()
        if depth != known:
            depths[id(made)] = depth

    def _load_empty_set(self) -> None:
        self._spend(sys.getsizeof(set()) - 64)  # even an empty one is large
        self.stack.append(set())

    def _load_bytearray(self) -> None:
        (length,) = struct.unpack("<Q", self.read(8))  # pickle would allocate it unseen
        self.stack.append(bytearray(self.read(length)))

    def _load_put(self) -> None:
        (index,) = struct.unpack("<I", struct.pack("<I", int(self.readline())))
        self.memo[index] = self.stack[-1]  # type: ignore[attr-defined]


def check_attributes(target: object, attributes: Any) -> None:
    """Refuse attributes that are no plain dict, or that Python itself would call."""
    if type(attributes) is not dict or not all(
        type(name) is str and not name.startswith("__") for name in attributes
    ):
        _refuse("change", target)


def _refuse(action: str, value: object) -> NoReturn:
    name = getattr(value, "__name__", None) if callable(value) else None
    subject = name if isinstance(name, str) else f"a {type(value).__name__}"
    raise pickle.UnpicklingError(
        f"load: the file tries to {action} {subject} in a way that no saved value needs"
    )


def _too_deep() -> UnreadableError:
    return past_limit(f"nests values more than {MOST_NESTING} deep")


def _copying_cost(values: tuple[Any, ...]) -> int:
    """What a call may spend on `values`, which a pickle can pass again and again for two bytes."""
    cost = len(values)
    for each in values:
        if isinstance(each, str | bytes | bytearray):
            cost += len(each)
        elif isinstance(each, list | tuple | dict):
            cost += VALUE_BYTES * len(each)
    return cost


class _Bounded:
    """Reads no more than `file` has, whatever length a pickle claims, and never less."""

    _PIECE_BYTES: ClassVar = 1 << 20

    def __init__(self, file: IO[bytes]) -> None:
        self._read, self.readline = file.read, file.readline

    def read(self, count: int) -> bytes:
        if count > self._PIECE_BYTES:
            starts = range(0, count, self._PIECE_BYTES)
            return b"".join(self.read(min(self._PIECE_BYTES, count - each)) for each in starts)
        content = self._read(count)
        if len(content) < count:
            raise UnreadableError("is truncated: it ends in the middle of a pickle")
        return content


class _Steps(dict[int, Step]):
    def __missing__(self, opcode: int) -> NoReturn:
        raise UnreadableError(f"is damaged: its pickle has the unexpected opcode {opcode:#04x}")


# The arguments that these may be given. Others could size a buffer, or be spelled out in an error.
_SCALARS: dict[Any, Any] = {
    bytes: str | bytes,
    bytearray: str | bytes,
    str: str,
    latin1: str,
    complex: float,
    device: str | int,
    Parameter: Tensor | bool,
}

_PLAIN: dict[int, Step] = dict(pickle._Unpickler.dispatch)
_STEPS = _PLAIN | {
    pickle.BUILD[0]: lambda unpickler: unpickler.build(),
    pickle.BYTEARRAY8[0]: Unpickler._load_bytearray,
    pickle.EMPTY_SET[0]: Unpickler._load_empty_set,
    pickle.FRAME[0]: lambda unpickler: unpickler.read(8),  # a hint for buffering
    pickle.PUT[0]: Unpickler._load_put,
}
_TRUSTED = _STEPS | {
    code: partial(Unpickler._run_trusted, run=_STEPS[code])
    for code in pickle.BUILD + pickle.REDUCE + pickle.NEWOBJ + pickle.NEWOBJ_EX
}


def _adding(kind: type, count: int) -> tuple[int, Any]:
    return count, lambda self, operands: self._check_items(operands, kind, count)


# The steps that put values into another: how many they take, and what to check of them first.
_COMPOSING: dict[bytes, tuple[int, Any]] = {
    pickle.TUPLE1: (1, None),
    pickle.TUPLE2: (2, None),
    pickle.TUPLE3: (3, None),
    pickle.TUPLE: (_MARKED, None),
    pickle.LIST: (_MARKED, None),
    pickle.DICT: (_MARKED, lambda self, items: self.reading.limits.check_keys(items[::2])),
    pickle.FROZENSET: (_MARKED, lambda self, items: self.reading.limits.check_keys(items)),
    pickle.APPEND: _adding(list, 1),
    pickle.APPENDS: _adding(list, _MARKED),
    pickle.SETITEM: _adding(dict, 2),
    pickle.SETITEMS: _adding(dict, _MARKED),
    pickle.ADDITEMS: _adding(set, _MARKED),
    pickle.BUILD: (1, lambda self, _: self.check_state(*self.stack[-2:])),
    pickle.REDUCE: (2, Unpickler._check_call),
    pickle.NEWOBJ: (2, Unpickler._check_call),
    pickle.NEWOBJ_EX: (3, Unpickler._check_call),
}
_OPENING = (pickle.MARK, pickle.EMPTY_LIST, pickle.EMPTY_DICT, pickle.EMPTY_SET)
# These call or find something by another route, and `save` never writes them.
_BARRED = (pickle.INST, pickle.OBJ, pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.READONLY_BUFFER)


def _opening(run: Step) -> Step:
    def step(unpickler: Unpickler) -> None:
        if len(unpickler.metastack) > 2 * MOST_NESTING:
            raise _too_deep()
        if len(unpickler.stack) > _MOST_WAITING:
            raise past_limit(f"nests or gathers more than {_MOST_WAITING} containers at once")
        run(unpickler)

    return step


def _checked(opcode: bytes, run: Step) -> Step:
    if opcode not in _COMPOSING:
        return _opening(run) if opcode in _OPENING else run
    count, check = _COMPOSING[opcode]

    def step(unpickler: Unpickler) -> None:
        operands = unpickler.stack[-count:]
        if check:
            check(unpickler, operands)
        run(unpickler)
        unpickler._note_nesting(operands)

    return step


_CHECKED = {
    code: _checked(bytes([code]), run)
    for code, run in _STEPS.items()
    if bytes([code]) not in _BARRED
}
