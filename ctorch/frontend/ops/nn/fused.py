"""What the shape rules of the fused ops share."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.dispatch import Spec


def check_saved(given: Sequence[Spec], results: Sequence[Spec]) -> None:
    """Raise unless a backward op's gradients and saved tensors match the forward op's results."""
    found, expected = ([(spec.shape, spec.dtype) for spec in each] for each in (given, results))
    if found != expected:
        raise RuntimeError(f"got {found} where the forward op gives {expected}")
