"""`conj()` and `mH` follow their base, and it follows them, in values and in gradients."""

import copy
import ctypes
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.frontend.core import deferral
from ctorch.io import clone_state

VALUES = (np.arange(9) + 1j * np.arange(9)[::-1]).reshape(3, 3) / 8
VIEWS = [lambda x: x.conj(), lambda x: x.mH, lambda x: x[1:], lambda x: x.conj()[:, :2]]
WRITES = [
    lambda x, w: x.mul_(2 + 1j),
    lambda x, w: x[:1].add_(w),
    lambda x, w: x.imag.add_(1),
    lambda x, w: x.__setitem__(slice(-1, None), w * 1j),
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from(VIEWS)), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from(WRITES)), max_size=3),
    st.booleans(),
)
def test_writes_show_on_both_sides(views, writes, tracked):
    def run(T):
        leaves = [T.tensor(each).requires_grad_(tracked) for each in (VALUES, np.array(1 - 2j))]
        held = [leaves[0] * 1]
        for source, view in views:
            held.append(view(held[source % len(held)]))
        for target, write in writes:
            write(held[target % len(held)], leaves[1])
        if tracked:
            loss = sum((each * (n + 1j)).real.square().sum() for n, each in enumerate(held))
            held += T.autograd.grad(loss + leaves[1].imag, leaves)
        return [each.detach().resolve_conj().numpy() for each in held]

    for ours, theirs in zip(run(ctorch), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_conjugate_follows_its_base(static):
    @ctorch.compile(static=static)
    def step(x):
        base = x * 1
        view = base.mH
        base.mul_(1j)
        return view * 1

    for _ in range(3):
        np.testing.assert_allclose(step(ctorch.tensor(VALUES)).numpy(), (VALUES * 1j).conj().T)


def test_copies_stay_apart_and_a_write_that_cannot_reach_the_base_is_refused():
    base = ctorch.tensor([1j])
    copies = base.conj().resolve_conj(), base.conj_physical()
    base.zero_()
    assert [each.tolist() for each in copies] == [[-1j]] * 2
    assert [each.is_conj() for each in (base.conj(), *copies)] == [True, False, False]
    with pytest.raises(RuntimeError, match="read-only"):
        base.expand(3).conj().add_(1)


def backward_of(function, x):
    x = x.clone().requires_grad_()
    function(x).backward()
    return x.grad


@pytest.mark.parametrize("view", ["real", "imag", "mH"])
@pytest.mark.parametrize(
    "transformed",
    [
        lambda T, f, x: backward_of(T.compile(f, static=True) if T is ctorch else f, x),
        lambda T, f, x: backward_of(lambda x: T.func.vmap(f)(x[None]).sum(), x),
        lambda T, f, x: (
            T.func.jvp(f, (x,), (x,))[1] if T is ctorch else (backward_of(f, x) * x).sum()
        ),
        lambda T, f, x: T.func.vmap(T.func.grad(f))(x[None]),
    ],
)
def test_a_stand_in_follows_writes_under_any_transform(view, transformed):
    def run(T):
        def function(x):
            base = x * (1 + 2j)
            shown = getattr(base, view)
            base[1:].mul_(x[1:] * (3 + 1j))
            return (shown * (2 + 1j)).real.square().sum()

        return transformed(T, function, T.tensor(VALUES.real)).numpy()

    np.testing.assert_allclose(run(ctorch), run(torch))


def test_a_static_plan_returns_a_stand_in_with_its_gradient():
    step = ctorch.compile(lambda x: x.mH[0].imag, static=True)
    for _ in range(3):
        gradient = backward_of(lambda x: step(x).sum(), ctorch.tensor([[1j, 2j]]))
        assert gradient.tolist() == [[-1j, 0]]


def imported(T):
    array = VALUES.copy()
    view = T.from_numpy(array).conj()
    return array, view


def lent_by(lend):
    def make(T):
        base = T.tensor(VALUES)
        view = base.conj()
        return lend(base), view

    return make


def with_gaps(T):
    array = np.repeat(VALUES, 2, 1)
    return array[:, ::2], T.from_numpy(array)[:, ::2].conj()


def copied(view, T):
    return T.compile(lambda x: x * 1, static=True)(view) if T is ctorch else view * 1


@pytest.mark.parametrize(
    "make", [imported, with_gaps, lent_by(lambda base: base.numpy()), lent_by(np.from_dlpack)]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda view, T: view,
        lambda view, T: view[1:, 0] @ view[:2],
        lambda view, T: view.imag[1] + view.real.sum(),
        lambda view, T: T.cat([view.conj(), view.mH.conj(), view[1].expand(2, 3)]),
        lambda view, T: view[2].mul_(1j),
        lambda view, T: view[2:].conj().add_(1j),
        copied,
    ],
)
def test_a_conjugate_sees_what_another_library_writes_to_its_base(make, use):
    def run(T):
        (array, view), seen = make(T), []
        for step in range(2):
            array[1] += 2j + step
            seen += [use(view, T).tolist(), array.tolist()]
        return seen

    torch.testing.assert_close(run(ctorch), run(torch))


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_function_sees_such_writes(static):
    array, view = imported(ctorch)
    step = ctorch.compile(lambda x: view + x.mH, static=static, fullgraph=True)
    for _ in range(4):
        array += 1j
        found = step(ctorch.from_numpy(array)).numpy()
        np.testing.assert_allclose(found, array.conj() + array.conj().T)


def test_ops_take_their_fast_paths_again_once_such_a_conjugate_is_gone():
    before = len(deferral.live)
    view = imported(ctorch)[1]
    assert len(deferral.live) == before + 1
    del view
    assert len(deferral.live) == before


def test_a_write_to_the_memory_of_a_conjugate_is_refused():
    view = ctorch.tensor([1j]).conj()
    with pytest.raises(ValueError, match="read-only"):
        view.numpy()[0] = 2
    with pytest.raises(BufferError, match="conjugate"):
        np.from_dlpack(view)
    view.numpy(force=True)[0] = 2
    assert view.tolist() == ctorch.from_dlpack(view, copy=True).tolist() == [-1j]


@pytest.mark.parametrize("name", ["conj", "real", "imag", "view_as_real"])
def test_a_view_from_vmap_follows_its_base_and_takes_writes(name):
    def run(T):
        array = VALUES.copy()
        base = T.from_numpy(array)
        view = T.func.vmap(getattr(T, name), 1)(base)
        base.mul_(2j)
        array += 1 + 1j
        T.func.vmap(lambda row: getattr(T, name)(row)[:1].add_(3))(base)
        return view.tolist(), base.tolist()

    assert run(ctorch) == run(torch)


PARTS = [
    lambda z: z.conj(),
    lambda z: z[1:].mH[1],
    lambda z: z[:, 1:].conj()[1:],
    lambda z: z[::2, ::2].mH.diagonal(),
    lambda z: z[:, 1:].mH.mH,
    lambda z: z.view(-1)[:8].view(2, 2, 2)[..., 0].conj().view(-1),
    lambda z: z[:, :2].conj().real,
    lambda z: z[1:, 1:].conj().imag.t(),
]


def after_writes(base, view):
    flags = view.is_conj(), view.is_neg()
    base.mul_(2j)
    view.add_(1)
    return flags, base.tolist(), view.tolist()


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    "use",
    [
        lambda z, view: copy.deepcopy([z, view]),
        lambda z, view: (z, view.resolve_conj().resolve_neg()),
        lambda z, view: (z, view.contiguous()),
        lambda z, view: (z, view.reshape(-1)),
        lambda z, view: (z, given_as_data(view.new_zeros(1), view)),
        lambda z, view: (z, given_as_data(view, view.new_ones(2))),
    ],
)
def test_what_is_made_of_a_conjugate_is_tied_to_its_base_as_in_pytorch(part, use):
    def run(T):
        base = T.tensor(VALUES)
        return part(base).storage_offset(), after_writes(*use(base, part(base)))

    assert run(ctorch) == run(torch)


def given_as_data(tensor, data):
    tensor.data = data
    return tensor


def through_file(writer, reader, value, **options):
    file = io.BytesIO()
    writer.save(value, file, **options)
    file.seek(0)
    return reader.load(file)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    "route",
    [
        lambda pair: through_file(ctorch, ctorch, pair(ctorch)),
        lambda pair: through_file(ctorch, ctorch, dict(enumerate(pair(ctorch)))).values(),
        lambda pair: through_file(ctorch, ctorch, pair(ctorch), format="pytorch"),
        lambda pair: through_file(ctorch, torch, pair(ctorch), format="pytorch"),
        lambda pair: clone_state(pair(ctorch)),
    ],
)
def test_a_file_keeps_a_conjugate_tied(part, route):
    def pair(T):
        base = T.tensor(VALUES)
        return [base, part(base)]

    assert after_writes(*route(pair)) == after_writes(*pair(torch))


def test_conjugates_of_one_base_stay_tied_without_it_and_pytorchs_load():
    for T in (ctorch, torch):
        base = T.tensor(VALUES)
        whole, row = through_file(T, ctorch, [base.conj(), base[1].conj()])
        row.mul_(2j)
        assert whole[1].tolist() == row.tolist() == (VALUES[1].conj() * 2j).tolist()


@pytest.mark.parametrize("is_made_first", [False, True])
def test_the_raw_memory_of_a_conjugate_is_that_of_its_base(is_made_first):
    def run(T):
        base = T.tensor(VALUES)
        early = base[1:].conj() if is_made_first else None
        address = base[1].data_ptr()
        view = early if is_made_first else base[1:].conj()
        ctypes.c_double.from_address(address + 8).value = 7
        seen = view.tolist()
        assert view.data_ptr() == address
        view.untyped_storage()[142] = 0
        return seen, view.tolist(), view.as_strided((2,), (2,), 0).tolist(), base.tolist()

    assert run(ctorch) == run(torch)
    with pytest.raises(RuntimeError, match=r"data_ptr: .* slice with gaps"):
        ctorch.tensor(VALUES)[:, 0].conj().data_ptr()
