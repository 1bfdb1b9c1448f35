"""Building the C library, and programs and models for it."""

import importlib.util
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support import needs_system

needs_c = [
    needs_system("gcc", "cc"),
    needs_system("python3-dev", Path(sysconfig.get_path("include"), "Python.h")),
    pytest.mark.skipif(not importlib.util.find_spec("cffi"), reason="needs cffi"),
]
needs_openvino = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["ctorch_npu_openvino", "onnx"])),
    reason="needs plugins/npu_openvino and onnx",
)
STRICT = ["-std=c17", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def compiled(source, flags, folder):
    """The program, compiled with the flags that `ctorch build-c` printed."""
    program = folder / source.stem
    run("cc", *STRICT, "-pthread", source, *shlex.split(flags), "-o", program)
    return program


def run(*command, check=True, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)),
        env=environment | variables,
        capture_output=True,
        text=True,
        cwd="/",
        timeout=300,
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def write_model(path, size=3, layers=1, batch=2):
    """An ONNX file in which y is x times, for each layer, twice the identity matrix."""
    from onnx import TensorProto, helper, numpy_helper, save

    names = ["x", *(f"hidden{index}" for index in range(1, layers)), "y"]
    nodes = [helper.make_node("MatMul", [names[i], "w"], [names[i + 1]]) for i in range(layers)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, size]) for name in "xy")
    weight = numpy_helper.from_array(2 * np.eye(size, dtype=np.float32), "w")
    graph = helper.make_graph(nodes, "doubling", [x], [y], [weight])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path
