"""What a file may demand of the process that reads it. The manual states these limits."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from ctorch.dispatch import Shape

MOST_NESTING = 1000
MOST_DIMENSIONS = 64  # NumPy's limit
MOST_JSON_BYTES = 100_000_000  # the safetensors library's limit for a header

VALUE_BYTES = 32  # what a step of a pickle, or an item of a copied collection, counts as

_MOST_EQUAL_HASHES = 100
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_OTHER_BYTES = bytes(set(range(256)) - {*_STEPS, ord('"')})


class UnreadableError(Exception):
    """Why a file is refused, worded to follow its name."""


def past_limit(demand: str) -> UnreadableError:
    """The refusal of a file that makes `demand`, which only a trusted one may."""
    return UnreadableError(
        f"{demand}, which is past the limit. If you trust the file, pass weights_only=False"
    )


class Allowance:
    """The bytes that reading may still spend on `purpose`. A trusted file's are infinite."""

    def __init__(self, purpose: str, limit: float) -> None:
        self._purpose = purpose
        self._limit = self._left = limit

    def spend(self, nbytes: int) -> None:
        self._left -= nbytes
        if self._left < 0:
            raise past_limit(f"expands to more than {self._limit} bytes of {self._purpose}")


class Limits:
    """The limits for one file of `size` bytes."""

    def __init__(self, size: int, *, is_trusted: bool) -> None:
        self._is_trusted = is_trusted
        slack = float("inf") if is_trusted else 0
        self.tensors = Allowance("tensors", slack + (64 << 20) + 100 * size)
        self.values = Allowance("Python values", slack + (8 << 20) + 64 * size)
        self._keys_by_hash: defaultdict[int, list[Any]] = defaultdict(list)

    def check_keys(self, keys: Iterable[Any]) -> None:
        """Refuse keys that would take a dict or set far longer to hash than they took to read."""
        for key in () if self._is_trusted else keys:
            if type(key) is str:  # its hash is cached, and cannot be foreseen
                continue
            self._spend_on_parts(key)
            rivals = self._keys_by_hash[hash(key)]
            if key not in rivals:
                rivals.append(key)
            if len(rivals) > _MOST_EQUAL_HASHES:
                raise past_limit(f"has over {_MOST_EQUAL_HASHES} keys with one hash")

    def _spend_on_parts(self, key: Any) -> None:
        # A hash visits a part once for each path that leads to it.
        pending = [key]
        while pending:
            part = pending.pop()
            if isinstance(part, tuple | frozenset):
                self.values.spend(VALUE_BYTES * len(part))
                pending.extend(part)
            elif isinstance(part, int):
                self.values.spend(part.bit_length() // 8)


def parse_json(text: bytes | bytearray) -> Any:
    """Parse `text` once its nesting is known to be safe, since the parser recurses in C."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if any(depth > MOST_NESTING for depth in accumulate(map(_STEPS.__getitem__, brackets))):
        raise UnreadableError(f"is damaged: its values nest more than {MOST_NESTING} deep")
    return json.loads(text.decode("utf-8-sig"))


def counts(values: object) -> Shape:
    """The sizes, strides or offsets that a file gives, if an array can have them."""
    if not (
        isinstance(values, list | tuple)
        and len(values) <= MOST_DIMENSIONS
        and all(type(each) is int and 0 <= each < 1 << 60 for each in values)
    ):
        raise UnreadableError("is damaged: a tensor has impossible sizes, strides or offsets")
    return tuple(values)
