"""Running an exported model in both runtimes, and comparing it with eager ctorch."""

import json
import os

import numpy as np
import onnx

import ctorch
from ctorch.onnx._ports import named_tensors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def tensors_in(tree):
    return [tensor for _, tensor in named_tensors("", tree)]


def in_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    pairs = zip(session.get_inputs(), tensors_in(inputs), strict=True)
    state = json.loads(session.get_modelmeta().custom_metadata_map.get("ctorch.state", "{}"))
    wanted = [port.name for port in session.get_outputs() if port.name not in state]
    return session.run(wanted, {port.name: each.numpy(force=True).copy() for port, each in pairs})


def in_openvino(path, inputs):
    tensors = tensors_in(inputs)
    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    shapes = [each.shape for each in tensors]
    model = ctorch.npu.CompiledModel(path, "CPU", input_shapes=shapes, properties=exact)
    return [each.numpy() for each in tensors_in(model(*tensors))]


BOTH = (in_onnx_runtime, in_openvino)


def assert_matches(path, model, inputs, runtimes=BOTH, rtol=0.0, atol=1e-4):
    """The file passes the checker, and gives what `model` does."""
    onnx.checker.check_model(path, full_check=True)
    results = [run(path, inputs) for run in runtimes]  # first, in case the model writes to an input
    with ctorch.no_grad():
        expected = [each.numpy(force=True) for each in tensors_in(model(*inputs))]
    for run, found in zip(runtimes, results, strict=True):
        for ours, theirs in zip(expected, found, strict=True):
            assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype), run.__name__
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(theirs, ours, rtol, atol, err_msg=run.__name__)
            else:
                np.testing.assert_array_equal(theirs, ours, err_msg=run.__name__)


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]
