"""Finding devices, reading models and compiling them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ctorch.dispatch import DeviceUnavailableError, registry
from ctorch.dispatch.inference import CompileOptions, Executable, ModelCompiler, ModelSource
from ctorch_npu_openvino.library import core, gate, openvino, reason
from ctorch_npu_openvino.ports import describe
from ctorch_npu_openvino.runner import OpenVinoRunner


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
        self._model = model
        self.inputs = describe(model.inputs)

    def compile(self, options: CompileOptions) -> OpenVinoExecutable:
        shapes = options.input_shapes
        try:
            with gate:
                self._model.reshape(
                    {i: openvino().PartialShape(list(shape)) for i, shape in enumerate(shapes)}
                )
        except RuntimeError as error:
            raise ValueError(
                f"the model does not work on inputs of shapes {[*map(list, shapes)]}: "
                f"{reason(error)}"
            ) from None
        try:
            with gate:
                compiled = core().compile_model(self._model, options.device, _properties(options))
        except RuntimeError as error:
            raise RuntimeError(
                f"OpenVINO cannot compile the model for {options.device}: {reason(error)}"
            ) from None
        return OpenVinoExecutable(self._model, compiled)


class OpenVinoExecutable(Executable):
    def __init__(self, model: Any, compiled: Any) -> None:
        self._compiled = compiled
        self.inputs = describe(model.inputs)
        self.outputs = describe(model.outputs)
        self.optimal_request_count = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self.loaded_from_cache = compiled.get_property("LOADED_FROM_CACHE")

    def create_runner(self) -> OpenVinoRunner:
        with gate:
            return OpenVinoRunner(self._compiled, self.outputs)


def _family(target: str) -> str:
    return target.partition(".")[0]


def _properties(options: CompileOptions) -> dict[str, Any]:
    chosen: dict[str, Any] = {"PERFORMANCE_HINT": options.performance.upper()}
    if options.cache_dir is not None:
        chosen["CACHE_DIR"] = str(options.cache_dir)
    if _family(options.device) == "CPU":
        chosen["INFERENCE_NUM_THREADS"] = registry.get_num_threads()
        if "INFERENCE_PRECISION_HINT" not in options.properties:
            # Left alone, OpenVINO computes in bfloat16 wherever the processor can.
            chosen |= {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    return chosen | dict(options.properties)
