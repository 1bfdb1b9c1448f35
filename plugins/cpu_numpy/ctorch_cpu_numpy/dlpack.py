"""DLPack through NumPy, which owns every capsule. It lacks bfloat16, so that travels as int16."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, bfloat16, dtype_from_numpy, int16
from ctorch.dispatch.dlpack import Capsule
from ctorch_cpu_numpy.memory import borrowed


def export_array(array: HostArray, max_version: tuple[int, int] | None) -> Any:
    if dtype_from_numpy(array.dtype) is not bfloat16:
        return array.__dlpack__(max_version=max_version)
    capsule = array.view(np.int16).__dlpack__(max_version=max_version)
    Capsule(capsule).dtype = bfloat16
    return capsule


def import_array(capsule: Capsule) -> HostArray:
    element, is_legacy = capsule.dtype, capsule.is_legacy
    if element is bfloat16:
        capsule.dtype = int16
    try:
        array = np.from_dlpack(capsule)
    except Exception:
        capsule.dtype = element  # its owner may yet offer it to another library
        raise
    # NumPy takes a legacy capsule's memory for read-only; every other consumer may write to it.
    return (borrowed(array, writable=True) if is_legacy else array).view(element.numpy)
