"""Finding devices, reading models and compiling them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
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
from ctorch_npu_openvino.guards.bodies import TRUSTS_BODIES
from ctorch_npu_openvino.library import core, gate, reason
from ctorch_npu_openvino.metadata import Bounds, make_variables, written_inputs
from ctorch_npu_openvino.padding import real_entries
from ctorch_npu_openvino.ports import describe, partial_shape
from ctorch_npu_openvino.runner import OpenVinoRunner
from ctorch_npu_openvino.unconverted import UnconvertedFile

_PRECISION = "INFERENCE_PRECISION_HINT"
# How the reader words a failure that fixed input shapes may cure.
_NEEDS_SHAPES = re.compile(r"ONNX node.*\b(rank|static|dynamic)\b", re.DOTALL | re.IGNORECASE)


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
                return _source(path)
        except RuntimeError as error:
            if gate.is_forked:
                raise
            raise ValueError(
                f"{path} is damaged, incomplete, or not an ONNX or IR model that OpenVINO "
                f"supports: {reason(error)}"
            ) from None


class OpenVinoSource(ModelSource):
    def __init__(self, inputs: Sequence[Port], shaped: Callable[[Any], Any]) -> None:
        """`shaped` gives a model of its own for each list of input shapes."""
        self.inputs, self._shaped = inputs, shaped

    def outputs_for(self, input_shapes: Sequence[OpenShape]) -> Sequence[Port]:
        return describe(self._shaped(input_shapes).outputs)

    def real_entries(self, shapes: Sequence[Shape], padded: Sequence[Shape]) -> Sequence[Places]:
        return real_entries(self._shaped(shapes), self._shaped(padded))

    def compile(self, options: CompileOptions) -> OpenVinoExecutable:
        model = self._shaped(options.input_shapes)
        inputs, outputs = describe(model.inputs), describe(model.outputs)
        bounds, writes = Bounds(model), written_inputs(model)
        properties = _properties(options)
        guards = Guards(
            model,
            allows_float32=_PRECISION in options.properties,
            trusts_bodies=bool(properties.pop(TRUSTS_BODIES, False)),
        )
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
            writes,
            bool(model.get_variables()),
            guards,
            bounds,
        )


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


def _source(path: Path) -> OpenVinoSource:
    try:
        model = core().read_model(path)
    except RuntimeError as error:
        if not _NEEDS_SHAPES.search(str(error)):
            raise
        file = UnconvertedFile(path)
        source = OpenVinoSource(file.inputs, file.converted)
        source.needs_fixed_shapes = True
        return source
    make_variables(model)
    return OpenVinoSource(describe(model.inputs), partial(_reshaped, model, Bounds(model)))


def _reshaped(whole: Any, bounds: Bounds, shapes: Sequence[OpenShape]) -> Any:
    """A copy of a model, which shares its weights, for inputs of these shapes."""
    bounds.check(shapes)
    with gate:
        model = whole.clone()
        try:
            model.reshape(dict(enumerate(map(partial_shape, shapes))))
        except RuntimeError as error:
            raise ValueError(
                f"the model does not work on inputs of shapes {[*map(list, shapes)]}: "
                f"{reason(error)}"
            ) from None
    return model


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
