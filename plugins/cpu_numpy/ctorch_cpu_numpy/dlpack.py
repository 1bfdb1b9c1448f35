"""DLPack through NumPy, which owns every capsule. The floats it lacks travel as integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, bfloat16, dtype_from_numpy, int8, int16
from ctorch.dispatch.dlpack import Capsule
from ctorch.dispatch.dtypes import FLOAT8_DTYPES
from ctorch_cpu_numpy.memory import borrowed

_CARRIERS = {bfloat16: int16, **dict.fromkeys(FLOAT8_DTYPES, int8)}


def export_array(array: HostArray, max_version: tuple[int, int] | None) -> Any:
    element = dtype_from_numpy(array.dtype)
    if element not in _CARRIERS:
        return array.__dlpack__(max_version=max_version)
    capsule = array.view(_CARRIERS[element].numpy).__dlpack__(max_version=max_version)
    Capsule(capsule).dtype = element
    return capsule


def import_array(capsule: Capsule) -> HostArray:
    element, is_legacy = capsule.dtype, capsule.is_legacy
    capsule.dtype = _CARRIERS.get(element, element)
    try:
        array = np.from_dlpack(capsule)
    except Exception:
        capsule.dtype = element  # its owner may yet offer it to another library
        raise
    # NumPy takes a legacy capsule's memory for read-only; every other consumer may write to it.
    return (borrowed(array, writable=True) if is_legacy else array).view(element.numpy)
