"""Complex and storage dtypes, beyond what the sample table can say."""

import copy
import io
import pickle
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.dispatch import COMPLEX_DTYPES
from ctorch.dispatch.dtypes import FLOAT8_DTYPES, KNOWN_DTYPES, STORAGE_DTYPES
from ctorch.testing import assert_close


def each(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=lambda dtype: dtype.name)


def numbers(T, *shape, seed=0):
    values = np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]
    return T.tensor(values, requires_grad=True)


def assert_as_in_pytorch(program):
    for ours, theirs in zip(program(ctorch), program(torch), strict=True):
        assert_close(ours.numpy(force=True), theirs.numpy(force=True))


def outcome(function):
    try:
        return str(function()).replace("ctorch", "torch")
    except RuntimeError:
        return "refused"


@each(COMPLEX_DTYPES + STORAGE_DTYPES)
def test_promotion_is_pytorchs(dtype):
    def results(T):
        def made(element, *shape):
            return T.ones(shape).to(getattr(T, element.name))

        halves = (ctorch.float16, ctorch.bfloat16)  # PyTorch would answer with a complex half
        for other in (each for each in KNOWN_DTYPES if each not in halves):
            pairs = [(made(dtype, 1), made(other, 1))]
            if dtype.is_complex and other not in STORAGE_DTYPES:
                pairs += [(made(dtype), made(other, 1)), (made(dtype, 1), made(other))]
                pairs += [(made(other, 1), 1j), (made(other), 1j)]
            yield other, [outcome(lambda pair=pair: T.result_type(*pair)) for pair in pairs]

    assert list(results(ctorch)) == list(results(torch))


@pytest.mark.parametrize(
    "values",
    [1j, [], [1.5 - 2j, -30 + 0.25j], [[1e-6j, 2], [float("nan"), -1j]], [1 + 1j] * 1200],
    ids=range(5),
)
@each(COMPLEX_DTYPES)
def test_printing_is_pytorchs(values, dtype):
    ours, theirs = (T.tensor(values, dtype=getattr(T, dtype.name)) for T in (ctorch, torch))
    assert repr(ours).replace("ctorch", "torch") == repr(theirs)


def test_python_and_numpy_numbers():
    z = ctorch.tensor([1, 2.5, np.complex64(1j)])
    assert (z.dtype, z.tolist(), complex(z[2]), float(z[1])) == (
        ctorch.cfloat,
        [1, 2.5, 1j],
        1j,
        2.5,
    )
    assert (np.complex128(2j) * z).tolist() == (z * 2j).tolist() == [2j, 5j, -2]
    z[0] = 3j
    z[z == 1j] = 1 - 1j
    assert z.tolist() == [3j, 2.5, 1 - 1j]


@pytest.mark.parametrize(
    "drop",
    [
        lambda z: float(z[0]),
        lambda z: ctorch.zeros(2).__setitem__(0, 1j),
        lambda z: ctorch.zeros(2).mul_(z),
        lambda z: ctorch.zeros(2).masked_fill(z != 0, 1j),
        lambda z: ctorch.add(z, z, out=ctorch.zeros(2)),
        lambda z: ctorch.tensor([1j], dtype=ctorch.float32),
        lambda z: ctorch.zeros(2).add(z.real, alpha=1j),
        lambda z: ctorch.arange(1j),
        lambda z: z.requires_grad_().sum().backward(),
        lambda z: z.requires_grad_().backward(ctorch.ones(2)),
        lambda z: ctorch.nn.functional.hardtanh(z),
        lambda z: ctorch.nn.functional.interpolate(z.view(1, 1, 2), 3, mode="linear"),
        lambda z: z.softmax(0),
        lambda z: ctorch.nn.functional.mse_loss(z, z),
        lambda z: z.div(2, rounding_mode="trunc"),
    ],
)
def test_no_imaginary_part_is_dropped_in_silence(drop):
    with pytest.raises((RuntimeError, TypeError)):
        drop(ctorch.tensor([1 + 1j, 2j]))


def test_a_cast_to_reals_warns_but_the_gradient_of_a_promotion_does_not():
    z, x = ctorch.tensor([1 + 2j]), ctorch.ones(1, requires_grad=True)
    for cast in (z.float, z.long, lambda: ctorch.zeros(1).copy_(z)):
        with pytest.warns(UserWarning, match="discards the imaginary part"):
            assert cast().tolist() == [1]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        (x * z).imag.sum().backward()
    assert x.grad.tolist() == [2]


def test_the_parts_are_views():
    z = ctorch.zeros(2, 3, dtype=ctorch.cfloat)
    real, pairs = z.real, ctorch.view_as_real(z.T)
    z[0] = 1 + 2j
    z.imag[1] = 5
    ctorch.view_as_complex(pairs)[2, 1] += 7
    assert z.tolist() == [[1 + 2j] * 3, [5j, 5j, 7 + 5j]]
    assert real.tolist() == [[1, 1, 1], [0, 0, 7]]
    with pytest.raises(RuntimeError, match="stride 1"):
        ctorch.view_as_complex(ctorch.zeros(2, 3).T)


WRITES = [
    lambda T, z, w: z.real.mul_(w.imag),
    lambda T, z, w: z.imag[1:].copy_(w.real[:1]),
    lambda T, z, w: z.T[0].mul_(w[0, 0]),
    lambda T, z, w: T.view_as_real(z).view(-1)[3:8].copy_(w.abs().view(-1)[:5]),
    lambda T, z, w: T.view_as_complex(T.view_as_real(z)[1]).add_(w[0]),
    lambda T, z, w: z.real.__setitem__((T.tensor([1, 0]), T.tensor([2, 2])), w.real[0, :2]),
]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(WRITES), min_size=1, max_size=3), st.booleans())
def test_gradients_follow_writes_through_the_parts(writes, transposed_seed):
    def program(T):
        x, w = numbers(T, 2, 3), numbers(T, 2, 3, seed=1)
        z = x.clone()
        early = z.imag
        for write in writes:
            write(T, z, w)
        seed = numbers(T, 3, 2).detach().T if transposed_seed else numbers(T, 2, 3).detach()
        return z, *T.autograd.grad([z, early.sum()], [x, w], [seed, None])

    assert_as_in_pytorch(program)


def test_gradcheck_passes_right_gradients_and_fails_an_unconjugated_one():
    class Square(ctorch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    def mixed(z, x):
        return ctorch.fft.irfft(z * x).exp(), (z.conj() @ z.sin()) * x

    z, x = numbers(ctorch, 3), ctorch.rand(3, dtype=ctorch.float64, requires_grad=True)
    assert ctorch.autograd.gradcheck(mixed, (z, x))
    assert ctorch.autograd.gradgradcheck(mixed, (z, x))
    assert not ctorch.autograd.gradcheck(Square.apply, z, raise_exception=False)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("AdamW", {"amsgrad": True}),
        ("RMSprop", {"centered": True, "momentum": 0.5}),
        ("Adagrad", {"initial_accumulator_value": 0.5}),
        ("Adadelta", {}),
    ],
)
def test_optimizers_follow_pytorch_and_resume(name, options):
    def program(T):
        z = numbers(T, 4)
        optimizer = getattr(T.optim, name)([z], lr=0.125, **options)
        for _ in range(3):
            optimizer.zero_grad()
            (z.exp() - 1j).abs().square().sum().backward()
            T.nn.utils.clip_grad_norm_([z], 5.0)
            optimizer.step()
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        return [z]

    assert_as_in_pytorch(program)


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_training_step_equals_the_eager_one(static):
    def trained(wrap):
        ctorch.manual_seed(0)
        layer = ctorch.nn.Linear(5, 5, dtype=ctorch.cfloat)
        optimizer = ctorch.optim.Adam(layer.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            spectrum = layer(ctorch.fft.rfft(x)) * 1j
            pairs = ctorch.view_as_real(spectrum) * 2
            loss = (ctorch.fft.irfft(ctorch.view_as_complex(pairs)) - x).square().mean()
            (loss + spectrum.real.mean()).backward()
            optimizer.step()
            return loss

        run = wrap(step)
        return [run(ctorch.randn(3, 8)).detach() for _ in range(4)], layer.weight.detach()

    assert_close(trained(lambda step: ctorch.compile(step, static=static)), trained(lambda f: f))


def test_a_static_plan_assigns_to_a_part_and_refuses_a_write_that_would_be_lost():
    def assigned(z, x):
        z = z * 2
        z.imag = x
        return z

    z = ctorch.ones(2, dtype=ctorch.cdouble)
    assert ctorch.compile(assigned, static=True)(z, ctorch.tensor(3.0)).tolist() == [2 + 3j] * 2
    with pytest.raises(RuntimeError, match="read-only"):
        ctorch.compile(lambda z: z.imag.zero_(), static=True)(z)


@each([ctorch.cdouble, ctorch.uint64, ctorch.float8_e5m2])
def test_a_plan_moves_the_newer_dtypes(dtype):
    def moved(x):
        joined = ctorch.cat([x, x.T])
        joined[:2] = x[1]
        return joined, x.T.contiguous(), x.flip(0)

    x, compiled = (ctorch.rand(70, 70) * 9).to(dtype), ctorch.compile(moved, static=True)
    for _ in range(2):
        assert all(map(same_bits, compiled(x), moved(x)))


def test_a_module_becomes_complex_and_stays_so():
    layer = ctorch.nn.Conv1d(1, 2, 3).to(ctorch.cfloat).to(ctorch.cdouble).float()
    assert layer(ctorch.ones(1, 4, dtype=ctorch.cdouble)).dtype is ctorch.cdouble


def test_the_parts_of_random_numbers_are_independent_and_share_the_variance():
    normal, uniform = (draw(20_000, dtype=ctorch.cfloat) for draw in (ctorch.randn, ctorch.rand))
    pairs = ctorch.view_as_real(normal)
    assert_close(pairs.T @ pairs / len(pairs), ctorch.eye(2) / 2, rtol=0, atol=0.02)
    assert_close(uniform.mean(), ctorch.tensor(0.5 + 0.5j), rtol=0, atol=0.02)


def test_small_and_zero_arguments():
    assert_close(ctorch.tensor(1e-10 + 1e-12j).log1p().item(), 1e-10 + 1e-12j, rtol=1e-6, atol=0)
    zero = ctorch.zeros(1, dtype=ctorch.cfloat, requires_grad=True)
    (zero.abs() + zero.sgn().real + zero.angle()).backward()
    assert zero.grad.tolist() == [0]


def same_bits(first, second):
    return first.dtype is second.dtype and first.numpy().tobytes() == second.numpy().tobytes()


@each(COMPLEX_DTYPES + STORAGE_DTYPES)
def test_files_and_dlpack_keep_the_bits(dtype, tmp_path):
    values = ctorch.arange(1, 7).view(2, 3)
    values = (values * (1 - 2j) if dtype.is_complex else values).to(dtype).T
    ctorch.save({"x": values, "row": values[1]}, tmp_path / "ours")
    assert same_bits(ctorch.load(tmp_path / "ours")["x"], values)
    assert same_bits(pickle.loads(pickle.dumps(values)), values)
    assert same_bits(ctorch.from_numpy(values.numpy()), values)
    theirs = torch.from_dlpack(values)
    assert (str(theirs.dtype), theirs.tolist()) == (f"torch.{dtype.name}", values.tolist())
    assert ctorch.from_dlpack(theirs).data_ptr() == values.data_ptr()
    torch.save(theirs, stream := io.BytesIO())
    assert same_bits(ctorch.load(io.BytesIO(stream.getvalue())), values)


@each(FLOAT8_DTYPES)
def test_float8_rounds_as_in_pytorch(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)

    def program(T):
        return [T.tensor(halves).to(getattr(T, dtype.name)).float().nan_to_num(-7)]

    assert_as_in_pytorch(program)
    ours, theirs = ctorch.finfo(dtype), torch.finfo(getattr(torch, dtype.name))
    assert (ours.min, ours.max, ours.tiny) == (theirs.min, theirs.max, theirs.tiny)


@each(STORAGE_DTYPES)
def test_a_storage_dtype_is_indexed_but_refuses_arithmetic(dtype):
    values = ctorch.tensor([1, 2, 4], dtype=dtype)
    values[0] = 8
    assert values[ctorch.tensor([2, 0])].expand(2, 2).tolist() == [[4, 8]] * 2
    assert (values == values.flip(0)).tolist() == [False, True, False]
    with pytest.raises(NotImplementedError, match=f"add: not implemented for {dtype.name}"):
        values + values


def test_a_device_or_exporter_without_complex_numbers_says_so(toy, tmp_path):
    with pytest.raises(TypeError, match="cannot hold complex64"):
        ctorch.fft.rfft(ctorch.ones(4, device=toy))
    pytest.importorskip("onnx")
    with pytest.raises(ctorch.onnx.ExportError, match="op rfft with complex64"):
        ctorch.onnx.export(lambda x: ctorch.fft.rfft(x).abs(), (ctorch.ones(4),), tmp_path / "m")
