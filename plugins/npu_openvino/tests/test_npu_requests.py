"""Requests, on the real OpenVINO runtime and its CPU device."""

import gc
import threading
import weakref
from concurrent.futures import CancelledError

import npu_support as models
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from support import registered, toy_plugin

import ctorch
from ctorch.dispatch import ALL_DTYPES
from ctorch.npu import CompiledModel
from ctorch.plan import stamp_of


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return CompiledModel(models.sum_and_product(tmp_path_factory.mktemp("m") / "m.onnx"), "CPU")


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return CompiledModel(models.slow(tmp_path_factory.mktemp("m") / "m.onnx"), "CPU")


def filled(value):
    return ctorch.full((2, 3), float(value))


def finished(model, a=2, b=3):
    request = model.create_request()
    request.set_input("a", filled(a))
    request.set_input(1, filled(b))
    request.infer()
    return request


def started(model):
    request = model.create_request()
    request.set_input(0, ctorch.ones(1024, 512))
    request.start_async()
    return request


def test_outputs_outlive_later_runs(pair):
    request = finished(pair)
    kept = request.output("sum"), request.output(1)
    request.set_input("a", filled(10))
    request.infer()
    assert request.output().equal(filled(13))
    del request
    assert kept[0].equal(filled(5)) and kept[1].equal(filled(6))


def test_set_input_copies(pair):
    request, a = finished(pair), filled(1)
    request.set_input("a", a)
    a.fill_(100)
    request.infer()
    assert request.output().equal(filled(4))


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "value",
    [
        VALUES,
        VALUES[::-1].copy()[::-1],
        np.broadcast_to(VALUES, (2, 3)),
        Foreign(VALUES),
        torch.tensor(VALUES.T.copy()).T,
        ctorch.tensor(VALUES, requires_grad=True),
    ],
    ids=["numpy", "reversed", "read-only", "dlpack", "torch", "tracked"],
)
def test_any_producer_is_an_input(pair, value):
    total, _ = pair(value, filled(0))
    assert total.tolist() == VALUES.tolist()
    assert not total.requires_grad


def test_a_tensor_of_another_device_is_copied_but_not_shared(pair):
    with registered(toy_plugin()):
        away = filled(7).to("toy")
        assert pair(away, away)[0].equal(filled(14))
        with pytest.raises(BufferError, match="only CPU memory"):
            pair.create_request().set_input(0, away, copy=False)


@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_every_dtype_goes_in_and_out(tmp_path, dtype, shape):
    element = helper.np_dtype_to_tensor_dtype(dtype.numpy)
    ports = [[models.port(name, shape, element)] for name in "xy"]
    path = models.write(tmp_path / "m.onnx", [models.node("Identity", ["x"], ["y"])], *ports)
    value = ctorch.full(shape, 3).to(dtype)
    result = CompiledModel(path, "CPU")(value)
    assert result.dtype is dtype and result.equal(value)


def test_memory_is_shared_in_and_out(pair):
    request, a, total = finished(pair), filled(1), filled(0)
    request.set_input("a", a, copy=False)
    request.set_output("sum", total)
    a.fill_(20)
    request.infer()
    native = request._runner._request
    assert native.get_input_tensor(0).data.ctypes.data == a.data_ptr()
    assert native.get_output_tensor(0).data.ctypes.data == total.data_ptr()
    assert request.output("sum", copy=False).data_ptr() == total.data_ptr()
    assert request.output(1, copy=False).data_ptr() == native.get_output_tensor(1).data.ctypes.data
    assert request.output("sum").data_ptr() != total.data_ptr()
    assert total.equal(filled(23))


def test_a_plan_keeps_no_copy_of_what_a_request_writes(pair):
    request, total = finished(pair), filled(0)
    stamp = stamp_of(total._handle)
    request.output_into("sum", total)
    assert stamp_of(total._handle) not in (stamp, None)
    request.set_output("sum", total)
    assert stamp_of(total._handle) is None


def test_lent_memory_lives_as_long_as_the_loan(pair):
    request, a, total = finished(pair), np.ones((2, 3), "f"), np.ones((2, 3), "f")
    request.set_input("a", Foreign(a), copy=False)
    request.set_output("sum", total)
    alive = weakref.ref(a), weakref.ref(total)
    del a, total
    gc.collect()
    request.infer()
    assert alive[1]().tolist() == filled(4).tolist() and alive[0]() is not None
    request.set_input("a", filled(0))
    request.set_output("sum", None)
    assert alive[0]() is None and alive[1]() is None


def test_a_view_of_an_output_outlives_its_model(tmp_path):
    request = finished(CompiledModel(models.sum_and_product(tmp_path / "m.onnx"), "CPU"))
    view = request.output(copy=False)
    del request
    gc.collect()
    assert view.equal(filled(5))


def test_the_end_of_a_loan_spares_the_lender(pair):
    request, a, total = finished(pair), filled(1), filled(0)
    request.set_input("a", a, copy=False)
    request.set_output("sum", total)
    request.infer()
    request.set_input("a", filled(50))
    request.set_output("sum", None)
    request.infer()
    assert a.equal(filled(1)) and total.equal(filled(4)) and request.output().equal(filled(53))


def test_output_into_fills_any_layout_and_tells_autograd(pair):
    request, destination = finished(pair), ctorch.zeros(3, 2).T
    product = (ctorch.ones(2, 3, requires_grad=True) * destination).sum()
    assert request.output_into("product", destination) is destination
    assert destination.equal(filled(6))
    with pytest.raises(RuntimeError, match=r"in-?place|in place"):
        product.backward()
    assert request.output_into(0, torch.zeros(2, 3)).tolist() == filled(5).tolist()


def lend_twice(request):
    shared = filled(2)
    request.set_input("a", shared, copy=False)
    request.set_output("sum", shared)


READ_ONLY = np.broadcast_to(VALUES, (2, 3))
MISUSES = [
    (lambda r: r.set_input("c", filled(0)), KeyError, "no port is named 'c'.*0 'a', 1 'b'"),
    (lambda r: r.set_input(2, filled(0)), IndexError, "no port 2"),
    (lambda r: r.set_input(-1, filled(0)), IndexError, "no port -1"),
    (lambda r: r.set_input(0.0, filled(0)), TypeError, "a name or an index"),
    (lambda r: r.set_input(0, ctorch.ones(3)), ValueError, r"'a' has shape \[2, 3\], got \[3\]"),
    (lambda r: r.set_input(0, filled(0).double()), TypeError, "'a' is float32, got float64"),
    (lambda r: r.set_input(0, [[0.0] * 3] * 2), TypeError, "got list"),
    (lambda r: r.set_input(0, filled(0).to("meta")), RuntimeError, "meta"),
    (lambda r: r.set_input(0, ctorch.ones(3, 2).T, copy=False), BufferError, "not contiguous"),
    (lambda r: r.set_input(0, READ_ONLY, copy=False), BufferError, "read-only"),
    (lambda r: r.output("a"), KeyError, "'sum'"),
    (lambda r: r.output_into(0, ctorch.ones(6)), ValueError, "has shape"),
    (lambda r: r.output_into(0, filled(0).long()), TypeError, "is float32"),
    (lambda r: r.output_into(0, READ_ONLY), BufferError, "read-only"),
    (lambda r: r.output_into(0, ctorch.ones(3).expand(2, 3)), RuntimeError, "expanded"),
    (lambda r: r.output_into(0, filled(0).requires_grad_()), RuntimeError, "requires grad"),
    (lambda r: r.set_output(0, ctorch.ones(2, 4)), ValueError, "has shape"),
    (lambda r: r.wait(-1), ValueError, "timeout"),
    (lend_twice, BufferError, "overlap"),
]


@pytest.mark.parametrize(("misuse", "error", "message"), MISUSES)
def test_a_misuse_is_explained_and_harmless(pair, misuse, error, message):
    request = finished(pair)
    with pytest.raises(error, match=message):
        misuse(request)
    request.infer()
    assert request.output().equal(filled(5))


def test_a_request_that_has_not_run(pair):
    request = pair.create_request()
    assert not request.ready() and not request.cancel()
    for early in (request.wait, request.output):
        with pytest.raises(RuntimeError, match="nothing has been started"):
            early()
    request.set_input("a", filled(1))
    with pytest.raises(RuntimeError, match="input 'b' is not set"):
        request.infer()
    request.set_input("b", filled(1))
    request.infer()
    assert request.ready() and request.wait(0) and not request.cancel()
    assert request.output().equal(filled(2))


def test_a_busy_request_refuses_changes_and_finishes(slow):
    other = ctorch.zeros(1024, 512)
    request = started(slow)
    assert not request.ready() and not request.wait(0.001)
    for change in (
        request.start_async,
        request.infer,
        request.output,
        request.reset_state,
        lambda: request.set_input(0, other),
        lambda: request.set_output(0, other),
        lambda: request.output_into(0, other),
    ):
        with pytest.raises(RuntimeError, match="busy"):
            change()
    assert request.wait(float("inf")) and request.ready()
    assert request.output().eq(1).all()


def test_a_cancel_reaches_every_waiter_and_the_request_runs_again(slow):
    request, seen = started(slow), []

    def wait():
        try:
            request.wait()
        except CancelledError as error:
            seen.append(error)

    waiters = [threading.Thread(target=wait) for _ in range(3)]
    for waiter in waiters:
        waiter.start()
    assert request.cancel() and request.ready()
    for waiter in waiters:
        waiter.join()
    assert len(seen) == 3
    with pytest.raises(CancelledError):
        request.output()
    request.infer()
    assert request.output().eq(1).all()


def test_a_request_may_be_dropped_while_it_runs(slow):
    for _ in range(5):
        dropped = weakref.ref(started(slow))
        assert dropped() is None


def test_a_write_to_a_lent_input_voids_the_run(slow):
    request, lent = slow.create_request(), ctorch.ones(1024, 512)
    request.set_input(0, lent, copy=False)
    request.start_async()
    lent[0] = 2
    with pytest.raises(RuntimeError, match="'v0' was written to"):
        request.wait()


def test_a_failed_run_is_reported_and_the_next_works(tmp_path):
    request = CompiledModel(models.reshaping(tmp_path / "m.onnx"), "CPU").create_request()
    request.set_input("x", ctorch.arange(6.0))
    request.set_input("shape", ctorch.tensor([4, 4]))
    request.start_async()
    for asking in (request.wait, request.wait, request.output):
        with pytest.raises(RuntimeError, match="inference failed"):
            asking()
    for shape in ([2, 3], [6, 1]):
        request.set_input("shape", ctorch.tensor(shape))
        request.infer()
        assert request.output().equal(ctorch.arange(6.0).view(shape))
    with pytest.raises(ValueError, match="depends on the data"):
        request.set_output(0, ctorch.zeros(6, 1))
    with pytest.raises(BufferError, match="copy=True"):
        request.output(copy=False)


def test_state_belongs_to_a_request_until_it_is_reset(tmp_path):
    model = CompiledModel(models.running_total(tmp_path / "m.xml"), "CPU")
    request, one = model.create_request(), ctorch.ones(2)
    request.set_input("x", one)
    for _ in range(3):
        request.infer()
        assert model(one).tolist() == [1, 1]
    assert request.output().tolist() == [3, 3]
    request.reset_state()
    request.infer()
    assert request.output().tolist() == [1, 1]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["copy", "lend", "receive", "take back", "cancel"]), max_size=12))
def test_any_order_of_loans_gives_right_answers_and_spares_memory(pair, steps):
    request, a, spared, receiving = finished(pair), 2, [], None
    for number, step in enumerate(steps):
        if step in ("copy", "lend"):
            a = number
            spared.append((filled(a), a))
            request.set_input("a", spared[-1][0], copy=step == "copy")
        elif step == "cancel":
            request.start_async()
            request.cancel()
        else:
            if receiving is not None:
                spared.append((receiving, receiving[0, 0].item()))
            receiving = filled(-1) if step == "receive" else None
            request.set_output("sum", receiving)
        request.infer()
        spared.append((request.output(), a + 3))
        assert receiving is None or receiving.equal(filled(a + 3))
    assert all(tensor.equal(filled(value)) for tensor, value in spared)
