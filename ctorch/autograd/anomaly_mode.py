"""The switches for finding where a NaN comes from."""

from __future__ import annotations

from ctorch.frontend.autograd.anomaly import AnomalyDetector
from ctorch.frontend.autograd.observers import Observer, get_observers, set_observer

__all__ = ["detect_anomaly", "set_detect_anomaly"]


class detect_anomaly:
    """Within the block, a backward pass that meets a NaN raises, and says where it came from.

    The error names the op, its module and the line that called it. With `check_nan=False`, only
    other errors of the backward pass get that note. Every op waits for its device, so it is slow.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._detector = AnomalyDetector(check_nan)
        self._earlier: list[Observer | None] = []

    def __enter__(self) -> None:
        self._earlier.append(set_observer("anomaly", self._detector))

    def __exit__(self, *exception: object) -> None:
        set_observer("anomaly", self._earlier.pop())


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off by `mode`: from now on, or for a block if used as one.

    `check_nan` is as in `detect_anomaly`.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._earlier = set_observer("anomaly", AnomalyDetector(check_nan) if mode else None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_observer("anomaly", self._earlier)


def is_anomaly_enabled() -> bool:
    """Whether `detect_anomaly` is in force."""
    return "anomaly" in get_observers()
