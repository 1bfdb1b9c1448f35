"""The one table of sample calls. Each module here lists a family's in its `SAMPLES`."""

from __future__ import annotations

import importlib
import pkgutil

from ctorch.testing._sample import Sample


def all_samples() -> list[Sample]:
    families = (family.name for family in pkgutil.iter_modules(__path__))
    modules = (importlib.import_module(f"{__name__}.{name}") for name in families)
    return [sample for module in modules for sample in module.SAMPLES]
