"""Exporting a model as standard ONNX. This needs the `onnx` package."""

import typing as _typing
from importlib.util import find_spec as _find_spec

__all__ = ["ExportError", "ONNXProgram", "TrainingMode", "export"]

if _typing.TYPE_CHECKING or _find_spec("onnx") is not None:
    from ctorch.onnx._assembling import ONNXProgram
    from ctorch.onnx._export import TrainingMode, export
    from ctorch.onnx._graph import ExportError
else:
    # Libraries import this module whether or not they export, so only its use may fail.
    def __getattr__(name):
        if name in __all__:
            raise ModuleNotFoundError(
                "exporting to ONNX needs the onnx package; run: pip install onnx", name="onnx"
            )
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
