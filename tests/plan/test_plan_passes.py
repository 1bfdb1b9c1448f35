"""Each pass on its own: what it changes, and that the plan still means the same."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import registered, toy_plugin

import ctorch
from ctorch import nn
from ctorch.plan import PortableProgram, capture, passes
from ctorch.plan._tracer import Tracer
from ctorch.testing import assert_close


def raw(function, *tensors):
    """The plan as it is traced, before any pass."""
    tracer = Tracer()
    for tensor in tensors:
        tracer.alias_of(tensor)
    with tracer.recording():
        result = function(*tensors)
    tracer.rewind_versions()
    return tracer.plan([tracer.value_of(result)])


def titles(plan):
    return [node.title for node in plan.nodes]


def results(plan, *tensors):
    handles = PortableProgram(plan).run([each._handle for each in tensors])
    return list(map(ctorch.from_numpy, handles))


def fused(plan):
    return passes.fuse(plan, lambda node: node.is_pointwise, lambda node: node.name == "sum")


@pytest.fixture
def x():
    return ctorch.randn(3, 4)


def test_dead_code_goes_and_updates_stay(x):
    plan = raw(lambda a, b: [a.exp().sin(), b.add_(1), a.neg()][-1], x, x.clone())
    assert titles(passes.remove_dead_code(plan)) == ["add", "neg"]


def test_duplicates_merge_but_not_across_a_write_or_a_signed_zero(x):
    def function(a):
        early = a.exp() + a.exp() + 1 / (a * 0.0) + 1 / (a * -0.0)
        return early + a.add_(1).exp()

    names = titles(passes.merge_duplicates(raw(function, x)))
    assert (names.count("exp"), names.count("mul")) == (2, 2)


def test_views_join_and_idle_copies_go(x):
    plan = raw(lambda a: a.T.T.clone().view(12).view(2, 6)[:].exp(), x)
    assert titles(passes.remove_dead_code(passes.simplify(plan))) == ["view", "exp"]


def test_constants_are_computed_once(x):
    def function(a):
        table = (ctorch.arange(4.0) * 2).exp()
        table[0] = 7
        return a * table

    plan = passes.remove_dead_code(passes.fold_constants(raw(function, x)))
    assert titles(plan) == ["mul"] and len(plan.constants) == 1
    assert_close(results(plan, x), [function(x)])


def test_decomposing_reaches_primitives(x):
    plan = passes.decompose(capture(lambda a: a.log_softmax(1), [x]), keeps=lambda node: False)
    assert {"amax", "exp", "log"} <= set(titles(plan))
    assert_close(results(plan, x), [x.log_softmax(1)])


def test_chains_fuse_up_to_a_reduction(x):
    plan = fused(capture(lambda a: ((a + 1).relu() * a).sum(0).exp(), [x]))
    assert titles(plan) == ["fused[add, relu, mul, sum]", "exp"]
    assert_close(results(plan, x), [((x + 1).relu() * x).sum(0).exp()])


def test_fusion_needs_a_single_consumer_of_the_same_shape(x):
    assert titles(fused(capture(lambda a: (b := a + 1, b.relu()), [x]))) == ["add", "relu"]
    assert titles(fused(capture(lambda a, b: b.exp() + a, [x, x[0]]))) == ["exp", "add"]


def test_a_cheap_group_is_computed_again_where_its_source_is_kept(x):
    def function(a, keeps):
        scaled = a * 2 + 1
        both = scaled.relu().softmax(0), scaled.sin().softmax(1)
        return (*both, a.softmax(0)) if keeps else both

    for keeps, first in (True, "fused[mul, add, relu]"), (False, "fused[mul, add]"):
        plan = passes.recompute(fused(capture(function, [x, keeps])), lambda group: True)
        assert titles(plan)[0] == first
        assert_close(results(plan, x), list(function(x, keeps)))


def test_a_large_result_that_would_wait_is_computed_again():
    def function(a):
        active = (a + 1).relu()
        chain = active.softmax(0)
        for _ in range(8):
            chain = chain.softmax(1)
        return ctorch.cat([chain, active, a])

    x = ctorch.randn(512, 512)
    before = fused(capture(function, [x]))
    after = passes.shorten_lifetimes(before)
    assert titles(after) == [*titles(before)[:-1], "fused[add, relu]", "cat"]
    assert_close(results(after, x), [function(x)])


def test_the_gradients_of_slices_go_into_one_total(x):
    def function(a):
        row, column = ctorch.zeros_like(a), ctorch.zeros_like(a)
        row[0], column[:2, 1] = a[0].exp(), a[:2, 1].sin()
        return a * 2 + column + row

    plan = passes.tidy(raw(function, x))
    changed = passes.add_in_place(plan)
    assert titles(changed).count("write") == titles(plan).count("write")
    assert [node.result.shape for node in changed.nodes if node.name == "add"] == [(2,), (4,)]
    assert_close(results(changed, x), [function(x)])


def test_a_product_takes_its_reader_as_an_epilogue(x):
    def function(a):
        product = a @ a.T
        return (product + 1).relu(), product.softmax(0)

    plan = passes.attach_epilogues(
        fused(capture(function, [x])), lambda head, _: head.name == "matmul"
    )
    assert titles(plan) == ["permute", "fused[matmul, add, relu]", "softmax"]
    assert_close(results(plan, x), list(function(x)))


def test_a_linear_layers_input_gradient_gets_a_node_of_its_own(x):
    weight = ctorch.randn(2, 4, requires_grad=True)

    def function(a, weight):
        first, second = ctorch.grad(nn.functional.linear(a, weight).sum(), [a, weight])
        return first.sum() + second.sum()

    plan = passes.split_gradients(raw(function, x.requires_grad_(), weight))
    assert titles(plan).count("linear_backward") == 2
    assert_close(results(plan, x, weight), [function(x, weight)])


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", ["conv", "linear"])
def test_batch_norm_folds_into_the_layer_before(kind, bias):
    if kind == "conv":
        model, x = (
            nn.Sequential(nn.Conv2d(2, 3, 3, bias=bias), nn.BatchNorm2d(3)),
            ctorch.randn(4, 2, 6, 6),
        )
    else:
        model, x = nn.Sequential(nn.Linear(2, 3, bias=bias), nn.BatchNorm1d(3)), ctorch.randn(4, 2)
    for tensor in (model[1].weight, model[1].bias, model[1].running_mean, model[1].running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    plan = passes.tidy(passes.fold_batch_norm(capture(model.eval(), [x])))
    assert titles(plan) == ["conv2d" if kind == "conv" else "linear"]
    assert_close(results(plan, x), [model(x).detach()])


def test_images_stay_channels_last_and_a_weight_is_packed_once():
    conv, x = nn.Conv2d(4, 4, 3, padding=1), ctorch.randn(2, 4, 5, 5)

    def function(x):
        return conv(conv(x).relu()).flatten(1)

    plan = capture(function, [x])
    plan = passes.use_channels_last(plan, lambda node: node.name == "conv2d", lambda node: False)
    convolutions = [node for node in plan.nodes if node.name == "conv2d"]
    assert all(node["input"].spec.strides == (100, 1, 20, 4) for node in convolutions)
    assert convolutions[0]["weight"] is convolutions[1]["weight"]
    assert convolutions[0]["weight"].order == (0, 2, 3, 1) and titles(plan).count("contiguous") == 2
    assert_close(results(plan, x), [function(x).detach()])


def test_a_write_is_in_place_unless_the_old_value_is_still_needed(x):
    def function(a, keeps):
        b = a.exp()
        old = b.clone()
        b[0] = 0
        return b + old if keeps else b + 1

    plans = [passes.tidy(raw(lambda a, k=keeps: function(a, k), x)) for keeps in (False, True)]
    assert [titles(passes.place_writes(plan)).count("clone") for plan in plans] == [0, 1]
    assert_close(results(plans[1], x), [function(x, True)])


@pytest.mark.parametrize("keeps", [False, True])
def test_an_indexed_write_to_a_view_copies_the_whole_only_if_that_is_still_needed(keeps):
    def function(cache, place, row):
        old = cache.clone()
        cache.index_copy_(1, place, row)
        cache[:, place + 1] = -row
        return cache + old if keeps else cache + 1

    cache, *others = ctorch.randn(2, 5, 3), ctorch.tensor([2]), ctorch.randn(2, 1, 3)
    plan, twin = passes.tidy(raw(function, cache, *others)), cache.clone()
    assert bool({"clone", "write"} & {*titles(passes.place_writes(plan))}) == keeps
    assert_close(results(plan, cache, *others), [function(twin, *others)])
    assert_close(cache, twin)


def test_a_chain_needs_two_buffers_however_long(x):
    plan = passes.place_writes(capture(lambda a: a.exp().sin().cos().tanh().exp().neg(), [x]))
    assert passes.assign_offsets(passes.lifetimes(plan), alignment=1)[1] == 2 * x.nbytes


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 9), st.integers(0, 4)), max_size=20))
def test_buffers_that_coexist_never_overlap(needs):
    buffers = dict(
        enumerate(passes.Lifetime(size, first, first + more) for size, first, more in needs)
    )
    offsets, total = passes.assign_offsets(buffers)
    assert all(offsets[n] % 64 == 0 and offsets[n] + buffers[n].nbytes <= total for n in buffers)
    for (a, first), (b, second) in itertools.permutations(buffers.items(), 2):
        if first.first <= second.first <= first.last and first.nbytes and second.nbytes:
            assert (
                offsets[a] + first.nbytes <= offsets[b] or offsets[b] + second.nbytes <= offsets[a]
            )


def test_a_plugin_compiles_plans_through_its_hook_or_passes_them_on():
    seen = []

    def compile_plan(plan):
        seen.append(titles(plan))
        return PortableProgram(plan) if len(seen) == 1 else NotImplemented

    with registered(toy_plugin(compile_plan=compile_plan)):
        x = ctorch.ones(2, device="toy")
        assert ctorch.compile(lambda x: x + 1, static=True)(x).tolist() == [2, 2]
        assert ctorch.compile(lambda x: x * 3, static=True)(x).tolist() == [3, 3]
        assert ctorch.compile(lambda x: (x * 3).cpu() + 1, static=True)(x).tolist() == [4, 4]
    assert seen == [["add"], ["mul"]]
