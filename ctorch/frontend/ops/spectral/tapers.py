"""Windows for spectral analysis and filter design. The host computes them, in float64.

A symmetric window (`sym`) suits filters. A periodic one is the symmetric window of one more point,
without the last, and suits `stft`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Unpack

import numpy as np

from ctorch.dispatch import HostArray
from ctorch.frontend.core import handles
from ctorch.frontend.ops.creation import Options, finished, placement

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# Maps each point's distance from the centre, and the distance of the ends, to the point's weight.
Profile = Callable[[HostArray, float], HostArray]

_BLACKMAN = (0.42, 0.5, 0.08)
_NUTTALL = (0.3635819, 0.4891775, 0.1365995, 0.0106411)


def _window(
    caller: str,
    count: int,
    sym: bool,
    profile: Profile,
    options: Options,
    *,
    error: type[Exception] = ValueError,
) -> Tensor:
    element, where = placement(caller, options)
    if operator.index(count) < 0 or not element.is_floating_point:
        raise error(
            f"{caller}: needs a length of at least 0 and a float dtype, got {count} and "
            f"{element.name}"
        )
    reach = (count - 1 if sym else count) / 2
    weights = profile(np.arange(count) - reach, reach) if count > 1 else np.ones(count)
    return finished(handles.Tensor._from_data(weights, element, where), options)


def _cosines(weights: Sequence[float]) -> Profile:
    return lambda at, reach: np.cos(np.outer(at * np.pi / reach, range(len(weights)))) @ weights


def _triangle(at: HostArray, reach: float) -> HostArray:
    return 1 - abs(at) / reach


def _bessel(beta: float) -> Profile:
    return lambda at, reach: np.i0(beta * np.sqrt(1 - (at / reach) ** 2)) / np.i0(beta)


def _check_positive(caller: str, name: str, value: float) -> None:
    if value <= 0:
        raise ValueError(f"{caller}: {name} must be positive, got {value}")


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle of `M` points that is zero at the ends.

    The arguments are those of `hann`.
    """
    return _window("bartlett", M, sym, _triangle, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's window of `M` points. The arguments are those of `hann`."""
    return _window("blackman", M, sym, _cosines(_BLACKMAN), options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Half a period of a cosine, in `M` points. The arguments are those of `hann`."""
    return _window(
        "cosine", M, sym, lambda at, reach: np.cos(np.pi * at / (2 * reach + 1)), options
    )


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """`exp(-abs(n - center) / tau)` for n below `M`. Only a periodic window can move its centre.

    By default `center` is the middle. `sym` and the other keywords are as for `hann`.
    """
    _check_positive("exponential", "tau", tau)
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window takes no center; pass sym=False")

    def decay(at: HostArray, reach: float) -> HostArray:
        return np.exp(-abs(at if center is None else at + reach - center) / tau)

    return _window("exponential", M, sym, decay, options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell curve of `M` points, whose standard deviation is `std` points.

    `sym` and the other keywords are as for `hann`.
    """
    _check_positive("gaussian", "std", std)
    return _window("gaussian", M, sym, lambda at, _: np.exp(-((at / std) ** 2) / 2), options)


def general_cosine(
    M: int, *, a: Sequence[float], sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A sum of cosines of 0, 1, 2 ... periods about the centre of `M` points, weighted by `a`.

    `sym` and the other keywords are as for `hann`.
    """
    if not (weights := list(a)):
        raise ValueError("general_cosine: a must hold at least one weight")
    return _window("general_cosine", M, sym, _cosines(weights), options)


def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`general_cosine` with the weights `alpha` and `1 - alpha`.

    `M`, `sym` and the other keywords are as for `hann`.
    """
    return _window("general_hamming", M, sym, _cosines([alpha, 1 - alpha]), options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Hamming's window of `M` points. The arguments are those of `hann`."""
    return _window("hamming", M, sym, _cosines([0.54, 0.46]), options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Hann's window of `M` points: a raised cosine that is zero at the ends.

    With `sym` it is symmetric, as filter design needs. Otherwise it is periodic, for spectral
    analysis: the window of `M + 1` points without its last. The other keywords are those of
    `ctorch.zeros`.
    """
    return _window("hann", M, sym, _cosines([0.5, 0.5]), options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window of `M` points, which a larger `beta` makes narrower.

    `sym` and the other keywords are as for `hann`.
    """
    if beta < 0:
        raise ValueError(f"kaiser: beta cannot be negative, got {beta}")
    return _window("kaiser", M, sym, _bessel(beta), options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Nuttall's four-term window of `M` points. The arguments are those of `hann`."""
    return _window("nuttall", M, sym, _cosines(_NUTTALL), options)


# The spellings in `ctorch` itself, which are periodic by default.


def _classic(caller: str, count: int, periodic: bool, profile: Profile, options: Options) -> Tensor:
    return _window(caller, count, not periodic, profile, options, error=RuntimeError)


def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A triangle that is zero at the ends. The arguments are those of `hann_window`."""
    return _classic("bartlett_window", window_length, periodic, _triangle, options)


def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Blackman's window. The arguments are those of `hann_window`."""
    return _classic("blackman_window", window_length, periodic, _cosines(_BLACKMAN), options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """Hamming's window: `alpha`, plus `beta` times one period of a cosine about the centre.

    The other arguments are those of `hann_window`.
    """
    return _classic("hamming_window", window_length, periodic, _cosines([alpha, beta]), options)


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Hann's window of `window_length` points: a raised cosine that is zero at the ends.

    If `periodic`, as suits `stft`, it is the symmetric window of one more point without its last.
    The keywords are those of `zeros`.
    """
    return _classic("hann_window", window_length, periodic, _cosines([0.5, 0.5]), options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """Kaiser's window, which a larger `beta` makes narrower.

    The other arguments are those of `hann_window`.
    """
    return _classic("kaiser_window", window_length, periodic, _bessel(beta), options)
