"""Devices, files, shapes and the cache."""

import os

import npu_support as models
import numpy as np
import onnx
import pytest
from support import python, run_script

import ctorch
from ctorch.dispatch import DeviceUnavailableError, registry
from ctorch.npu import CompiledModel, Port
from ctorch_npu_openvino.library import openvino

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def path(tmp_path):
    return models.sum_and_product(tmp_path / "m.onnx", ("batch", 3))


WEIGHT = np.random.default_rng(0).standard_normal((256, 256), np.float32)


def projecting(path, weight=WEIGHT):
    nodes = [models.node("MatMul", ["x", "w"], ["y"])]
    ports = ([models.port(name, (64, 256))] for name in "xy")
    return models.write(path, nodes, *ports, w=weight)


def error_of(model, weight=WEIGHT):
    return np.abs(model(WEIGHT[:64]).numpy() - WEIGHT[:64].astype(np.float64) @ weight).max()


@pytest.mark.parametrize("shapes", [{"a": [5, 3], 1: (5, 3)}, [[5, 3], ctorch.Size([5, 3])]])
def test_open_shapes_are_fixed_and_ports_described(path, shapes):
    model = CompiledModel(path, "cpu", input_shapes=shapes)
    assert model.inputs == (Port("a", (5, 3), ctorch.float32), Port("b", (5, 3), ctorch.float32))
    assert [(port.name, port.shape) for port in model.outputs] == [
        ("sum", (5, 3)),
        ("product", (5, 3)),
    ]
    assert model.device == "CPU" and model.optimal_request_count == 1
    assert repr(model).startswith("<CompiledModel on CPU (a: float32[5, 3], b:")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"buckets": [{"a": [1, 3]}]}, ValueError, r"fixed, but 'b' is \[\?, 3\]"),
        ({"buckets": {"a": [1, 3]}}, TypeError, "a list with the input shapes of each bucket"),
        ({"buckets": [16, 64]}, TypeError, "a shape for each input"),
        ({"buckets": [[[1, 3]] * 2], "padding": 0}, TypeError, "a value for each input"),
        ({"padding": {"a": 0}}, ValueError, "pass buckets"),
        ({"input_shapes": {"c": [1, 3]}}, KeyError, "no port is named 'c'"),
        ({"input_shapes": [[-1, 3]] * 2}, ValueError, "no fixed shape for 'a'"),
        ({"input_shapes": [[3]] * 2}, ValueError, "no fixed shape for 'a'"),
        ({"input_shapes": [1, 3]}, TypeError, "a shape for each input"),
        ({"input_shapes": [[2, 3], [4, 3]]}, ValueError, "does not work on inputs of shapes"),
        ({"performance": "fast"}, ValueError, "'latency' or 'throughput'"),
        ({"input_shapes": [[1, 3]] * 2, "properties": {"NO": 1}}, RuntimeError, "CPU.*NO"),
    ],
)
def test_bad_options_are_explained(path, options, error, message):
    with pytest.raises(error, match=message):
        CompiledModel(path, "CPU", **options)


def test_missing_and_damaged_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no such model file.*absent\.onnx"):
        CompiledModel(tmp_path / "absent.onnx", "CPU")
    whole = projecting(tmp_path / "m.onnx").read_bytes()
    for damaged in (b"", b"not a model", whole[:100], whole[: len(whole) // 2], whole[:-20]):
        (tmp_path / "bad.onnx").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"bad\.onnx is damaged"):
            CompiledModel(tmp_path / "bad.onnx", "CPU")


def test_ir_files_work_and_need_their_weights_only_to_compile(tmp_path):
    ov, xml, weights = openvino(), tmp_path / "m.xml", tmp_path / "m.bin"
    ov.save_model(ov.Core().read_model(projecting(tmp_path / "m.onnx")), xml, False)
    model = CompiledModel(xml, "CPU")
    for damage in (lambda: os.truncate(weights, 100), weights.unlink):
        damage()
        assert error_of(model) < 1e-4
        with pytest.raises(ValueError, match=r"m\.xml is damaged, incomplete"):
            CompiledModel(xml, "CPU")


def test_a_port_that_no_tensor_can_hold(tmp_path):
    ports = ([models.port(name, (1,), onnx.TensorProto.UINT32)] for name in "xy")
    path = models.write(tmp_path / "m.onnx", [models.node("Add", ["x", "x"], ["y"])], *ports)
    with pytest.raises(TypeError, match="port 'x' has type u32"):
        CompiledModel(path, "CPU")


def test_the_cache_keeps_float32_and_is_never_stale(tmp_path):
    path, cache = projecting(tmp_path / "m.onnx"), tmp_path / "new/cache"

    def hit(weight):
        model = CompiledModel(path, "CPU", cache_dir=cache)
        assert error_of(model, weight) < 1e-4
        return model.loaded_from_cache

    assert [hit(WEIGHT), hit(WEIGHT)] == [False, True]
    for damage in (lambda x: x[: len(x) // 2], lambda x: x[:99_999] + bytes(8) + x[100_007:]):
        (entry,) = cache.iterdir()
        entry.write_bytes(damage(entry.read_bytes()))
        assert [hit(WEIGHT), hit(WEIGHT)] == [False, True]
    projecting(path, -WEIGHT)
    assert not hit(-WEIGHT)
    assert not CompiledModel(path, "CPU").loaded_from_cache


def test_the_hint_and_properties_reach_openvino(tmp_path):
    path = projecting(tmp_path / "m.onnx")
    model = CompiledModel(path, "CPU", "throughput", properties={"INFERENCE_NUM_THREADS": 1})
    read = model._executable._compiled.get_property
    assert (read("PERFORMANCE_HINT"), read("INFERENCE_NUM_THREADS")) == ("THROUGHPUT", 1)
    assert read("INFERENCE_PRECISION_HINT") == openvino().Type.f32


@pytest.mark.parametrize("device", ["NPU", "GPU", "AUTO", "AUTO:NPU,CPU", "CPU.1", "TPU"])
def test_no_device_stands_in_for_another(path, device):
    if any(each.startswith(device) for each in ctorch.npu.available_devices()):
        pytest.skip(f"this machine has a {device}")
    with pytest.raises(DeviceUnavailableError, match=f"no device '{device}'.*found CPU"):
        CompiledModel(path, device)


def test_the_default_device_is_the_npu(tmp_path):
    path = models.doubling(tmp_path / "m.onnx")
    if ctorch.npu.is_available():
        assert CompiledModel(path)(ctorch.ones(4)).tolist() == [2] * 4
    else:
        assert ctorch.npu.device_count() == 0
        with pytest.raises(DeviceUnavailableError, match=r"no device 'NPU'.*NPU driver"):
            CompiledModel(path)


def test_tensors_cannot_move_there():
    for move in (
        ctorch.ones(1).to,
        ctorch.nn.Linear(1, 1).to,
        lambda to: ctorch.ones(1, device=to),
    ):
        with pytest.raises(DeviceUnavailableError, match=r"does not train.*ctorch\.npu\.compile"):
            move("npu")


def test_without_the_plugin_the_error_says_what_to_install(path):
    (plugin,) = registry.plugins_for("npu")
    registry.unregister(plugin.name)
    try:
        assert not ctorch.npu.is_available()
        for use in (lambda: CompiledModel(path), lambda: ctorch.ones(1).to("npu")):
            with pytest.raises(DeviceUnavailableError, match=r"pip install.*plugins/npu_openvino"):
                use()
    finally:
        registry.register(plugin)


def test_openvino_loads_late_and_without_telemetry(tmp_path):
    printed = run_script(
        f"""
        import sys, ctorch, ctorch.npu
        print(ctorch.accelerator.current_accelerator() == ctorch.device("npu"))
        print("openvino" in sys.modules)
        class Refuse:
            def find_spec(self, name, *rest):
                assert "telemetry" not in name, name
        sys.meta_path.insert(0, Refuse())
        model = ctorch.npu.CompiledModel({str(models.doubling(tmp_path / "m.onnx"))!r}, "CPU")
        print(model(ctorch.ones(4))[0].item(), "openvino.tools.ovc" in sys.modules)
        """
    )
    assert printed.split() == ["False", "False", "2.0", "False"]


def test_the_listing_says_that_it_only_compiles():
    listing = python("-m", "ctorch", "devices").stdout
    (line,) = (each for each in listing.splitlines() if each.startswith("npu:"))
    assert ("unavailable" not in line) == ctorch.npu.is_available()
    assert "compiled inference only" in line and "CPU" in line


def test_the_listing_says_why_openvino_is_unavailable():
    listing = run_script(
        """
        import sys, runpy
        sys.modules["openvino"] = None
        runpy.run_module("ctorch", run_name="__main__")
        """
    )
    assert "npu: unavailable, OpenVINO cannot be imported" in listing


@pytest.mark.download
def test_a_foreign_model_matches_onnx_runtime():
    import huggingface_hub
    import onnxruntime

    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    tokens = np.random.default_rng(0).integers(1000, 30000, (2, 24))
    inputs = {
        "input_ids": tokens,
        "attention_mask": (np.arange(24) < [[24], [15]]).astype(np.int64),
        "token_type_ids": np.zeros_like(tokens),
    }
    model = CompiledModel(path, "CPU", input_shapes=dict.fromkeys(inputs, (2, 24)))
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    assert model.outputs == (Port("last_hidden_state", (2, 24, 384), ctorch.float32),)
    np.testing.assert_allclose(model(inputs).numpy(), expected, rtol=0, atol=1e-4)


def test_a_file_whose_ranks_depend_on_its_open_sizes(tmp_path):
    def branch(op, *inputs):
        result = onnx.helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, None)
        return onnx.helper.make_graph([models.node(op, inputs, [op])], op, [], [result])

    weight = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3, 1)
    constants = {"two": np.int64(2), "one": np.int64(1), "last": np.int64([-1])}
    branches = {"then_branch": branch("Squeeze", "x", "last"), "else_branch": branch("Abs", "x")}
    nodes = [
        *(
            models.node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.array(value)))
            for name, value in constants.items()
        ),
        models.node("Shape", ["x"], ["shape"]),
        models.node("Gather", ["shape", "two"], ["length"]),
        models.node("Equal", ["length", "one"], ["is_single"]),
        models.node("If", ["is_single"], ["flat"], **branches),
        models.node("Unsqueeze", ["flat", "last"], ["column"]),
        models.node("Conv", ["column", "w"], ["y"]),
    ]
    ports = [models.port("x", ("batch", 3, "length"))], [models.port("y", None)]
    path, x = models.write(tmp_path / "m.onnx", nodes, *ports), ctorch.randn(4, 3, 1)
    whole = onnx.load(path)
    whole.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(whole, path, save_as_external_data=True, location="weights", size_threshold=0)
    fixed = CompiledModel(path, "CPU", input_shapes={"x": [4, 3, 1]})
    bucketed = CompiledModel(path, "CPU", buckets=[[[2, 3, 1]], [[4, 3, 1]]])
    with pytest.raises(ValueError, match="must be fixed, but 'x'"):
        CompiledModel(path, "CPU")
    with pytest.raises(ValueError, match=r"shapes \[\[4, 3, 5\]\]"):
        CompiledModel(path, "CPU", input_shapes={"x": [4, 3, 5]})
    path.unlink()
    (tmp_path / "weights").write_bytes(bytes(weight.nbytes))
    for model, rows in (fixed, x), (bucketed, x), (bucketed, x[:2]):
        np.testing.assert_allclose(model(rows), weight[..., 0] @ rows.numpy(), atol=1e-6)
