"""Checking that the second run of a checkpointed region has repeated the first.

No search finds every source of change: a generator may be made on the spot, and a region may read
the time or a counter. Whatever it is, it shows in the results, or in a constant that ops saved.
"""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.dispatch import float32
from ctorch.frontend.autograd.graph import Dropped, Packed, Saved
from ctorch.frontend.calling.limits import finfo
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import changed_mode, get_mode
from ctorch.frontend.core.wrappers import WrapperKey
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.shape.pairs import paired
from ctorch.frontend.tensor import Tensor

_MOST_ELEMENTS = 4096
_TOLERANCE = 1e-6  # samples are compared in float32
_AUTOCAST_TOLERANCE = 0.02  # a few roundings in bfloat16
_DIFFERENT = (
    "checkpoint: the function gave other values the second time, so its gradient would be wrong. "
    "It reads something that changes, such as an unseeded generator of NumPy, the time or a buffer "
    "that it updates. Compute that outside and pass it in, or accept it with "
    "determinism_check='none'"
)


class Samples:
    """Some elements of a run's differentiable `results`, and of the constants among `saved`."""

    def __init__(self, results: Sequence[Tensor], saved: Sequence[Saved]) -> None:
        self._least_tolerance = _AUTOCAST_TOLERANCE if get_mode().autocast else _TOLERANCE
        with changed_mode(grad=False):
            self._taken = {
                place: (_sample(each), each._version_counter)
                for place, each in _checked(results, saved).items()
            }

    def check(self, results: Sequence[Tensor], saved: Sequence[Saved]) -> None:
        """Raise if another run's differ by more than rounding, which kernels need not repeat."""
        verdicts: dict[object, Tensor] = {}  # by device, so that each is waited for once
        with changed_mode(grad=False):
            for place, each in _checked(results, saved).items():
                first, counter = self._taken.get(place, (None, None))
                if first is None or counter is each._version_counter:  # it was not computed again
                    continue
                second = _sample(each)
                if second.shape != first.shape:
                    raise RuntimeError(_DIFFERENT)
                tolerance = max(finfo(each.dtype).eps ** 0.5, self._least_tolerance)
                differs = (first - second).abs().sum() > first.abs().sum() * tolerance
                earlier = verdicts.get(each.device)
                verdicts[each.device] = differs if earlier is None else earlier | differs
            for differs in verdicts.values():
                require(~differs, _DIFFERENT)


def _checked(results: Sequence[Tensor], saved: Sequence[Saved]) -> dict[int, Tensor]:
    """The tensors to compare, by their place in `saved`, or from -1 down in `results`."""
    found = {-n: each for n, each in enumerate(results, 1) if each.requires_grad}
    for place, value in enumerate(saved):
        if value.history is None and type(value.handle) not in (Dropped, Packed):
            found[place] = handles.wrap(value.handle, value.key, value.counter)
    return {
        place: each
        for place, each in found.items()
        if each.dtype.is_differentiable and type(each._key) is not WrapperKey and each.numel()
    }


def _sample(tensor: Tensor) -> Tensor:
    """A copy of an even grid of elements, with zeros for those that are not finite."""
    part = tensor.detach()
    while part.numel() > _MOST_ELEMENTS:
        longest = max(range(part.ndim), key=part.shape.__getitem__)
        part = part[(*[slice(None)] * longest, slice(None, None, 3))]
    part = paired(part) if part.is_complex() else part
    return part.to(float32).nan_to_num(0.0, 0.0, 0.0)
