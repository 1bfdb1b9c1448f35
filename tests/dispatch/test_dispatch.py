import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TOY, registered, toy_plugin

import ctorch
from ctorch.dispatch import (
    OPS,
    DeviceUnavailableError,
    Kernel,
    Plugin,
    PluginError,
    Spec,
    float32,
    registry,
)
from ctorch.dispatch.spec import view_strides
from ctorch.extension import define_op, host_fallback
from ctorch.frontend.core.modes import changed_mode

# Part of contract version 1: a plugin that supplies these keeps working, so none may be added.
PRIMITIVES = """
add amax argsort atan2 bitwise_and bitwise_or copy_ cos div empty eq exp expand floor floor_divide
fmod index index_put_ inverse log log1p lt matmul mul permute pow select sin slice sqrt sub sum svd
tanh view where
"""


def overlay(*kernels, name="overlay", priority=50, device_type="cpu"):
    return Plugin(
        name=name, api_version=1, device_type=device_type, kernels=kernels, priority=priority
    )


def test_the_primitives_are_fixed():
    found = [name for name, op in OPS.items() if op.decomposition is None and "." not in name]
    optional = ["complex", "fft", "imag", "irfft", "real", "rfft"]
    optional += ["eig", "frexp", "gcd", "geqrf", "matrix_exp", "nextafter"]
    assert sorted(found) == sorted(PRIMITIVES.split() + optional)
    assert all(OPS[name].is_optional for name in optional)


def test_device_names():
    assert ctorch.device("cuda:1") is ctorch.device("cuda", 1)
    assert repr(ctorch.device("cuda:1")) == "device(type='cuda', index=1)"
    assert pickle.loads(pickle.dumps(ctorch.device("cpu"))) is ctorch.device("cpu")
    assert ctorch.ones(1, device="cpu:0").device == ctorch.device("cpu")
    for name in ("", "cpu:", "CPU", "cpu:-1"):
        with pytest.raises(RuntimeError, match="not a name"):
            ctorch.device(name)


def test_a_device_without_a_plugin_says_what_to_install():
    with pytest.raises(DeviceUnavailableError, match=r"no plugin for device 'abacus'.*install"):
        ctorch.ones(1, device="abacus")


def test_an_index_beyond_the_devices_is_refused(toy):
    with pytest.raises(DeviceUnavailableError, match="no device toy:1"):
        ctorch.ones(1, device="toy:1")


def test_mixing_devices_names_both(toy):
    here, there = ctorch.ones(2, 2), ctorch.ones(2, 2, device=toy)
    for mix in (ctorch.add, ctorch.matmul, lambda a, b: ctorch.cat([a, b]), ctorch.Tensor.add_):
        with pytest.raises(RuntimeError, match="cpu and toy:0"):
            mix(here, there)
    assert (there * ctorch.tensor(3.0)).tolist() == [[3, 3], [3, 3]]


def test_a_dtype_that_the_device_lacks_is_refused():
    backend = TOY["ToyBackend"]()
    backend.dtypes = (float32,)
    with registered(toy_plugin(backend=backend)), pytest.raises(TypeError, match="cannot hold"):
        ctorch.ones(1, device="toy").double()


def test_the_higher_priority_serves_and_may_decline():
    served = []

    def add(input, other):
        if input.size < 3:
            return NotImplemented
        served.append(input.size)
        return input + other

    with registered(overlay(Kernel("add", add, (float32,)))):
        assert (ctorch.ones(2) + 1).tolist() == [2, 2]
        assert (ctorch.ones(3) + 1).tolist() == [2, 2, 2]
        ctorch.ones(4, dtype=ctorch.float64) + 1
        with registry.without("overlay"):
            ctorch.ones(5) + 1
    ctorch.ones(6) + 1
    assert served == [3]


def test_a_declined_op_decomposes():
    with registered(overlay(Kernel("rsqrt", lambda input: NotImplemented))):
        assert ctorch.tensor([4.0]).rsqrt().item() == 0.5


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (replace(overlay(), api_version=2), "contract version 2.*upgrade ctorch"),
        (overlay(Kernel("addd", print)), "unknown ops: addd"),
        (overlay(Kernel("add", print), priority=0), "equal priority from cpu_numpy and overlay"),
        (overlay(name="cpu_numpy"), "registered already"),
        (replace(overlay(), backend=TOY["ToyBackend"]()), "both bring a backend"),
    ],
)
def test_registration_checks_the_contract(plugin, message):
    with pytest.raises(PluginError, match=message):
        registry.register(plugin)
    assert (ctorch.ones(1) + 1).item() == 2


def test_a_missing_primitive_is_an_error_unless_the_host_is_asked():
    lacking = [each for each in toy_plugin().kernels if each.op not in ("exp", "index_put_")]
    with registered(toy_plugin(kernels=lacking)):
        x = ctorch.zeros(2, device="toy", requires_grad=True)
        with pytest.raises(NotImplementedError, match="exp: no kernel takes float32 on toy:0"):
            x.exp()
        with host_fallback() as counts:
            y = x.exp()[[0, 0]]
            y.sum().backward()
        assert (y.device.type, x.grad.tolist()) == ("toy", [2, 0])
        assert counts == {"exp": 1, "index_put_": 1}


def test_a_plugin_adds_an_op_with_its_gradient(toy):
    cube = define_op(
        "test.scaled_cube(input; factor)",
        lambda input, factor: Spec.dense(input.shape, input.dtype),
        gradient=(lambda grad, input, factor: grad * 3 * factor * input * input,),
        decomposition=lambda input, factor: input**3 * factor,
    )
    served = []

    def kernel(input, factor):
        served.append(factor)
        return input**3 * factor

    try:
        with registered(overlay(Kernel("test.scaled_cube", kernel))):
            for device in ("cpu", toy):
                x = ctorch.tensor([2.0], device=device, requires_grad=True)
                y = cube(x, 5)
                assert (y.item(), ctorch.grad(y, x)[0].item()) == (40, 60)
        assert served == [5]
        assert cube(ctorch.ones(7, device="meta"), 2).shape == (7,)
    finally:
        del OPS["test.scaled_cube"]


def test_op_declarations_are_checked_and_leave_nothing_behind():
    with pytest.raises(ValueError, match="prefix"):
        define_op("cube(input)", print, gradient=())
    with pytest.raises(ValueError, match="reads inptu"):
        define_op("test.typo(input)", print, gradient=(lambda grad, inptu: grad,))
    with pytest.raises(ValueError, match="needs a gradient"):
        define_op("test.typo(input)", print)
    assert "test.typo" not in OPS


def test_meta_tensors_have_shapes_and_gradients_but_no_values():
    x = ctorch.ones(2, 3, device="meta", requires_grad=True)
    y = (x.t()[1:] @ ctorch.randn(2, 5).to("meta")).relu_()
    y.sum().backward()
    assert (y.shape, x.grad.shape, x.grad.is_meta) == ((2, 5), (2, 3), True)
    with pytest.raises(NotImplementedError, match="no values"):
        y.cpu()


def test_transfers_copy_and_carry_gradients(toy):
    x = ctorch.arange(6.0).view(2, 3).t().requires_grad_()
    moved = x.to(toy)
    assert (moved.stride(), moved.tolist()) == (x.stride(), x.tolist())
    (moved * 2).sum().backward()
    assert x.grad.tolist() == [[2, 2]] * 3
    moved.detach().zero_()
    assert x.sum().item() == 15
    with pytest.raises(TypeError, match=r"cpu\(\)"):
        np.asarray(moved.detach())


def test_the_interceptor_sees_every_route_below_autograd():
    seen = []

    def watch(op, arguments, proceed):
        seen.append(op.name)
        return proceed()

    x = ctorch.ones(3, requires_grad=True)
    (x * 2)[1:].sum().detach().add_(1)  # opens the fast paths
    with changed_mode(interceptor=watch):
        y = (x * 2)[1:].sum()
        y.detach().add_(1)
    assert seen == ["mul", "slice", "sum", "add", "copy_"]
    assert y.grad_fn.name() == "SumBackward0"


@given(st.data())
def test_view_strides_agree_with_numpy(data):
    shape = data.draw(st.lists(st.integers(1, 4), max_size=4))
    steps = tuple(slice(None, None, data.draw(st.integers(1, 2))) for _ in shape)
    array = np.zeros(shape, np.int8)[(*steps, ...)]
    array = array.transpose(data.draw(st.permutations(range(len(shape)))))
    new_shape, left = [], array.size
    while left > 1:
        new_shape.append(data.draw(st.sampled_from([n for n in range(1, 5) if left % n == 0])))
        left //= new_shape[-1]
    found = view_strides(array.shape, array.strides, tuple(new_shape))
    reshaped = array.reshape(new_shape)
    assert (found is not None) == np.shares_memory(array, reshaped)
    if found is not None:
        assert all(
            n == 1 or a == b for n, a, b in zip(new_shape, found, reshaped.strides, strict=True)
        )


@pytest.mark.parametrize(
    ("statement", "plain", "recording"),
    [("a * b", 4, 7), ("a[1]", 3, 3), ("a.view(16)", 3, 3), ("a.sum()", 4, 5)],
)
def test_python_calls_per_op_stay_few(statement, plain, recording):
    """The count stands in for a time, which a test cannot measure reliably."""
    for requires_grad, limit in ((False, plain), (True, recording)):
        operands = {name: ctorch.ones(4, 4, requires_grad=requires_grad) for name in "ab"}
        run = eval(f"lambda: {statement}", operands)
        run(), run()
        calls = []
        sys.setprofile(lambda frame, event, _, calls=calls: event == "call" and calls.append(frame))
        try:
            run()
        finally:
            sys.setprofile(None)
        assert len(calls) - 1 <= limit, [frame.f_code.co_name for frame in calls]


def test_thread_counts_reach_the_plugins():
    counts, before = [], ctorch.get_num_threads()
    with registered(replace(overlay(), set_num_threads=counts.append)):
        ctorch.set_num_threads(3)
        assert ctorch.get_num_threads() == 3
        ctorch.set_num_threads(before)
    assert counts == [before, 3, before]
    with pytest.raises(RuntimeError, match="positive"):
        ctorch.set_num_threads(0)


def test_a_decomposition_hands_out_memory_of_its_own():
    def twice(input):
        doubled = input * 2
        return input, doubled, doubled[:]

    aliasing = define_op(
        "test.aliasing(input) -> (a, b, c)", lambda input: (input,) * 3, decomposition=twice
    )
    del OPS["test.aliasing"]
    x = ctorch.ones(2)
    assert len({each.data_ptr() for each in (x, *aliasing(x))}) == 4
