"""A search along a line for a step that meets the strong Wolfe conditions.

It is algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization, with PyTorch's limits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctorch.frontend.tensor import Tensor

_DECREASE = 1e-4  # of what the first slope promises, a step must gain this much
_FLATNESS = 0.9  # of the first slope, it may keep this much
_MARGIN = 0.1  # a trial this near to an end of the bracket makes too little progress


class Point(NamedTuple):
    """The loss after a step along the line, with its gradient and its slope along the line."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, step: float, resolution: float, limit: int
) -> Point:
    """Return the best point after trying `step` and at most `limit` more.

    Steps that are closer together than `resolution` count as the same.
    """

    def is_too_high(point: Point) -> bool:
        return point.loss > start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_FLATNESS * start.slope

    last, point = start, evaluate(step)
    for trials in range(limit):  # go on until a minimum lies between the last two points
        if is_too_high(point) or (trials > 1 and point.loss >= last.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.step + 0.01 * (point.step - last.step)
        last, point = point, evaluate(_cubic_minimum(last, point, nearest, 10 * point.step))
    else:
        return start if start.loss <= point.loss else point

    best, other = (last, point) if last.loss <= point.loss else (point, last)
    has_stalled = False
    for _ in range(trials, limit):
        low, high = sorted([best.step, other.step])
        if high - low < resolution:
            break
        step, margin = _cubic_minimum(best, other, low, high), _MARGIN * (high - low)
        is_near_end = min(high - step, step - low) < margin
        if is_near_end and (has_stalled or step in (low, high)):
            step, is_near_end = min(max(step, low + margin), high - margin), False
        has_stalled, point = is_near_end, evaluate(step)
        if is_too_high(point) or point.loss >= best.loss:
            best, other = (best, point) if best.loss <= point.loss else (point, best)
        elif is_flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.step - best.step) >= 0 else other
    return best


def _cubic_minimum(one: Point, other: Point, low: float, high: float) -> float:
    """Return where in [low, high] the cubic through two points and their slopes is least."""
    left, right = sorted([one, other], key=lambda point: point.step)
    width = np.float64(right.step - left.step)
    with np.errstate(all="ignore"):  # a straight line has its minimum at infinity
        bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        root = np.sqrt(bend * bend - left.slope * right.slope)
        back = width * (right.slope + root - bend) / (right.slope - left.slope + 2 * root)
    return (low + high) / 2 if np.isnan(back) else min(max(float(right.step - back), low), high)
