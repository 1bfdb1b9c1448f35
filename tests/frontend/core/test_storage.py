import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.frontend.core import stand_ins, storage

SOURCES = [
    lambda x: x,
    lambda x: x[1:],
    lambda x: x.t(),
    lambda x: x[:, 1::2],
    lambda x: x[1:, 2:].detach(),
    lambda x: x[:, 1:2].expand(4, 3),
]
VIEWS = [
    lambda x: x.unfold(1, 2, 1),
    lambda x: x.unfold(0, 2, 2),
    lambda x: x[:3, :3].diagonal(),
    lambda x: x[1:, ::2].diagonal(-1),
]


def grid(T, **options):
    return T.tensor(np.arange(24.0).reshape(4, 6), **options)


def layout(x):
    return x.shape, x.stride(), x.storage_offset(), x.untyped_storage().nbytes()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sampled_from(SOURCES),
    st.lists(st.tuples(st.integers(1, 3), st.integers(0, 7)), max_size=3),
    st.none() | st.integers(0, 25),
)
def test_as_strided_reads_what_pytorch_does_and_nothing_outside(source, dims, offset):
    arguments = [size for size, _ in dims], [stride for _, stride in dims], offset
    x = grid(ctorch, requires_grad=True)
    try:
        expected = source(grid(torch)).as_strided(*arguments)
    except RuntimeError:
        with pytest.raises(RuntimeError, match="out of bounds"):
            source(x).as_strided(*arguments)
        return
    found = source(x).as_strided(*arguments)
    assert (found.tolist(), layout(found)) == (expected.tolist(), layout(expected))
    if found.requires_grad:  # each value is its own position
        found.sum().backward()
        counts = np.bincount(expected.long().reshape(-1).numpy(), minlength=24)
        assert x.grad.flatten().tolist() == counts.tolist()


def test_as_strided_of_a_leaf_with_gaps_has_pytorchs_gradient():
    def gradient(T):
        leaf = grid(T)[1:, ::2].requires_grad_()
        (leaf.as_strided((3, 4), (2, 1), 5) ** 2).sum().backward()
        return leaf.grad.tolist()

    assert gradient(ctorch) == gradient(torch)


@pytest.mark.parametrize("take", [*VIEWS[1:], lambda x: x[1].as_strided((2, 2), (1, 7))])
def test_gradients_follow_writes_through_a_view(take):
    def run(T):
        x, scale = grid(T, requires_grad=True), T.tensor(3.0, requires_grad=True)
        y = x * 1
        part = take(y)
        y.mul_(2)
        part.mul_(scale)
        (y * y).sum().backward()
        return y.tolist(), x.grad.tolist(), scale.grad.item()

    assert run(ctorch) == run(torch)


@pytest.mark.parametrize(
    "write",
    [
        lambda windows, _: windows.add_(1),
        lambda windows, _: windows.mul_(2),
        lambda windows, other: windows.sub_(other, alpha=2),
        lambda windows, other: windows.addcmul_(other, other[0]),
        lambda windows, other: windows.masked_fill_(other > 4, 0),
    ],
)
def test_a_write_to_overlapping_windows_acts_once_for_each(write):
    found = []
    for T in ctorch, torch:
        image = T.arange(35.0).view(5, 7)
        write(image.unfold(0, 3, 1).unfold(1, 3, 2), T.arange(9.0).view(3, 3))
        found.append(image.tolist())
    assert found[0] == found[1]


def test_a_write_to_overlapping_windows_that_is_not_pointwise_is_refused():
    with pytest.raises(RuntimeError, match="share one memory location"):
        ctorch.ones(5).unfold(0, 3, 1).tril_()


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.bfloat16])
@pytest.mark.parametrize("borrow", [lambda x: ctorch.from_numpy(x.numpy()), ctorch.from_dlpack])
def test_a_chain_of_loans_holds_only_the_first(borrow, dtype):
    first = ctorch.zeros(3, dtype=dtype)
    last, steps = first, []
    for _ in range(50):
        last = borrow(last)
        steps.append(weakref.ref(last._handle))
    last += 1
    assert len({id(step()) for step in steps}) <= 3
    assert first.tolist() == [1, 1, 1] and storage.is_shared(first)


def test_a_recorded_write_to_overlapping_windows_is_refused():
    with pytest.raises(RuntimeError, match="share one memory location"):
        (grid(ctorch, requires_grad=True) * 1).unfold(1, 2, 1).mul_(2)


@pytest.mark.parametrize("take", VIEWS)
@pytest.mark.parametrize("device", ["cpu", "toy"])
def test_views_follow_writes_to_their_base(toy, take, device):
    def run(T, device):
        leaf = grid(T, device=device, requires_grad=True)
        base = leaf * 1
        part = take(base)
        row, seen = part[1].data, []
        base *= 2
        (part * part).sum().backward()
        seen += [part.tolist(), leaf.grad.tolist()]
        del part
        base.data[2].add_(1)
        seen.append(row.tolist())
        base.detach()[T.tensor([1, 2], device=device)] = 5
        return [*seen, row.tolist()]

    assert run(ctorch, device) == run(torch, "cpu")


def test_a_stand_in_refuses_writes_and_is_forgotten_when_dropped(toy):
    gc.collect()
    before = len(stand_ins.live)
    part = ctorch.ones(3, 3, device=toy).unfold(1, 2, 1)
    for take in (lambda x: x, lambda x: x[0], ctorch.detach, lambda x: x.data):
        with pytest.raises(RuntimeError, match="read-only"):
            take(part).zero_()
    with pytest.raises(NotImplementedError, match=r"as_strided.*toy"):
        part.as_strided((1,), (1,))
    del part
    gc.collect()
    assert len(stand_ins.live) == before


def written_after(take):
    def function(x):
        y = x * 2
        part = take(y)
        y += 1
        return part * 1

    return function


def written_through(x):
    y = x + 1
    y[:3, :3].diagonal().mul_(3)
    y.unfold(0, 2, 2)[1].zero_()
    return y


PROGRAMS = [
    *map(written_after, VIEWS),
    written_through,
    written_after(lambda x: x[1].as_strided((2, 3), (7, 1))),
    lambda x: x.as_strided((2, 2), (1, 5), 3) + 1,
]


@pytest.mark.parametrize("function", [*PROGRAMS, written_after(lambda x: x.view(ctorch.int32))])
@pytest.mark.parametrize("static", [False, True])
def test_plans_give_the_eager_result(function, static):
    compiled = ctorch.compile(function, fullgraph=True, static=static)
    for x in (grid(ctorch), grid(ctorch) * 3, grid(ctorch) - 1):
        assert compiled(x).tolist() == function(x).tolist()


@pytest.mark.parametrize("function", PROGRAMS[:4])
@pytest.mark.parametrize("static", [False, True])
def test_plans_follow_writes_on_a_device_without_strided_views(toy, function, static):
    compiled = ctorch.compile(function, fullgraph=True, static=static)
    for x in (grid(ctorch), grid(ctorch) * 3):
        assert compiled(x.to(toy)).tolist() == function(x).tolist()


def test_a_plan_refuses_an_input_that_a_given_offset_does_not_fit():
    compiled = ctorch.compile(lambda x: x.as_strided((2,), (1,), 3) + 1, static=True)
    assert compiled(grid(ctorch)[0]).tolist() == [4, 5]
    with pytest.raises(RuntimeError, match="storage offset 0"):
        compiled(grid(ctorch)[1])


@pytest.mark.parametrize("function", PROGRAMS)
def test_exported_models_give_the_eager_result(function, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ctorch.onnx.export(function, (grid(ctorch).float(),), tmp_path / "model.onnx")
    session, x = onnxruntime.InferenceSession(tmp_path / "model.onnx"), grid(ctorch).float() * 3
    (found,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert found.tolist() == function(x).tolist()


def test_exported_windows_leave_sizes_open(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path, options = tmp_path / "model.onnx", {"input_names": ["x"], "dynamic_axes": {"x": [1, 2]}}
    ctorch.onnx.export(lambda x: x.unfold(1, 2, 1) * 2, (ctorch.ones(2, 5, 3),), path, **options)
    x = ctorch.arange(56.0).view(2, 7, 4)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert found.tolist() == (x.unfold(1, 2, 1) * 2).tolist()


@pytest.mark.parametrize("name", ["uint8", "int16", "bfloat16", "int32", "int64"])
@pytest.mark.parametrize("source", SOURCES)
def test_view_as_a_dtype(name, source):
    ours, theirs = grid(ctorch).float(), grid(torch).float()
    try:
        expected = source(theirs).view(getattr(torch, name))
    except RuntimeError:
        with pytest.raises(RuntimeError, match="view: "):
            source(ours).view(getattr(ctorch, name))
        return
    found = source(ours).view(getattr(ctorch, name))
    assert (found.tolist(), layout(found)) == (expected.tolist(), layout(expected))
    found[0, 0], expected[0, 0] = 7, 7
    assert ours.tolist() == theirs.tolist() and ours._version == 1


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    "change",
    [
        lambda y, x: y.set_(x[1:].t()),
        lambda y, x: y.set_(x.untyped_storage()),
        lambda y, x: y.set_(x.untyped_storage(), 3, (2, 2), (1, 5)),
        lambda y, x: y.set_(x.untyped_storage(), 3, (2, 2)),
        lambda y, x: x[2].resize_(2, 4),
        lambda y, x: x.t().resize_(5),
        lambda y, x: x.as_strided_((2, 2), (3, 1), 1),
    ],
)
def test_pointing_a_tensor_at_other_memory(change, device):
    def run(T):
        x = grid(T, device=device)
        y = change(x.new_empty(0), x)
        assert y.untyped_storage() is x.untyped_storage()
        y.mul_(2)
        return layout(y), device == "cpu" and (y.is_set_to(y.detach()), y.is_set_to(x), x.tolist())

    assert run(ctorch) == run(torch)


def test_growing_keeps_the_elements_and_bad_sources_are_refused():
    x = ctorch.arange(4)
    assert x.resize_(2, 3).flatten()[:4].tolist() == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="out of bounds"):
        x.set_(ctorch.UntypedStorage(8), 0, (2,))
    with pytest.raises(RuntimeError, match="nothing negative"):
        x.as_strided((2,), (-1,), 1)
    assert x.set_().shape == (0,)


def test_each_block_of_memory_has_one_storage():
    for device in ("cpu", "meta"):
        x = grid(ctorch, device=device)
        assert x[1].untyped_storage() is x.data.t().untyped_storage()
        assert x.untyped_storage() is not x.clone().untyped_storage()
    array = np.arange(24.0).reshape(4, 6)[1:, ::2]
    assert layout(ctorch.from_numpy(array))[:3] == layout(torch.from_numpy(array))[:3]
    assert ctorch.from_numpy(array).as_strided((3,), (1,)).tolist() == [6, 7, 8]
    assert copy.deepcopy(ctorch.UntypedStorage([1, 2])).tolist() == [1, 2]


@pytest.mark.parametrize("lend", [ctorch.Tensor.numpy, np.asarray, torch.from_dlpack])
def test_a_storage_knows_that_it_is_shared(lend):
    x = grid(ctorch)
    x.tolist()
    assert not storage.is_shared(x)
    lent = lend(x[1])
    assert storage.is_shared(x[2]) and not storage.is_shared(x + 1)
    assert storage.is_shared(ctorch.from_dlpack(lent))
    assert storage.is_shared(ctorch.from_numpy(np.ones(2)))


def test_a_storage_from_a_file(tmp_path):
    path = tmp_path / "bytes"
    shared = ctorch.UntypedStorage.from_file(path, shared=True, nbytes=8)
    ctorch.empty(0, dtype=ctorch.int16).set_(shared[2:6]).fill_(1)
    ctorch.UntypedStorage.from_file(path, nbytes=8).fill_(9)
    assert list(path.read_bytes()) == shared.tolist() == [0, 0, 1, 0, 1, 0, 0, 0]
    with pytest.raises(RuntimeError, match="cannot map 9"):
        ctorch.UntypedStorage.from_file(path, nbytes=9)


@pytest.mark.parametrize("T", [ctorch, torch])
@pytest.mark.parametrize("view", SOURCES)
def test_tensors_that_are_deep_copied_together_still_share_memory(T, view):
    x = T.arange(24.0).view(4, 6)
    whole, part = copy.deepcopy([x, view(x)])
    whole.mul_(2)
    assert part.tolist() == (view(x) * 2).tolist() and part.stride() == view(x).stride()
    assert copy.deepcopy(T.nn.Parameter(x[0])).untyped_storage().nbytes() == 24


@pytest.mark.parametrize("T", [ctorch, torch])
def test_a_storage_can_be_freed_and_regained(T):
    x = T.ones(10_000)
    tail = x[-2:]
    x.untyped_storage().resize_(8)
    gc.collect()
    assert tail.untyped_storage().size() == 8 and x[:2].tolist() == [1, 1]
    tail.untyped_storage().resize_(0).resize_(40_000)
    x.fill_(3)
    assert tail.tolist() == [3, 3] and x.untyped_storage().size() == 40_000
    grown = T.UntypedStorage(0).resize_(8)
    assert T.empty(0).set_(grown).untyped_storage() is grown and len(grown) == 8


def test_a_storage_refuses_a_size_that_its_tensors_could_not_follow():
    with pytest.raises(RuntimeError, match="from 0 to 8 bytes"):
        ctorch.ones(2).untyped_storage().resize_(12)
    with pytest.raises(RuntimeError, match="not resizable"):
        ctorch.from_numpy(np.ones(2)).untyped_storage().resize_(0)


def test_resizing_refuses_to_leave_views_behind():
    x = ctorch.arange(4)
    view = x[:2]
    with pytest.raises(RuntimeError, match="could not follow"):
        x.resize_(8)
    del view
    assert x.resize_(8)[:4].tolist() == [0, 1, 2, 3]
