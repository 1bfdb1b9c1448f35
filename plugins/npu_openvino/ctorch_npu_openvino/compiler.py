"""Finding devices, reading models and compiling them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctorch.dispatch import DeviceUnavailableError, Shape, registry
from ctorch.dispatch.inference import (
    CompileOptions,
    Executable,
    ModelCompiler,
    ModelSource,
    OpenShape,
    Places,
    Port,
)
from ctorch_npu_openvino.cache import verified_cache
from ctorch_npu_openvino.guards import Guards
from ctorch_npu_openvino.library import core, gate, openvino, reason
from ctorch_npu_openvino.metadata import Bounds, make_variables, written_inputs
from ctorch_npu_openvino.padding import real_entries
from ctorch_npu_openvino.ports import describe
from ctorch_npu_openvino.runner import OpenVinoRunner

_PRECISION = "INFERENCE_PRECISION_HINT"


class OpenVinoCompiler(ModelCompiler):
    usage = (
        "Keep the tensors on the CPU, and serve a trained model with "
        "ctorch.npu.compile(model, example_inputs), or a file with ctorch.npu.CompiledModel(path)"
    )

    def targets(self) -> list[str]:
        return list(core().available_devices)

    def device_count(self) -> int:
        return sum(_family(target) == "NPU" for target in self.targets())

    def resolve(self, device: str) -> str:
        # Only listed devices pass: OpenVINO's AUTO, HETERO and MULTI would swap one in silently.
        name, targets = device.upper().replace(":", "."), self.targets()
        if name in targets or name in map(_family, targets):
            return name
        if name.removesuffix(".0") in targets:
            return name.removesuffix(".0")
        driver = " An Intel NPU needs Intel's NPU driver." if _family(name) == "NPU" else ""
        raise DeviceUnavailableError(
            f"there is no device {device!r} on this machine; OpenVINO found "
            f"{', '.join(targets) or 'none'}.{driver} To use another device, name it, as in "
            "device='CPU'"
        )

    def runs_open_sizes(self, target: str) -> bool:
        return _family(target) in ("CPU", "GPU")

    def read(self, path: Path) -> OpenVinoSource:
        try:
            with gate:
                return OpenVinoSource(core().read_model(path))
        except RuntimeError as error:
            if gate.is_forked:
                raise
            raise ValueError(
                f"{path} is damaged, incomplete, or not an ONNX or IR model that OpenVINO "
                f"supports: {reason(error)}"
            ) from None


class OpenVinoSource(ModelSource):
    def __init__(self, model: Any) -> None:
        make_variables(model)
        self._model, self._bounds, self._writes = model, Bounds(model), written_inputs(model)
        self.inputs = describe(model.inputs)

    def outputs_for(self, input_shapes: Sequence[OpenShape]) -> Sequence[Port]:
        return describe(self._reshaped(input_shapes).outputs)

    def real_entries(self, shapes: Sequence[Shape], padded: Sequence[Shape]) -> Sequence[Places]:
        return real_entries(self._reshaped(shapes), self._reshaped(padded))

    def compile(self, options: CompileOptions) -> OpenVinoExecutable:
        model = self._reshaped(options.input_shapes)
        inputs, outputs = describe(model.inputs), describe(model.outputs)
        guards = Guards(model, allows_float32=_PRECISION in options.properties)
        properties = _properties(options)
        cache_dir = properties.pop("CACHE_DIR", options.cache_dir)
        settings = options.device, options.performance
        try:
            with verified_cache(cache_dir, model, settings) as caching, gate:
                compiled = core().compile_model(model, options.device, properties | caching)
        except RuntimeError as error:
            raise RuntimeError(
                f"OpenVINO cannot compile the model for {options.device}: {reason(error)}"
            ) from None
        return OpenVinoExecutable(
            compiled,
            inputs,
            outputs,
            self._writes,
            bool(model.get_variables()),
            guards,
            self._bounds,
        )

    def _reshaped(self, shapes: Sequence[OpenShape]) -> Any:
        """A copy of the model, which shares its weights, for inputs of these shapes."""
        self._bounds.check(shapes)
        sizes = [[-1 if size is None else size for size in shape] for shape in shapes]
        with gate:
            model = self._model.clone()
            try:
                model.reshape(dict(enumerate(map(openvino().PartialShape, sizes))))
            except RuntimeError as error:
                raise ValueError(
                    f"the model does not work on inputs of shapes {sizes}: {reason(error)}"
                ) from None
        return model


@dataclass(eq=False)
class OpenVinoExecutable(Executable):
    _compiled: Any
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    written_inputs: Sequence[int] = field()
    has_state: bool = field()
    _guards: Guards
    _bounds: Bounds

    def __post_init__(self) -> None:
        self.optimal_request_count = self._compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self.loaded_from_cache = self._compiled.get_property("LOADED_FROM_CACHE")

    def create_runner(self) -> OpenVinoRunner:
        with gate:
            return OpenVinoRunner(self._compiled, self._guards, self._bounds)


def _family(target: str) -> str:
    return target.partition(".")[0]


def _properties(options: CompileOptions) -> dict[str, Any]:
    chosen: dict[str, Any] = {"PERFORMANCE_HINT": options.performance.upper()}
    if _family(options.device) == "CPU":
        chosen["INFERENCE_NUM_THREADS"] = registry.get_num_threads()
        # Its fuser of pointwise ops gets some long chains wrong, above all on AVX2.
        chosen["SNIPPETS_MODE"] = "DISABLE"
        if options.properties.get(_PRECISION, "f32") == "f32":
            # Left alone, OpenVINO computes in bfloat16 wherever the processor can, and rounds the
            # activations of quantized layers to 8 bits.
            chosen |= {_PRECISION: "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    return chosen | dict(options.properties)
