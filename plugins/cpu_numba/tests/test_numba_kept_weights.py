"""The packed weights that plans keep: never stale, and never there for nothing."""

import copy
import ctypes
import gc
import io
import threading
import time
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba_support import dtype as dtype
from numba_support import examples, generators, on, pick, sizes
from support import registered

import ctorch
from ctorch import nn
from ctorch.dispatch import Kernel, Plugin
from ctorch.nn import functional as F
from ctorch.testing import assert_close
from ctorch_cpu_numba.plans import copies
from ctorch_cpu_numba.plans.copies import kept_bytes
from ctorch_cpu_numba.runtime import keeping

both_ways = pytest.mark.parametrize("static", [False, True])
CALLS_TO_SETTLE = 6


@pytest.fixture(autouse=True)
def no_earlier_copies(monkeypatch):
    monkeypatch.setattr(copies, "_copies", type(copies._copies)())


def layer(**options):
    return nn.Linear(208, 200, **options)


def batch(rows=20):
    return ctorch.randn(rows, 208)


def check(compiled, model, x, calls=1):
    with ctorch.no_grad():
        expected = model(x)
        for _ in range(calls):
            assert ctorch.equal(compiled(x), expected)


def settled(model, static, x):
    compiled = ctorch.compile(model, static=static, dynamic=True)
    check(compiled, model, x, CALLS_TO_SETTLE)
    return compiled


# A route gets a layer and its way to the weight's memory, and returns a function that writes.


def through(alias):
    return lambda model: partial(alias(model.weight).neg_)


def through_array(lend):
    def route(model):
        array = lend(model.weight.detach())
        return lambda: np.negative(array, out=array)

    return route


def each_time(write):
    return lambda model: lambda: write(model, model.weight)


def by_pointer(address_of):
    def route(model):
        weight = model.weight.detach()
        element = ctypes.c_float.from_address(address_of(weight))
        return lambda memory=weight._handle: setattr(element, "value", element.value + 1)

    return route


def by_own_array(model):
    array = model.weight.detach().numpy().copy()
    model.weight.data = ctorch.from_numpy(array)
    return lambda: np.negative(array, out=array)


def by_former_owner(model):
    model.weight.data = source = model.weight.detach().clone()
    return source.neg_


def by_shared_memory(model):
    return model.weight.share_memory_().data.neg_


def by_optimizer(kind, compile=None, **options):
    def route(model):
        weight = model.weight
        optimizer = kind([weight], lr=0.1, **options)
        step = optimizer.step if compile is None else compile(optimizer.step)

        def write():
            weight.grad = ctorch.ones_like(weight)
            step()
            weight.grad = None

        return write

    return route


def by_plan(**options):
    def route(model):
        alias, negate = model.weight.data, ctorch.compile(lambda x: x.neg_().sum(), **options)
        for _ in range(4):
            negate(alias.clone())
        return lambda: negate(alias)

    return route


def by_thread(model):
    def write():
        thread = threading.Thread(target=model.weight.data.neg_)
        thread.start()
        thread.join()

    return write


def in_inference_mode(model, weight):
    with ctorch.inference_mode():
        weight.neg_()


def from_file(model, weight, assign):
    file = io.BytesIO()
    ctorch.save({**model.state_dict(), "weight": -weight}, file)
    file.seek(0)
    model.load_state_dict(ctorch.load(file), assign=assign)


def at_the_same_address(model, weight):
    values = -weight
    weight.data = ctorch.empty(0)
    weight.data = values.clone()


ROUTES = {
    "in place": each_time(lambda _, w: w.mul_(-1)),
    "copy_": each_time(lambda _, w: w.copy_(-w)),
    "out": each_time(lambda _, w: ctorch.neg(w.detach(), out=w.detach())),
    "item": each_time(lambda _, w: w.__setitem__((3, 5), w[3, 5].item() + 1)),
    "indices": each_time(lambda _, w: w.__setitem__([1, 7], -w[[1, 7]])),
    "random": each_time(lambda _, w: nn.init.normal_(w, std=0.1)),
    "foreach": each_time(lambda _, w: ctorch._foreach_mul_([w], -1.0)),
    "inference mode": each_time(in_inference_mode),
    "view": through(lambda w: w.T[5:9]),
    "detach": through(lambda w: w.detach()),
    "data": through(lambda w: w.data),
    "as_strided": through(lambda w: w.data.as_strided((9,), (2,))),
    "other dtype": lambda model: partial(model.weight.data.view(ctorch.int32).add_, 4096),
    "shallow copy": through(copy.copy),
    "storage": through(lambda w: ctorch.empty(0).set_(w.untyped_storage())),
    "storage bytes": each_time(lambda _, w: w.untyped_storage().copy_((-w).untyped_storage())),
    "new data": each_time(lambda _, w: setattr(w, "data", -w)),
    "former owner": by_former_owner,
    "same address": each_time(at_the_same_address),
    "set_": each_time(lambda _, w: w.set_(-w)),
    "swap": each_time(lambda _, w: ctorch.utils.swap_tensors(w, nn.Parameter(-w))),
    "to": each_time(lambda model, _: model.bfloat16().float().weight.neg_()),
    "load": each_time(partial(from_file, assign=False)),
    "assign": each_time(partial(from_file, assign=True)),
    "numpy": through_array(ctorch.Tensor.numpy),
    "brief numpy": each_time(lambda _, w: w.numpy().__imul__(-1)),
    "buffer": through_array(lambda w: np.asarray(np.asarray(w).data)),
    "dlpack": through_array(np.from_dlpack),
    "from_dlpack": through(lambda w: ctorch.from_dlpack(w.detach())),
    "from_numpy": by_own_array,
    "pointer": by_pointer(ctorch.Tensor.data_ptr),
    "pointer of a dead array": by_pointer(lambda w: w.numpy().ctypes.data),
    "shared memory": by_shared_memory,
    "sgd": by_optimizer(ctorch.optim.SGD, foreach=True),
    "adam": by_optimizer(ctorch.optim.Adam, fused=True),
    "compiled sgd": by_optimizer(ctorch.optim.SGD, partial(ctorch.compile, static=True)),
    "plan": by_plan(),
    "portable plan": by_plan(static=True, backend="eager"),
    "thread": by_thread,
}


@both_ways
@pytest.mark.parametrize("route", ROUTES)
@ctorch.no_grad()
def test_a_write_shows_in_the_next_call(route, static):
    model, x = layer(), batch()
    compiled = settled(model, static, x)
    assert kept_bytes()
    write = ROUTES[route](model)
    for _ in range(2):
        check(compiled, model, x, CALLS_TO_SETTLE)
        before = model(x)
        write()
        assert not ctorch.equal(model(x), before)
        check(compiled, model, x)


steps = st.one_of(
    st.tuples(st.just("open"), st.sampled_from(sorted(ROUTES))),
    st.tuples(st.sampled_from(["write", "write", "close"]), st.integers(0, 3)),
    st.tuples(st.just("call"), st.integers(1, 4)),
)


@examples(25)
@given(st.lists(st.tuples(steps, st.integers(0, 4)), min_size=6, max_size=16))
def test_calls_and_writes_in_any_order(script):
    ctorch.manual_seed(0)
    model, x = layer(), batch()
    functions, writes = [settled(model, static, x) for static in (False, True)], []
    for (action, argument), calls in script:
        with ctorch.no_grad():
            if action == "open":
                writes.append(ROUTES[argument](model))
            elif action == "write" and writes:
                writes[-1 - argument % len(writes)]()
            elif action == "close" and writes:
                del writes[argument % len(writes)]
        for compiled in functions:
            check(compiled, model, x, calls)


@pytest.mark.parametrize("name", ["copy_", "add_"])
def test_a_write_that_is_interrupted_shows(name):
    def interrupted(target, source, out=None):
        if target.shape != model.weight.shape or (name == "add_" and out is None):
            return NotImplemented
        target[0] = 0
        raise KeyboardInterrupt

    model, x = layer(), batch()
    kernel = Kernel("add" if name == "add_" else name, interrupted, accepts_out=name == "add_")
    with registered(
        Plugin(name="mine", api_version=1, device_type="cpu", kernels=[kernel], priority=20)
    ):
        compiled, weight = settled(model, True, x), model.weight.detach()
        assert kept_bytes()
        with pytest.raises(KeyboardInterrupt):
            getattr(weight, name)(weight + weight)
        check(compiled, model, x)


@ctorch.no_grad()
def test_writes_that_race_with_calls_show_once_they_are_over():
    def write():
        for _ in range(20):
            alias.neg_()
            time.sleep(1e-4)

    model, x = layer(), batch()
    compiled, alias = settled(model, True, x), model.weight.data
    for _ in range(10):
        thread = threading.Thread(target=write)
        thread.start()
        while thread.is_alive():
            compiled(x)
        check(compiled, model, x)


def test_a_mapped_file_may_change(tmp_path):
    model, x, path = layer(), batch(), tmp_path / "weight"
    model.weight.detach().numpy().tofile(path)
    mapped = ctorch.UntypedStorage.from_file(path, shared=True, nbytes=model.weight.nbytes)
    model.weight.data = ctorch.empty(0).set_(mapped).view(model.weight.shape)
    compiled = settled(model, True, x)
    with path.open("r+b") as file:
        file.write(bytes(4096))
    assert not model.weight[0].any()
    check(compiled, model, x)
    model.weight.data = model.weight.data.clone()  # the guide's way out
    check(compiled, model, x, CALLS_TO_SETTLE)
    assert kept_bytes()


@both_ways
@pytest.mark.parametrize("suffix", ["safetensors", "pt"])
def test_loaded_and_initialised_weights_are_kept(static, suffix, tmp_path):
    model, path = layer(), tmp_path / f"weights.{suffix}"
    alias = model.weight.data.normal_()
    ctorch.save(model.state_dict(), path)
    compiled = settled(model, static, batch())
    assert kept_bytes() >= alias.nbytes
    del compiled, alias
    model.load_state_dict(ctorch.load(path), assign=True)
    assert not kept_bytes()
    compiled = settled(model, static, batch())  # noqa: F841
    assert kept_bytes()


@both_ways
def test_plans_share_a_copy_that_dies_with_them_or_at_a_write(static):
    model = layer()
    compiled = settled(model, static, batch())
    size = kept_bytes()
    check(compiled, model, batch(30), CALLS_TO_SETTLE)
    other = settled(model, not static, batch(40))
    assert 0 < kept_bytes() == size < 1.1 * model.weight.nbytes
    model.weight.data.neg_()
    assert not kept_bytes()
    check(other, model, batch(40), CALLS_TO_SETTLE)
    assert kept_bytes() == size
    del compiled, other
    gc.collect()
    assert not kept_bytes()


@both_ways
@ctorch.no_grad()
def test_one_plan_keeps_the_weights_of_several_layers(static):
    weights, x = ctorch.randn(3, 200, 208), batch()
    compiled = ctorch.compile(F.linear, static=static)
    for _ in range(CALLS_TO_SETTLE):
        for weight in weights:
            assert ctorch.equal(compiled(x, weight), F.linear(x, weight))
    assert kept_bytes() >= weights.nbytes
    del weights, weight
    gc.collect()
    assert not kept_bytes()


@both_ways
@ctorch.no_grad()
def test_parts_and_transposes_of_a_weight_have_their_own_copies(static):
    def function(x):
        first, second = weight.chunk(2)
        return F.linear(x, first), F.linear(x, second), x @ second

    weight, x = ctorch.randn(416, 208), batch()
    compiled = ctorch.compile(function, static=static)
    for _ in range(CALLS_TO_SETTLE):
        assert_close(compiled(x), function(x), rtol=0, atol=0)
    assert kept_bytes() >= 1.5 * weight.nbytes


@on(("AVX512", "f4"), ("AVX2", "f4"))
@examples(6)
@given(rng=generators)
@ctorch.no_grad()
def test_a_copy_serves_any_cut_of_a_product(dtype, rng):
    rows, columns, depth = (size + 16 for size in sizes(rng, 60, 150, pick(rng, 90, 2600)))
    x, weight = (
        ctorch.tensor(rng.standard_normal((each, depth), dtype)) for each in (rows, columns)
    )
    weight = pick(rng, weight.T, weight.T.contiguous())
    compiled = ctorch.compile(ctorch.matmul, static=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keeping, "LEAST_BYTES", 0)
        assert all(ctorch.equal(compiled(x, weight), x @ weight) for _ in range(CALLS_TO_SETTLE))
    assert kept_bytes() >= weight.nbytes


@both_ways
def test_training_and_decoding_keep_nothing(static):
    def step(x):
        model(x).sum().backward()

    model = nn.Sequential(layer(), nn.Linear(200, 208).requires_grad_(False))
    forward, whole = (ctorch.compile(each, static=static) for each in (model, step))
    for _ in range(CALLS_TO_SETTLE):  # as when gradients are accumulated
        forward(batch()).sum().backward()
        whole(batch())
    check(forward, model, batch(1), CALLS_TO_SETTLE)
    assert not kept_bytes()


def test_copies_stay_within_their_limit(monkeypatch):
    model = nn.Sequential(layer(), nn.Linear(200, 208))
    monkeypatch.setattr(copies, "MOST_BYTES", model[0].weight.nbytes * 3 // 2)
    compiled = settled(model, True, batch())  # noqa: F841
    assert 0 < kept_bytes() <= copies.MOST_BYTES


@pytest.mark.parametrize("stride", [1, 2])
@ctorch.no_grad()
def test_convolutions_give_the_same_bits_with_a_copy_and_without(stride):
    model = nn.Conv2d(64, 64, 3, stride, 1)
    x = ctorch.randn(1, 64, 12, 12).to(memory_format=ctorch.channels_last)
    compiled = ctorch.compile(model, static=True)
    for _ in range(2):
        first = compiled(x)
        assert_close(first, model(x), rtol=0, atol=1e-4)
        assert all(ctorch.equal(compiled(x), first) for _ in range(CALLS_TO_SETTLE))
        assert kept_bytes()
        model.weight.data.neg_()
    model.weight[5, 6, 0, 0] = float("inf")  # which Winograd's transforms cannot take
    expected = model(x)
    for _ in range(CALLS_TO_SETTLE):
        assert_close(compiled(x), expected, rtol=0, atol=1e-4, equal_nan=True)
