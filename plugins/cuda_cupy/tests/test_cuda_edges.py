"""Where a GPU or its libraries would go wrong: late errors, streams, memory and odd values."""

import ctypes
import gc
import threading

import numpy as np
import pytest
from cuda_support import (
    assert_agrees,
    assert_as_on_cpu,
    emulated_only,
    emulator,
    keep_busy,
    needs_device,
    no_waits,
    seeded_and_on_the_reference,  # noqa: F401
)

import ctorch
from ctorch import cuda, nn, optim, randn
from ctorch.nn import functional as F

pytestmark = needs_device
cupy = pytest.importorskip("cupy")
MIB = 1 << 20
on_a_gpu_only = pytest.mark.skipif(emulator is not None, reason="is too large for the emulator")


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(optim.AdamW, ctorch.float32), (optim.SGD, ctorch.float16), (optim.Adamax, ctorch.float32)],
)
@pytest.mark.parametrize(
    "wrap",
    [lambda step: step, ctorch.compile, ctorch.compile(static=True)],
    ids=["eager", "compiled", "static"],
)
def test_a_bad_index_leaves_parameters_and_optimizer_state_as_they_were(wrap, kind, dtype):
    model = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 3)).to("cuda", dtype)
    optimizer = kind([{"params": layer.parameters()} for layer in model], 0.1, weight_decay=0.1)

    @wrap
    def step(tokens, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(tokens), labels).backward()
        optimizer.step()

    def state():
        slots = [each for own in optimizer.state.values() for each in own.values()]
        return [each.tolist() for each in (*model.parameters(), *slots)]

    good, bad = (ctorch.tensor([0, last], device="cuda") for last in (2, 7))
    for batch in [(bad, good), (good, bad)]:
        for _ in range(4):
            step(good, good.clone())
        before = state()
        with no_waits():
            step(*batch), step(good, good.clone())
        with pytest.raises(IndexError, match="7"):
            cuda.synchronize()
        assert state() == before
    step(good, good.clone())
    assert state() != before


@pytest.mark.parametrize("wrap", [lambda f: f, ctorch.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("side_goes_first", [True, False])
def test_backward_keeps_in_order_with_the_stream_of_its_forward(side_goes_first, wrap):
    streams = cuda.Stream(), cuda.current_stream()
    forward, backward = streams if side_goes_first else reversed(streams)
    loss_of = wrap(lambda weight: (weight + 3).square().sum())
    for _ in range(4):
        with forward:
            weight = ctorch.zeros(5000, device="cuda", requires_grad=True)
            keep_busy()
            loss = loss_of(weight)
        with backward, no_waits():
            keep_busy()
            loss.backward()
        with forward:  # these take the memory that was saved for the pass
            others = [ctorch.full((5000,), 50.0, device="cuda") for _ in range(4)]
        forward.synchronize(), backward.synchronize()
        assert weight.grad.eq(6).all() and others[0].eq(50).all()


def test_backward_does_not_wait_for_a_stream_that_only_came_before_its_forward():
    side, weight = cuda.Stream(), ctorch.ones(3, device="cuda", requires_grad=True)
    with side:
        keep_busy()
        ctorch.ones(3, device="cuda") * 2 * 2
    (weight * 2).sum().backward()
    assert weight.grad.tolist() == [2, 2, 2]
    assert not (emulator and side.query())


def attend(**options):
    return lambda *operands: F.scaled_dot_product_attention(*operands, **options)


@pytest.mark.parametrize(("queries", "is_causal"), [(8, False), (72, True)])
def test_attention_to_half_a_tile_of_keys_with_very_low_scores(queries, is_causal):
    query, key, value = (randn(1, 1, rows, 16) * 0.1 for rows in (queries, 64, 64))
    query[..., 0], key[..., 0] = 1, -480
    operands = [each.to("cuda", ctorch.bfloat16).requires_grad_() for each in (query, key, value)]
    result = attend(is_causal=is_causal)(*operands)
    assert all(each.isfinite().all() for each in ctorch.grad(result.sum(), operands))
    assert not emulator or emulator.cudnn.executed[-1][0].name == "sdpa"


@pytest.mark.parametrize("scale", [0.0, -0.125])
def test_causal_attention_with_a_scale_that_is_not_positive(scale):
    before = emulator and len(emulator.cudnn.executed)
    assert_as_on_cpu(attend(is_causal=True, scale=scale), *randn(3, 1, 2, 8, 16).bfloat16())
    assert before == (emulator and len(emulator.cudnn.executed))


@pytest.mark.parametrize("leading", [(70_000, 1), (1, 70_000)])
def test_cudnn_gets_no_more_heads_or_samples_than_it_can_launch(leading):
    from ctorch_cuda_cupy.cudnn import attention
    from ctorch_cuda_cupy.runtime.arrays import dense
    from ctorch_cuda_cupy.runtime.planning import declined

    x = dense((*leading, 4, 16), ctorch.bfloat16)
    assert attention.plan_forward(x, x, x, None, None, 0.0, False, 0.25) is declined


def test_attention_with_huge_scores_takes_the_best_value():
    query, key, value = randn(3, 1, 2, 8, 24, device="cuda")
    best = (query @ key.mT).argmax(-1, keepdim=True).expand_as(value)
    assert_agrees(attend()(query * 1e5, key * 1e5, value), value.gather(2, best))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_negative_nan_sorts_last(dtype):
    host = ctorch.from_numpy(np.array([1, np.copysign(np.nan, -1), -np.inf, np.nan, 0], dtype))
    assert host.cuda().argsort().tolist() == [2, 4, 0, 1, 3]
    assert host.cuda().topk(3).indices.tolist() == host.topk(3).indices.tolist()


def test_a_tiny_tensor_does_not_hold_on_to_a_large_block():
    gc.collect(), cuda.synchronize(), cuda.empty_cache()
    before = cuda.memory_reserved()
    ctorch.empty(100 * MIB, dtype=ctorch.uint8, device="cuda")
    tiny = [ctorch.empty(MIB // 4, device="cuda") for _ in range(8)]
    cuda.empty_cache()
    assert cuda.memory_reserved() - before <= len(tiny) * MIB


@emulated_only
def test_a_leaner_plan_runs_when_cudnns_workspace_does_not_fit(monkeypatch):
    monkeypatch.setattr(emulator.cudnn, "workspace_bytes", [0, 8 << 30, 4 << 30, 256, 0])
    x = ctorch.ones(1, 3, 7, 5, device="cuda")
    for _ in range(2):
        assert F.conv2d(x, x).item() == 105 and emulator.cudnn.executed[-1][1] == 3

    emulator.cudnn.workspace_bytes[3:] = []
    with pytest.raises(cuda.OutOfMemoryError):
        F.conv2d(x[:, :2], x[:, :2])


def test_a_graph_keeps_its_memory_under_a_limit(monkeypatch):
    from ctorch_cuda_cupy.plans.capture import Graph

    def work():
        for size in (20, 30):
            ctorch.empty(size * MIB, dtype=ctorch.uint8, device="cuda")
        return []

    gc.collect(), cuda.synchronize()
    before = cuda.memory_allocated()
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", str(40 * MIB))  # which each new pool reads
    graph = Graph(work)
    assert cuda.memory_allocated() == before + 50 * MIB
    del graph


def test_a_graphs_arrays_leave_no_gaps(monkeypatch):
    """They have 3, 2 and 4 units. A pool could not put the last where the first has been."""

    def widen(x):
        return x.flip(0)[: 2 * unit].flip(0).expand(2, -1).flip(1)[1, :8].flip(0)

    monkeypatch.setattr("ctorch_cuda_cupy.runtime.memory.MOST_SMALL_BYTES", unit := 1 << 12)
    x, function = ctorch.arange(3 * unit).byte(), ctorch.compile(widen, static=True)
    function(moved := x.cuda()), cuda.synchronize()
    before = cuda.memory_allocated()
    assert function(moved).tolist() == widen(x).tolist()
    assert cuda.memory_allocated() - before < 7 * unit


def test_a_run_that_strays_from_its_rehearsal_gets_other_memory():
    from cupy.cuda import using_allocator

    from ctorch_cuda_cupy.plans.capture import Graph
    from ctorch_cuda_cupy.runtime.workspace import Rehearsal, Workspace, unrehearsed

    def array(size=2):
        return ctorch.empty(size * MIB, dtype=ctorch.uint8, device="cuda")

    with using_allocator(rehearsal := Rehearsal()):
        for _ in range(2):
            array()
        with unrehearsed():
            array(8)
    workspace, kept = Workspace(*rehearsal.places()), []
    assert workspace.nbytes == 2 * MIB
    graph = Graph(lambda: kept.extend([array(), array(), array()]) or [], workspace)
    starts = sorted(each.data_ptr() for each in kept)
    assert min(starts[1] - starts[0], starts[2] - starts[1]) >= 2 * MIB
    del kept[:], graph


@emulated_only
def test_a_thread_may_poll_while_another_waits():
    """As a collective's helper thread does when it drops a tensor."""

    @ctypes.CFUNCTYPE(None)
    def work():
        if thread.ident is None:
            thread.start(), thread.join()
        seen.append("ran")

    seen, stream = [], cuda.current_stream()
    thread = threading.Thread(target=lambda: seen.append(stream.query()))
    emulator.library.emulator_enqueue(None, work)
    cuda.synchronize()
    assert seen == [False, "ran"]


def test_a_thread_may_synchronize_while_another_captures():
    from ctorch_cuda_cupy.plans.capture import Graph

    returned = []
    thread = threading.Thread(target=lambda: returned.append(cuda.synchronize()))
    Graph(lambda: thread.start() or thread.join(0.2) or [])
    thread.join()
    assert returned == [None]


@pytest.mark.parametrize("function", [attend(), lambda x, *_: F.conv2d(x, x)])
def test_cudnn_as_the_first_call_of_a_thread(function):
    x, found = randn(1, 2, 8, 16).to("cuda", ctorch.bfloat16), []
    expected = function(x, x, x).cpu()  # which leaves free blocks, so the thread allocates none
    thread = threading.Thread(target=lambda: found.append(function(x, x, x)))
    thread.start(), thread.join()
    assert_agrees(found[0], expected)


def test_bfloat16_is_native_from_ampere_on(monkeypatch):
    for capability, is_native in [((7, 5), False), ((8, 0), True)]:
        monkeypatch.setattr(cuda, "get_device_capability", lambda found=capability: found)
        assert cuda.is_bf16_supported() and cuda.is_bf16_supported(False) == is_native


@on_a_gpu_only
def test_a_tensor_of_over_2_to_the_32_elements():
    count = 2**32 + 1024
    if cuda.mem_get_info()[0] < 3 * count:
        pytest.skip("needs 12 GiB of free memory")
    x = ctorch.zeros(count, dtype=ctorch.bfloat16, device="cuda")
    x[-3] = 2
    x += 1
    assert x.argmax().item() == count - 3
    assert x[ctorch.tensor([-3, 2**31, 2**32], device="cuda")].tolist() == [3, 1, 1]
    assert x.view(-1, 1024).amax(0)[-4:].tolist() == [1, 3, 1, 1]


def test_the_last_write_to_a_place_stands_when_results_must_repeat():
    ctorch.manual_seed(0)
    rows, columns = ctorch.randint(-5, 5, (2, 40, 20))
    values, expected = ctorch.randn(40, 20, 3), ctorch.zeros(7, 5, 3)
    found = expected.cuda()
    expected.numpy()[rows.numpy(), columns.numpy()] = values.numpy()
    ctorch.use_deterministic_algorithms(True)
    try:
        found[rows.cuda(), columns.cuda()] = values.cuda()
        assert ctorch.equal(found.cpu(), expected)
        with pytest.raises(IndexError, match="out of bounds"):
            found[rows.cuda() + 1000, columns.cuda()] = values.cuda()
            ctorch.cuda.synchronize()
        assert ctorch.equal(found.cpu(), expected)
    finally:
        ctorch.use_deterministic_algorithms(False)


@emulated_only
def test_a_sum_of_more_terms_than_its_arrays_have_counts_them_in_64_bits(monkeypatch):
    """A fused sum over all pairs stores none of them. It is too long to run here."""
    from ctorch_cuda_cupy.generate import loops, operands
    from ctorch_cuda_cupy.runtime import arrays, compiler

    sources, size = [], 80_000
    monkeypatch.setattr(compiler, "load", lambda source, *_: sources.append(source))
    left, right, out = (arrays.dense(s, ctorch.float16) for s in [(size, 1), (1, size), (1, 1)])
    recipe = "Sum<float>", "term = {left * right};", "out = total.value;"
    given = {"left": left, "right": right, "out": operands.Write(out)}
    loops.reduction("pairs", (size, size), (0, 1), *recipe, **given)
    assert "load<8>" in sources[0] and "typedef long long Index" in sources[0]


def test_a_query_that_is_true_raises_the_pending_error():
    stream = ctorch.cuda.current_stream()
    for finished in (lambda: stream, stream.record_event):
        ctorch.zeros(2, device="cuda")[ctorch.tensor([5]).cuda()]
        watched = finished()
        with pytest.raises(IndexError, match="index 5 is out of bounds"):
            while not watched.query():
                pass
