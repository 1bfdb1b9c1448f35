"""Exporting a model as standard ONNX. This needs the `onnx` package."""

from importlib.util import find_spec as _find_spec

if _find_spec("onnx") is None:
    raise ModuleNotFoundError(
        "exporting to ONNX needs the onnx package; run: pip install onnx", name="onnx"
    )

from ctorch.onnx._assembling import ONNXProgram
from ctorch.onnx._export import TrainingMode, export
from ctorch.onnx._graph import ExportError

__all__ = ["ExportError", "ONNXProgram", "TrainingMode", "export"]
