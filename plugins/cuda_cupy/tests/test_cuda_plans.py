"""Compiled functions against eager calls on the same device."""

import gc
import weakref

import pytest
from cuda_support import (
    CPU_ONLY,
    EVERYTHING,
    Images,
    Run,
    Text,
    assert_agrees,
    emulated_only,
    emulator,
    exact,
    keep_busy,
    needs_device,
    no_waits,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch import bfloat16, cuda, float16, float32
from ctorch.nn import functional as F
from ctorch.testing._sample import gradients
from ctorch.testing._samples import all_samples, optimizers

# The default would run a first call op by op.
compile_at_once = ctorch.compile(static=True)

pytestmark = needs_device


def randn(*shape):
    return ctorch.randn(shape, device="cuda")


@pytest.mark.parametrize("kind", [Images, Text])
@pytest.mark.parametrize("dtype", [None, bfloat16, float16], ids=str)
def test_compiled_steps_equal_eager_ones(kind, dtype):
    def trained(wrap):
        run = Run(kind, "cuda", dtype)
        step = wrap(run.step)
        losses = [run.losses(5, step)]
        run.optimizer.param_groups[0]["lr"] = 0.005
        with no_waits():
            losses.append(run.losses(3, step))
        state = [each.flatten().float() for each in run.model.state_dict().values()]
        grads = [each.grad.flatten() for each in run.model.parameters()]
        return map(ctorch.cat, (losses, state, grads))

    for found, expected in zip(trained(compile_at_once), trained(lambda step: step), strict=True):
        assert_agrees(found, expected, 1e-3 if dtype is None else 5e-2)


@emulated_only
def test_a_settled_step_is_one_graph_between_two_copies():
    run = Run(Images, "cuda", bfloat16)
    step = compile_at_once(run.step)
    for turn in range(6):
        before = emulator.count("launches"), emulator.count("graph_launches")
        step(*run.batches[turn % 2])
    assert (emulator.count("launches"), emulator.count("graph_launches")) == (
        before[0] + 2,
        before[1] + 1,
    )
    assert "fused[add, relu]" in ctorch.describe(step)
    convolutions = [graph for graph, _ in emulator.cudnn.executed[-5:]]
    assert all(tensor.stride[1] == 1 for graph in convolutions for tensor in graph.inputs)


def test_gradients_flow_through_a_compiled_module():
    run = Run(Text, "cuda")
    compiled = compile_at_once(run.model)
    for turn in range(4):
        first, second = (run.batches[(turn + each) % 2][0] for each in (0, 1))
        found, expected = (
            ctorch.grad((model(first) * model(second)).sum(), list(run.model.parameters()))
            for model in (compiled, run.model)
        )
        assert_agrees(*(ctorch.cat([g.flatten() for g in each]) for each in (found, expected)))


STEPS = [
    lambda x, y: x * y + 0.1,
    lambda x, y: F.gelu(x, approximate="tanh") - y,
    lambda x, y: ctorch.where(x > 0.3, y, -x),
    lambda x, y: x.clamp(max=1).half().float().sigmoid().to(y.dtype),
    lambda x, y: x + (y * 9).long() // 4 % 3,
    lambda x, y: x - (x * y).mean(0),
    lambda x, y: x + x.abs().amax(1, True),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(
    st.lists(st.sampled_from(STEPS), min_size=2, max_size=4),
    st.sampled_from([float32, bfloat16]),
    st.sampled_from([5, 140]),
)
def test_fused_chains_equal_eager_ones(steps, dtype, rows):
    def chain(x, y):
        for step in steps:
            x = step(x, y)
        return x

    x, y = randn(rows, 120).to(dtype), randn(120).to(dtype)
    assert_agrees(compile_at_once(chain)(x, y), chain(x, y))


# An optimizer belongs outside a compiled function, and its samples make theirs inside.
SAMPLES = [
    each
    for each in all_samples()
    if not (each.raises or each.reads_values or "empty" in each.name)
    and not any(each is step for step in optimizers.SAMPLES)
]


@pytest.mark.parametrize("sample", SAMPLES[:: 1 if EVERYTHING else 25], ids=lambda each: each.name)
def test_a_replayed_sample_equals_the_eager_one(sample):
    def function(*tensors):
        results = sample.run(ctorch, tensors)
        return *results, *gradients(ctorch, results, tensors, create_graph=False)

    def evaluated(function):
        ctorch.manual_seed(0)
        element = float32 if float32 in sample.dtypes else sample.dtypes[0]
        tensors = sample.tensors(ctorch, element, "cuda", requires_grad=True, strided=True)
        with exact():
            return *function(*tensors), *tensors

    compiled = compile_at_once(function)
    try:
        runs = [evaluated(compiled) for _ in range(3)]
    except NotImplementedError as error:
        if str(error).split(":")[0] not in CPU_ONLY:
            raise
        pytest.skip(str(error))
    for found, expected in zip(runs[-1], evaluated(function), strict=True):
        assert_agrees(found, expected, 1e-3)


def test_inputs_may_move_and_outputs_stay_valid():
    @compile_at_once
    def accumulate(total, x, row):
        total.add_(x * row)
        return total.sum(0)

    source, totals, kept = randn(40, 3, 14), ctorch.zeros(2, 3, 10, device="cuda"), []
    expected = totals.clone()
    for turn in range(40):  # the total moves once it has settled, and the rest all the time
        x, row = source[turn, :, ::2], source[turn, 0, 1:8]
        which = int(20 <= turn < 30)
        expected[which, :, :7] += x * row
        kept.append((accumulate(totals[which, :, :7], x, row), expected[which, :, :7].sum(0)))
    assert_agrees(totals, expected)
    assert_agrees(*map(ctorch.stack, zip(*kept, strict=True)))


def test_a_replay_on_another_stream_follows_the_last():
    """They share their temporaries. Here they also share `total`, which shows their order."""
    total, double_and_add = (
        ctorch.zeros(3, device="cuda"),
        compile_at_once(lambda t, x: t.add_(t + x)),
    )
    digits = [ctorch.full((3,), float(digit), device="cuda") for digit in "00101"]
    for turn, digit in enumerate(digits):
        if turn < 3:
            cuda.synchronize()
        with cuda.Stream() as last:
            keep_busy()
            double_and_add(total, digit)
    last.synchronize()
    assert total.tolist() == [0b101] * 3


def test_a_plan_that_is_dropped_keeps_its_memory_until_a_replay_on_another_stream_ends():
    """The pool would lend it at once to the stream that the graph was captured on."""
    function, side, x = compile_at_once(lambda x: x.cumsum(0).flip(0)), cuda.Stream(), randn(64)
    function(x), function(x), gc.collect(), cuda.synchronize(), cuda.empty_cache()
    with side:
        keep_busy()
        result = function(x)
    del function
    gc.collect()
    bystanders = [ctorch.ones_like(x) for _ in range(64)]
    cuda.current_stream().synchronize(), side.synchronize()
    assert ctorch.stack(bystanders).eq(1).all()
    assert_agrees(result, x.cumsum(0).flip(0))


@emulated_only
def test_a_graph_keeps_the_cudnn_plans_whose_kernels_it_launches(monkeypatch):
    from ctorch_cuda_cupy.cudnn import graphs
    from ctorch_cuda_cupy.runtime import planning

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x)

    def build(*arguments, build=graphs.build, **options):
        built.append(weakref.ref(plan := build(*arguments, **options)))
        return plan

    monkeypatch.setattr(graphs, "build", build)
    monkeypatch.setattr(planning, "_MOST_ROUTINES", 1)
    function, x, built = compile_at_once(attend), randn(1, 1, 11, 8).half(), []
    function(x), function(x)
    attend(x[:, :, 1:])  # whose plan takes the place of the first
    cuda.synchronize(), gc.collect()
    assert len(built) == 2 and built[0]() is not None
    del function
    gc.collect()
    assert built[0]() is None


def test_a_graphs_memory_is_its_own_and_goes_with_it():
    x = randn(64, 64)
    expected = x.flip(0).flip(1).sum(1)
    gc.collect(), cuda.synchronize()
    before = cuda.memory_allocated()
    function = compile_at_once(lambda x: x.flip(0).flip(1).sum(1))
    function(x), function(x), cuda.empty_cache()
    assert cuda.memory_allocated() >= before + 2 * 64 * 64 * 4
    bystanders = [ctorch.ones_like(x) for _ in range(8)]
    assert_agrees(function(x), expected)
    assert ctorch.stack(bystanders).eq(1).all()
    del function, bystanders
    gc.collect()
    assert cuda.memory_allocated() == before


def test_a_bad_index_in_a_replay_is_raised():
    table, look_up = randn(4, 3), compile_at_once(lambda table, index: F.embedding(index, table))
    for index in range(4):
        assert ctorch.equal(look_up(table, ctorch.tensor(index, device="cuda")), table[index])
    with pytest.raises(IndexError, match="index 4 is out of range"):
        look_up(table, ctorch.tensor(4, device="cuda")).tolist()


def test_a_plan_that_inverts_is_replayed_without_a_graph():
    x, function = randn(5, 5), compile_at_once(lambda x: (x * 2).inverse())
    for _ in range(3):
        assert_agrees(function(x), (x * 2).inverse())


def test_a_failed_capture_warns_and_runs_node_by_node(monkeypatch):
    from ctorch_cuda_cupy.plans import program

    def through_the_host(node, operands):
        ctorch.tensor([1], device="cuda")
        return run_node(node, operands)

    run_node, x, function = program.run_node, randn(3, 3), compile_at_once(lambda x: x @ x)
    function(x)
    monkeypatch.setattr(program, "run_node", through_the_host)
    with pytest.warns(RuntimeWarning, match="cannot be a CUDA graph"):
        assert_agrees(function(x), x @ x)
    assert_agrees(function(x), x @ x)
    assert cuda.current_stream() == cuda.default_stream()


def test_the_profiler_times_ops_by_events():
    layer, x = ctorch.nn.Linear(4, 4).cuda(), randn(4, 4)
    label = ctorch.profiler.record_function("step")
    with ctorch.profiler.profile(profile_memory=True) as profile, label:
        kept = layer(x).exp()
    step, *ops = profile.events()
    served = [each for each in ops if each.kernel != "decomposition"]
    assert served and all(each.device_start is not None for each in served)
    assert step.device_time_total == pytest.approx(sum(op.self_device_time_total for op in ops))
    assert step.device_memory_usage >= kept.nbytes and not step.cpu_memory_usage


def test_the_profiler_sees_each_node():
    x, function = randn(4, 4), compile_at_once(lambda x: (x @ x + 1).relu().sum())
    function(x)
    with ctorch.profile() as profile:
        function(x)
    assert {row[0] for row in profile.rows} == {"matmul", "fused[add, relu, sum]", "view"}


def test_deferred_ops_are_queued_before_the_stream_changes():
    def function(x):
        side, doubled = ctorch.cuda.Stream(), x + x
        side.wait_stream(ctorch.cuda.current_stream())
        with ctorch.cuda.stream(side):
            product = doubled @ x
        ctorch.cuda.current_stream().wait_stream(side)
        return product + x

    compiled, x = ctorch.compile(function), randn(4, 4)
    for _ in range(4):
        assert_agrees(compiled(x), function(x))
    assert ctorch.describe(compiled).count("a device or a stream") == 2
