"""Small ONNX and IR models, written without ctorch's exporter."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ctorch_npu_openvino.library import openvino

node = helper.make_node


def port(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def write(path, nodes, inputs, outputs, **weights):
    held = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, held)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path
    )
    return path


def sum_and_product(path, shape=(2, 3)):
    nodes = [node("Add", ["a", "b"], ["sum"]), node("Mul", ["a", "b"], ["product"])]
    inputs = [port("a", shape), port("b", shape)]
    return write(path, nodes, inputs, [port("sum", shape), port("product", shape)])


def doubling(path, shape=(4,)):
    nodes = [node("Add", ["x", "x"], ["y"])]
    return write(path, nodes, [port("x", shape)], [port("y", shape)])


def slow(path, layers=60):
    """Takes a large fraction of a second, in steps between which it can be cancelled."""
    nodes = []
    for i in range(layers):
        nodes += [node("MatMul", [f"v{i}", "w"], [f"u{i}"]), node("Abs", [f"u{i}"], [f"v{i + 1}"])]
    ports = [port("v0", (1024, 512))], [port(f"v{layers}", (1024, 512))]
    return write(path, nodes, *ports, w=np.eye(512, dtype=np.float32))


def reshaping(path):
    """Fails as it runs, unless the product of `shape` is 6."""
    inputs = [port("x", (6,)), port("shape", (2,), TensorProto.INT64)]
    return write(path, [node("Reshape", ["x", "shape"], ["y"])], inputs, [port("y", (None, None))])


def running_total(path):
    """An IR model with state: the sum of every input so far."""
    ov = openvino()
    ops = ov.opset13
    x = ops.parameter([2], np.float32, name="x")
    start = ops.constant(np.zeros(2, np.float32))
    total = ops.add(ov.opset6.read_value(start, "total"), x)
    model = ov.Model([ops.result(total)], [ov.opset6.assign(total, "total")], [x])
    ov.save_model(model, path, compress_to_fp16=False)
    return path
