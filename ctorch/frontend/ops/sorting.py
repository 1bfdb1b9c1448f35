"""Putting elements in order."""

from __future__ import annotations

from ctorch.dispatch import Spec, int64
from ctorch.frontend.schema import Operation

# Ascending and stable, with NaN last.
ARGSORT = Operation(
    "argsort(input; dim)", lambda input, dim: Spec.dense(input.shape, int64), gradient=()
)
