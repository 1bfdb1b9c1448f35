"""Each function of the header, with good arguments and bad."""

import re
import weakref
from pathlib import Path

import numpy as np
import pytest
from c_library import (
    NULL,
    args,
    behind,
    call,
    constant,
    fails,
    ffi,
    get,
    handles,
    last_error,
    library,
    ok,
    status_of,
    tensor,
    text,
    values,
)
from c_support import needs_c, needs_openvino, write_model
from hypothesis import given
from hypothesis import strategies as st
from support import collector_off

import ctorch
from ctorch._capi import build, sources
from ctorch.dispatch import ALL_DTYPES, OPS, Spec
from ctorch.extension import define_op

pytestmark = needs_c

DECLARATIONS = " ".join(build.declarations_in(sources.HEADER).split())
FUNCTIONS = re.findall(r"ctorch_status ctorch_(\w+)\(", DECLARATIONS)
HANDLE_TYPES = {f"ctorch_{kind} *" for kind in ("tensor", "optimizer", "npu_model", "npu_request")}


def test_nothing_that_version_1_promised_has_changed():
    promised = Path(__file__).with_name("version_1.txt").read_text().splitlines()
    assert len(promised) > 60 and [each for each in promised if each not in DECLARATIONS] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_null_and_released_handles_and_null_pointers_are_statuses(name):
    released = tensor([1])
    ok("tensor_release", released)
    kinds = ffi.typeof(getattr(library(), f"ctorch_{name}")).args
    takes_handle = bool(kinds) and kinds[0].cname in HANDLE_TYPES
    for handle, message in [(NULL, "is NULL"), (released, "was released")]:
        given = [ffi.cast(kind, handle if kind.cname in HANDLE_TYPES else 0) for kind in kinds]
        if name in ("initialize", "set_grad_enabled"):
            with ctorch.enable_grad():
                ok(name, *given)
        elif takes_handle:
            fails("HANDLE", message, name, *given)
        else:
            fails("ARGUMENT", "is NULL|.*no ctorch_dtype", name, *given)


def test_a_handle_of_another_kind_and_a_null_result():
    x = tensor([1])
    fails("HANDLE", "holds a Tensor", "optimizer_release", ffi.cast("ctorch_optimizer *", x))
    fails("ARGUMENT", "`handle` is NULL", "tensor_retain", x, NULL)
    fails("ARGUMENT", "`results` is NULL", "call", "Tensor.zero_", *args(x), NULL, 1)
    second = get("tensor_retain", x)
    ok("tensor_release", x)
    fails("HANDLE", r"`args\[0\]\[1\]` was released", "call", "cat", *args([second, x]), NULL, 0)
    assert values(second) == [1]


@given(st.sampled_from(ALL_DTYPES), st.lists(st.integers(0, 3), max_size=4))
def test_values_come_back_in_logical_order(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype.numpy)
    x = tensor(array)
    assert get("tensor_dtype", x) == constant(dtype.name) and values(x) == array.tolist()
    assert values(call("Tensor.T", x)) == array.T.tolist()


def test_wrong_shapes_and_short_buffers():
    x, data, float32 = tensor([[1, 2, 3]]), ffi.new("float[]", [7, 7, 7]), constant("float32")
    result, length = handles(), ffi.new("size_t *")
    for status, message, size, shape, device in [
        ("BUFFER", "takes 16 bytes, but `data` has 12", 12, [4], "cpu"),
        ("ARGUMENT", "takes 8 bytes", 12, [2], "cpu"),
        ("ARGUMENT", "negative size", 12, [-1, -3], "cpu"),
        ("BUFFER", "takes 85070591730234615865843651857942052864 ", 0, [2**62, 2**62], "cpu"),
        ("DEVICE", "no plugin for device 'abacus'", 12, [3], "abacus"),
    ]:
        arguments = data, size, float32, shape, len(shape), device, result
        fails(status, message, "tensor_from_host", *arguments)
    fails("BUFFER", "takes 12 bytes", "tensor_to_host", x, float32, data, 11)
    fails("ARGUMENT", "is float32, not int32", "tensor_to_host", x, constant("int32"), data, 12)
    fails("BUFFER", "holds 0 elements, and needs 2", "tensor_shape", x, NULL, 0, length)
    assert length[0] == 2
    fails("BUFFER", "needs 4", "tensor_device", x, ffi.cast("char *", data), 3, length)
    fails("OPERATION", r"\[1, 3\]", "call", "matmul", *args(x, x), result, 1)
    fails("MEMORY", "", "call", "ones", *args(2**50), result, 1)
    assert list(data) == [7, 7, 7] and result[0] == NULL


def test_devices(toy):
    assert [get("device_count", name) for name in ("cpu", "toy", "abacus")] == [1, 1, 0]
    moved, name = get("tensor_to_device", tensor([1, 2]), "toy"), ffi.new("char[8]")
    doubled = call("add", moved, tensor([1, 2], "toy"))
    ok("device_synchronize", "toy")
    ok("tensor_device", doubled, name, 8, NULL)
    assert ffi.string(name) == b"toy:0" and values(doubled) == [2, 4]
    assert get("device_stream", "cpu") == 0
    fails("DEVICE", "no device toy:3", "device_synchronize", "toy:3")


def test_ops_take_and_give_every_kind_of_value():
    x = tensor([[1, 5], [3, 2]])
    assert list(map(values, call("max", x, 1, keepdim=True, results=2))) == [[[5], [3]], [[1], [0]]]
    assert values(call("cat", [x, x], dim=1)) == [[1, 5, 1, 5], [3, 2, 3, 2]]
    assert values(call("clamp", x, None, 2.5)) == [[1, 2.5], [2.5, 2]]
    assert values(call("Tensor.__getitem__", x, [1, 0])) == 3
    full = call("full", (1, 2), 7, dtype=np.dtype("int8"), device="cpu")
    assert values(full) == [[7, 7]] and get("tensor_dtype", full) == constant("int8")
    assert values(call("numel", x)) == 4 and call("Tensor.grad", x) == NULL
    assert values(call("Tensor.item", tensor(np.array(0.1)))) == 0.1
    call("manual_seed", 3, results=0)
    assert ctorch.initial_seed() == 3


def test_a_plugins_op_is_called_by_its_name():
    define_op(
        "from_c.scale(input; by)",
        lambda x, by: Spec.dense(x.shape, x.dtype),
        decomposition=ctorch.mul,
    )
    try:
        assert values(call("from_c.scale", tensor([2]), 3)) == [6]
        fails("ARGUMENT", "cannot take 0 arguments", "call", "from_c.scale", NULL, 0, NULL, 0)
    finally:
        del OPS["from_c.scale"]


def test_bad_calls():
    x, result = tensor([1, 2]), handles()
    loop = ffi.new("ctorch_arg *", {"kind": constant("ARG_LIST"), "integer": 1})
    loop.pointer = loop
    for message, name, arguments in [
        (r"did you mean nn.functional.mse_loss\?", "mse_loss", args(x, x)),
        ("did you mean matmul", "matmull", args(x, x)),
        ("no function ctorch.Tensor._from_data", "Tensor._from_data", args(1)),
        ("no function", "é" * 5000, args()),
        ("gave 2 results, but `result_count` is 1", "sort", args(x)),
        ("gave a Generator", "manual_seed", args(0)),
        ("must be the tensor", "Tensor.sum", args(1)),
        ("unexpected keyword", "sum", args(x, colour=1)),
        ("", "transpose", args("x", 0, 1)),
        ("`args` is NULL", "sum", (NULL, 1)),
        ("unknown kind 99", "sum", ([{"kind": 99}], 1)),
        ("cannot have -1 elements", "ones", ([{"kind": constant("ARG_INTS"), "integer": -1}], 1)),
        ("'dim' twice", "sum", ([{"name": text("dim")}] * 2, 2)),
    ]:
        fails("ARGUMENT", message, "call", name, *arguments, result, 1)
    fails("OPERATION", "recursion", "call", "cat", loop, 1, result, 1)


def test_gradients():
    x, unused, found = (
        tensor([2, 3], requires_grad=True),
        tensor([1], requires_grad=True),
        handles(2),
    )
    cube, seed = call("pow", x, 3), tensor([1, 1])
    fails("OPERATION", "only for scalar outputs", "backward", cube, NULL, 0)
    fails("ARGUMENT", "unknown bits", "backward", cube, seed, 4)
    ok("grad", cube, seed, constant("CREATE_GRAPH"), [x, unused], 2, found)
    assert values(found[0]) == [12, 27] and found[1] == get("tensor_grad", x) == NULL
    ok("backward", found[0], seed, 0)
    ok("backward", cube, seed, constant("RETAIN_GRAPH"))
    ok("backward", cube, seed, 0)
    assert values(get("tensor_grad", x)) == [12 + 24, 18 + 54]
    fails("OPERATION", "a second time", "backward", cube, seed, 0)


class Custom:
    """Callbacks for (a * b, exp(a)), either of which a test may replace."""

    def __init__(self):
        self.released = []
        self.callbacks = [
            ffi.callback("ctorch_forward_fn", lambda *each: self.forward(*each)),
            ffi.callback("ctorch_backward_fn", lambda *each: self.backward(*each)),
            ffi.cast("void *", 42),
            ffi.callback("ctorch_release_fn", self.released.append),
        ]

    def forward(self, user, inputs, outputs):
        outputs[0], outputs[1] = call("mul", inputs[0], inputs[1]), call("exp", inputs[0])
        return 0

    def backward(self, user, inputs, outputs, grads, input_grads):
        part = call("mul", grads[0], inputs[1])
        input_grads[0] = call("addcmul", part, grads[1], outputs[1])
        return status_of("tensor_release", part)


def test_a_custom_gradient_has_second_derivatives_and_frees_what_it_holds():
    custom, outputs, found = Custom(), handles(2), handles(2)
    inputs = [tensor([0], requires_grad=True), tensor([3], requires_grad=True)]
    before = get("handle_count")
    with collector_off():
        ok("custom_vjp", *custom.callbacks, inputs, 2, outputs, 2)
        total = call("add", *outputs)
        ok("grad", total, NULL, constant("CREATE_GRAPH"), inputs, 2, found)
        assert values(total) == [1] and values(found[0]) == [4] and found[1] == NULL
        ok("backward", found[0], NULL, 0)
        assert [behind(each).grad.item() for each in inputs] == [1, 1] and not custom.released
        for handle in (*outputs, total, found[0]):
            ok("tensor_release", handle)
        assert custom.released == [custom.callbacks[2]] and get("handle_count") == before


def test_callbacks_that_fail():
    def complaining(user, inputs, outputs):
        outputs[0] = get("tensor_retain", inputs[0])
        library().ctorch_set_last_error(b"out of paper")
        return 1

    inputs, outputs = [tensor([0], requires_grad=True), tensor([3])], handles(2)
    before = get("handle_count")
    for forward, message in [
        (complaining, "the forward callback returned status 1: out of paper"),
        (lambda *_: 5, "status 5: no message"),
        (lambda *_: 0, r"left outputs\[0\] NULL"),
    ]:
        custom = Custom()
        custom.forward = forward
        with collector_off():
            fails("CALLBACK", message, "custom_vjp", *custom.callbacks, inputs, 2, outputs, 2)
            assert len(custom.released) == 1 and get("handle_count") == before

    def misshapen(user, inputs, outputs, grads, input_grads):
        input_grads[0] = tensor([1, 2])
        return 0

    custom = Custom()
    custom.backward = misshapen
    ok("custom_vjp", *custom.callbacks, inputs, 2, outputs, 2)
    fails("OPERATION", r"input 0 has shape \[2\]", "backward", outputs[0], NULL, 0)
    for handle in outputs:
        ok("tensor_release", handle)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_an_optimizer_resumed_from_files_equals_pythons(name, tmp_path):
    def start(weight):
        ok("tensor_set_requires_grad", weight, True)
        return get("optimizer_create", name, [weight], 1, *args(lr=0.1, weight_decay=0.5))

    expected = ctorch.tensor([1.0, -2.0], requires_grad=True)
    reference = getattr(ctorch.optim, name)([expected], lr=0.1, weight_decay=0.5)
    weights = ffi.new("ctorch_tensor *[]", [tensor([1, -2])])
    optimizer = start(weights[0])
    for step in range(1, 4):
        reference.zero_grad()
        expected.square().sum().backward()
        reference.step()
        reference.param_groups[0]["lr"] = 0.1 / step
        ok("optimizer_zero_grad", optimizer)
        ok("backward", call("sum", call("square", weights[0])), NULL, 0)
        ok("optimizer_step", optimizer)
        ok("optimizer_set_options", optimizer, *args(lr=0.1 / step))

        ok("save", tmp_path / "weights", [text("w")], weights, 1)
        ok("optimizer_save", optimizer, tmp_path / "state")
        ok("optimizer_release", optimizer)
        ok("load", tmp_path / "weights", NULL, [text("w")], 1, weights)
        optimizer = start(weights[0])
        ok("optimizer_load", optimizer, tmp_path / "state")
    assert values(weights[0]) == expected.tolist()


def test_bad_optimizers(tmp_path):
    weights, result = [tensor([1], requires_grad=True)], ffi.new("ctorch_optimizer **")
    fails("ARGUMENT", "choose from SGD", "optimizer_create", "sgd", weights, 1, NULL, 0, result)
    fails("ARGUMENT", "needs a name", "optimizer_create", "SGD", weights, 1, *args(0.1), result)
    sgd = get("optimizer_create", "SGD", weights, 1, *args(momentum=0.9))
    adam = get("optimizer_create", "Adam", weights, 1, *args(betas=[0.5, 0.6]))
    ok("optimizer_set_options", sgd, *args(nesterov=True))
    fails("ARGUMENT", "'rate'", "optimizer_set_options", sgd, *args(rate=1.0))
    fails("ARGUMENT", "-1", "optimizer_set_options", sgd, *args(lr=-1.0))
    ok("optimizer_save", sgd, tmp_path / "state")
    fails("ARGUMENT", "state of the optimizer Adam", "optimizer_load", adam, tmp_path / "state")


def test_files_are_pythons(tmp_path, toy):
    path, found = tmp_path / "données", handles(2)
    ok("save", path, NULL, [tensor([1, 2])], 1)
    ok("load", path, "toy", NULL, 1, found)
    assert ctorch.load(path).tolist() == values(found[0]) and behind(found[0]).device == toy
    fails("ARGUMENT", "it has one bare tensor", "load", path, NULL, [text("w")], 1, found)

    model = ctorch.nn.Linear(2, 1)
    ctorch.save(model.state_dict(), path)
    ok("load", path, NULL, [text("bias"), text("weight")], 2, found)
    assert list(map(values, found)) == [model.bias.tolist(), model.weight.tolist()]
    fails(
        "ARGUMENT", "have 'w'; it has 'weight', 'bias'", "load", path, NULL, [text("w")], 1, found
    )
    fails("ARGUMENT", "names must differ", "save", path, [text("w")] * 2, found, 2)
    fails("FILE", "No such file", "load", tmp_path / "missing", NULL, NULL, 1, found)
    path.write_bytes(path.read_bytes()[:-1])
    fails("OPERATION", "données", "load", path, NULL, NULL, 1, found)


class Lent:
    """A DLPack descriptor of the floats 0 to 5, which counts the calls of its deleter."""

    def __init__(self, suffix, **changes):
        kind = "DLManagedTensor" if suffix else "DLManagedTensorVersioned"
        self.data, self.shape = ffi.new("float[]", list(range(6))), ffi.new("int64_t[]", [2, 3])
        self.deleted = []
        self.deleter = ffi.callback(f"void({kind} *)", self.deleted.append)
        fields = {"data": self.data, "device": [1, 0], "ndim": 2, "dtype": [2, 32, 1]}
        self.managed = ffi.new(f"{kind} *", {} if suffix else {"version": [1, 0]})
        self.managed.dl_tensor = {**fields, "shape": self.shape, **changes}
        self.managed.deleter = self.deleter


@pytest.mark.parametrize("suffix", ["", "_legacy"])
def test_a_deleter_runs_once_whatever_happens(suffix):
    name = f"tensor_from_dlpack{suffix}"
    with collector_off():
        lent = Lent(suffix)
        x = get(name, lent.managed)
        view = call("t", x)
        ok("tensor_release", x)
        call("Tensor.add_", view, 1, results=0)
        assert list(lent.data) == [1, 2, 3, 4, 5, 6] and not lent.deleted
        ok("tensor_release", view)
        assert len(lent.deleted) == 1

        for message, changes, result in [
            ("`tensor` is NULL", {}, NULL),
            ("`data` is NULL", {"data": NULL}, handles()),
            ("`shape` is NULL", {"shape": NULL}, handles()),
            ("cannot have -1 elements", {"ndim": -1}, handles()),
            ("no dtype for", {"dtype": [5, 32, 1]}, handles()),
            ("device type 77", {"device": [77, 0]}, handles()),
        ]:
            lent = Lent(suffix, **changes)
            fails("ARGUMENT", message, name, lent.managed, result)
            assert len(lent.deleted) == 1, last_error()


def test_read_only_memory_and_later_versions():
    lent, later = Lent(""), Lent("")
    lent.managed.flags, later.managed.version.major = 1, 2
    x = get("tensor_from_dlpack", lent.managed)
    fails("OPERATION", "read-only", "call", "Tensor.zero_", *args(x), NULL, 0)
    fails("ARGUMENT", "read-only", "tensor_to_dlpack_legacy", x, 0, ffi.new("DLManagedTensor **"))
    managed = get("tensor_to_dlpack", x, 0)
    assert managed.flags == 1
    managed.deleter(managed)
    ok("tensor_release", x)
    fails("ARGUMENT", "version 2", "tensor_from_dlpack", later.managed, handles())
    assert len(lent.deleted) == len(later.deleted) == 1


@pytest.mark.parametrize("suffix", ["", "_legacy"])
@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.bfloat16])
def test_an_export_holds_the_memory_until_its_deleter(suffix, dtype):
    x = tensor(np.arange(3).astype(dtype.numpy), requires_grad=True)
    memory, address = weakref.ref(behind(x)._handle), behind(x).data_ptr()
    managed = get(f"tensor_to_dlpack{suffix}", x, 0)
    ok("tensor_release", x)
    again = get(f"tensor_from_dlpack{suffix}", managed)
    assert (values(again), behind(again).data_ptr()) == ([0, 1, 2], address)
    assert behind(again).dtype is dtype and memory() is not None
    ok("tensor_release", again)
    assert memory() is None


@needs_openvino
def test_npu_requests(tmp_path):
    path, result = write_model(tmp_path / "m.onnx", batch="n"), ffi.new("ctorch_npu_model **")
    ok("npu_model_release", get("npu_model_create", path, "CPU", NULL, 0))  # sizes may stay open
    fails("FILE", "no such model", "npu_model_create", tmp_path / "none", "CPU", NULL, 0, result)
    if not get("device_count", "npu"):
        fails("DEVICE", "NPU", "npu_model_create", path, "NPU", NULL, 0, result)
    options = args(input_shapes={"x": (1, 3)}, performance="throughput")
    model, shape = get("npu_model_create", path, "CPU", *options), ffi.new("int64_t[2]")
    assert get("npu_model_optimal_request_count", model) >= 1
    for side, name in enumerate("xy"):
        ok("npu_model_port_shape", model, side, 0, shape, 2, NULL)
        assert list(shape) == [1, 3] and get("npu_model_port_count", model, side) == 1
        assert get("npu_model_port_index", model, side, name) == 0
        assert get("npu_model_port_dtype", model, side, 0) == constant("float32")
    fails("ARGUMENT", "no port 1", "npu_model_port_name", model, 0, 1, NULL, 0, NULL)
    fails("ARGUMENT", "no ctorch_npu_side", "npu_model_port_name", model, 2, 0, NULL, 0, NULL)

    request = get("npu_request_create", model)
    ok("npu_model_release", model)
    x, into, direct = (tensor([[1, 2, 3]]) for _ in range(3))
    fails("OPERATION", "is not set", "npu_request_infer", request)
    fails("ARGUMENT", r"has shape \[1, 3\]", "npu_request_set_input", request, 0, tensor([1]), True)
    ok("npu_request_set_input", request, 0, x, False)
    ok("npu_request_infer", request)
    first = get("npu_request_output", request, 0)
    call("Tensor.neg_", x, results=0)
    ok("npu_request_set_output", request, 0, direct)
    ok("npu_request_reset_state", request)
    ok("npu_request_start_async", request)
    assert get("npu_request_wait", request, 600.0)
    ok("npu_request_output_into", request, 0, into)
    assert values(first) == [[2, 4, 6]] and values(into) == values(direct) == [[-2, -4, -6]]
    ok("npu_request_release", request)


@needs_openvino
def test_a_cancelled_request_says_so_and_stays_usable(tmp_path):
    path = write_model(tmp_path / "slow.onnx", size=512, layers=20, batch=512)
    model = get("npu_model_create", path, "CPU", NULL, 0)
    request, statuses = get("npu_request_create", model), []
    ok("npu_request_set_input", request, 0, call("ones", 512, 512), True)
    for _ in range(10):  # an inference may end before the cancel reaches it
        ok("npu_request_start_async", request)
        ok("npu_request_cancel", request)
        statuses.append(status_of("npu_request_wait", request, -1, NULL))
    assert constant("ERROR_CANCELLED") in statuses
    ok("npu_request_infer", request)
    assert values(call("max", get("npu_request_output", request, 0))) == 2**20
    ok("npu_request_start_async", request)
    ok("npu_request_release", request)
    ok("npu_model_release", model)
