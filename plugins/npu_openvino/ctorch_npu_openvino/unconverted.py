"""ONNX files that OpenVINO can convert only once their inputs' sizes are fixed.

An exporter writes `squeeze` of an open size as an `If`, whose result then has no known rank.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctorch.dispatch.inference import OpenShape
from ctorch_npu_openvino.library import gate, openvino, reason
from ctorch_npu_openvino.ports import describe, partial_shape


class UnconvertedFile:
    """A parsed ONNX file. Making one raises `RuntimeError` if the file is no such thing."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._manager = openvino().frontend.FrontEndManager()  # it keeps the library loaded
        self._frontend = self._manager.load_by_framework("onnx")
        self._parsed = self._frontend.load(path, enable_mmap=False)
        self.inputs = describe([self._parameter(place) for place in self._parsed.get_inputs()])

    def _parameter(self, place: Any) -> Any:
        parsed, name = self._parsed, place.get_names()[0]
        shape, element = parsed.get_partial_shape(place), parsed.get_element_type(place)
        return openvino().opset13.parameter(shape, element, name=name).output(0)

    def converted(self, shapes: Sequence[OpenShape]) -> Any:
        """The model for inputs of these shapes."""
        with self._lock, gate:
            try:
                for place, shape in zip(self._parsed.get_inputs(), shapes, strict=True):
                    self._parsed.set_partial_shape(place, partial_shape(shape))
                return self._frontend.convert(self._parsed)
            except Exception as error:  # The front end's errors share no other base.
                raise ValueError(
                    f"OpenVINO cannot convert {self._path} for inputs of shapes "
                    f"{[*map(list, shapes)]}: {reason(error)}"
                ) from None
