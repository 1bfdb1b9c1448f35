"""Time single ops on 4x4 float32 tensors beside PyTorch: this is all framework overhead."""

from __future__ import annotations

import statistics
import timeit
from types import ModuleType

import torch

import ctorch

STATEMENTS = {
    "add": "a + b",
    "mul": "a * b",
    "mul by a number": "a * 2.0",
    "mul as a function": "library.mul(a, b)",
    "index": "a[1]",
    "slice": "a[1:3]",
    "view": "a.view(16)",
    "sum": "a.sum()",
    "sum over a dim": "a.sum(0)",
}
CALLS, ROUNDS = 2_000, 25


def timer(framework: ModuleType, statement: str, requires_grad: bool) -> timeit.Timer:
    operands = {name: framework.rand(4, 4, requires_grad=requires_grad) for name in "ab"}
    return timeit.Timer(statement, globals={"library": framework, **operands})


def microseconds(statement: str, requires_grad: bool) -> list[float]:
    """The best time of each framework. They take turns, so that noise meets both."""
    timers = [timer(framework, statement, requires_grad) for framework in (ctorch, torch)]
    rounds = [[each.timeit(CALLS) for each in timers] for _ in range(ROUNDS)]
    return [min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True)]


def main() -> None:
    print(f"{'microseconds':28}{'ctorch':>8}{'PyTorch':>9}{'ratio':>7}")
    ratios = []
    for requires_grad in (False, True):
        for name, statement in STATEMENTS.items():
            ours, theirs = microseconds(statement, requires_grad)
            ratios.append(ours / theirs)
            label = name + ", recording" * requires_grad
            print(f"{label:28}{ours:8.2f}{theirs:9.2f}{ratios[-1]:7.2f}")
    print(f"geometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
