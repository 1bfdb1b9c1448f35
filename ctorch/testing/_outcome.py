"""What a case of the conformance suite finds, and what a vendor asks it to leave out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from ctorch.dispatch import OPS, dtype
from ctorch.dispatch.dtypes import KNOWN_DTYPES

# What the suite checks besides ops.
FEATURES = ("copies", "dlpack", "streams", "plans")


class Fault(NamedTuple):
    """A breach of the contract. `culprit` is an op or a feature, or None if it is not known."""

    culprit: str | None
    text: str
    is_missing: bool = False  # whether the fault is that a required op has no kernel


@dataclass
class Outcome:
    """The faults of a case, its compared calls by op, and why any of its samples were skipped."""

    faults: list[Fault] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)
    skipped: dict[str, str] = field(default_factory=dict)


class Skips:
    """Reasons by pattern. A pattern is `name` or `name:dtype`, with a shell's wildcards."""

    def __init__(self, reasons: Mapping[str, str] | None) -> None:
        if not isinstance(reasons, Mapping | None):
            raise TypeError(f"skips: expected a dict such as {{'tanh': 'why'}}, got {reasons!r}")
        self._reasons: dict[tuple[str, dtype], str] = {}
        for pattern, reason in (reasons or {}).items():
            names, _, dtypes = pattern.partition(":")
            matches = [
                (name, element)
                for name in (*OPS, *FEATURES)
                for element in KNOWN_DTYPES
                if fnmatchcase(name, names) and fnmatchcase(element.name, dtypes or "*")
            ]
            if not matches:
                raise ValueError(
                    f"skips: {pattern!r} matches nothing. Write NAME or NAME:DTYPE, where NAME is "
                    f"an op that `ctorch kernels` lists, or one of {', '.join(FEATURES)}"
                )
            self._reasons |= dict.fromkeys(matches, f"{pattern}: {reason}")

    def reason(self, name: str, element: dtype) -> str | None:
        """Why the op or feature `name` must not run in a dtype, or None if it may."""
        return self._reasons.get((name, element))
