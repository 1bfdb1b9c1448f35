"""The half-precision copies of weights that a compiled step keeps must never be stale."""

import random
from contextlib import suppress
from functools import partial
from unittest import mock

import pytest
from cuda_support import EVERYTHING, needs_device, no_waits
from test_cuda_collectives import dist  # noqa: F401 (a fixture)

import ctorch
from ctorch import bfloat16, cuda, float16, nn, optim

pytestmark = needs_device
SHAPE = (16, 16)


@pytest.fixture(autouse=True)
def small_weights_count(monkeypatch):
    monkeypatch.setattr("ctorch_cuda_cupy.plans.halves._FEWEST_BYTES", 0)


class Training:
    """It has no reduction that a plan could reorder, so compiled steps give eager's very bits."""

    def __init__(self, wrap, half=bfloat16, optimizer=optim.AdamW):
        ctorch.manual_seed(0)
        layers = nn.Embedding(*SHAPE), *(nn.Linear(*SHAPE, bias=False) for _ in range(2))
        self.model = nn.Sequential(*layers).cuda()
        self.optimizer = optimizer(self.model.parameters(), lr=0.01)
        self.scaler = ctorch.amp.GradScaler("cuda", 4.0, enabled=half is float16)
        self.tokens, self.slopes = ctorch.arange(16).cuda(), noise()
        self.half, self.wrap, self.seen = half, wrap, []
        self.compiled, self.shrink = wrap(self.function), wrap(lambda weight: weight.mul_(0.5))

    def function(self, tokens, slopes):
        self.optimizer.zero_grad()
        with ctorch.autocast("cuda", self.half):
            result = self.model(tokens)
        self.scaler.scale((result.float() * slopes).sum()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return result.detach()

    def step(self):
        self.seen.append(self.compiled(self.tokens, self.slopes))

    def settled(self):
        for _ in range(6):
            self.step()
        return self

    def casts_in_a_step(self):
        from ctorch_cuda_cupy.runtime.counting import counting

        with counting() as counts:
            self.step()
        return counts.nbytes["narrow"] // (6 * SHAPE[0] * SHAPE[1])

    def assert_equals(self, other):
        pairs = zip(self.seen, other.seen, strict=True)
        for turn, (found, expected) in enumerate(pairs):
            assert found.tolist() == expected.tolist(), turn
        for found, expected in zip(self.model.parameters(), other.model.parameters(), strict=True):
            assert found.tolist() == expected.tolist()


def eager(function):
    return function


static = ctorch.compile(static=True)


def noise(*sizes):
    return (ctorch.randn(*sizes, *SHAPE) / 4).cuda()


def in_place(run, weight):
    with ctorch.no_grad():
        weight.mul_(0.5)


def through_data(run, weight):
    weight.data[3] = 0.25


def as_out(run, weight):
    ctorch.mul(noise(), 0.5, out=weight.detach())


def loaded(run, weight):
    run.model.load_state_dict({name: noise().cpu() for name in run.model.state_dict()})


def eager_step(run, weight):
    run.function(run.tokens, run.slopes)


def other_plan(run, weight):
    for _ in range(4):  # until it is a graph
        run.shrink(weight.detach())
        run.step()


def through_storage(run, weight):
    storage = weight.untyped_storage()
    storage.copy_(noise(len(storage) // weight.nbytes).untyped_storage())


def on_other_stream(run, weight):
    side = cuda.Stream()
    for work in (partial(in_place, run, weight), run.step):
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            work()
        cuda.current_stream().wait_stream(side)
        run.step()


def lent(run, weight):
    alias = ctorch.from_dlpack(weight.detach())
    run.step()
    alias.mul_(0.5)
    run.step()
    weight.data = noise()


def borrowed(run, weight):
    lender = noise()
    weight.data = ctorch.from_dlpack(lender)
    weight.record_stream(cuda.Stream())
    run.step()
    lender.mul_(0.5)
    run.step()
    weight.data = noise()


def by_address(run, weight):
    from cupy.cuda import runtime

    address, source = weight.data_ptr(), noise().cpu()
    run.step()
    stream = cuda.current_stream().cuda_stream
    runtime.memcpyAsync(address, source.data_ptr(), 64, runtime.memcpyHostToDevice, stream)
    cuda.synchronize()
    run.step()
    weight.data = noise()


def within_one_block(run, weight):
    for each in noise(2):
        weight.data = each
        run.step()


def in_a_freed_block(run, weight):
    for _ in range(2):
        weight.data = noise()


def overflowed(run, weight):
    if run.scaler.is_enabled():
        in_place(run, weight)
        run.compiled(run.tokens, run.slopes * float("inf"))


def out_of_range(run, weight):
    in_place(run, weight)
    with pytest.raises(IndexError):
        run.compiled(run.tokens + 1, run.slopes)
        cuda.synchronize()


def profiled(run, weight):
    in_place(run, weight)
    with ctorch.profile(quiet=True):
        run.step()


ROUTES = [
    *(in_place, through_data, as_out, loaded, eager_step, other_plan, through_storage),
    *(on_other_stream, lent, borrowed, by_address, within_one_block, in_a_freed_block),
    *(overflowed, out_of_range, profiled),
]


@pytest.mark.parametrize(
    ("wrap", "half", "optimizer"),
    [(static, bfloat16, optim.AdamW), (ctorch.compile, float16, partial(optim.SGD, momentum=0.5))],
    ids=["static", "deferred"],
)
def test_steps_between_other_writes_equal_eager_ones(wrap, half, optimizer):
    def trained(wrap):
        run, chance = Training(wrap, half, optimizer).settled(), random.Random(0)
        for route in chance.sample(ROUTES * 2, 2 * len(ROUTES)):
            route(run, run.model[chance.choice([1, 2])].weight)
            for _ in range(chance.choice([1, 2])):
                run.step()
        return run

    run = trained(wrap)
    run.assert_equals(trained(eager))
    in_place(run, run.model[1].weight)
    assert run.casts_in_a_step()  # so the copies were in use to the end


@pytest.mark.parametrize("name", ["RMSprop", "Adagrad", "Adadelta"][: 3 if EVERYTHING else 1])
def test_other_optimizers_write_the_copies(name):
    run = Training(static, optimizer=getattr(optim, name)).settled()
    run.assert_equals(Training(eager, optimizer=getattr(optim, name)).settled())
    assert "(updated)" in next(
        x for x in ctorch.describe(run.compiled).split("\n") if "bfloat" in x
    )


@pytest.mark.parametrize("wrap", [static, ctorch.compile], ids=["static", "deferred"])
def test_only_a_changed_weight_is_cast_again(wrap):
    run = Training(wrap).settled()
    with no_waits():
        assert run.casts_in_a_step() == 0
        in_place(run, run.model[2].weight)
        assert [run.casts_in_a_step() for _ in range(2)] == [1, 0]


def test_replays_of_a_graph_that_the_program_captured_are_seen(monkeypatch):
    import cupy

    monkeypatch.setattr("ctorch_cuda_cupy.runtime.captures.has_foreign_graph", False)

    def trained(wrap):
        run = Training(wrap)
        in_place(run, run.model[1].weight)  # a kernel cannot be loaded during a capture
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            in_place(run, run.model[1].weight)
            graph = stream.end_capture()
        run.settled()
        for _ in range(2):
            graph.launch()
            run.step()
        return run

    trained(static).assert_equals(trained(eager))


def test_no_copy_is_trusted_after_a_failed_run():
    run = Training(static).settled()
    failing = mock.patch("ctorch_cuda_cupy.plans.program.empty", side_effect=MemoryError)
    with failing, suppress(MemoryError):
        run.step()
    assert [run.casts_in_a_step() for _ in range(2)] == [2, 0]


def test_a_collective_counts_as_a_write_from_its_start_to_its_end(dist):  # noqa: F811
    run = Training(static).settled()
    work = dist.all_reduce(run.model[1].weight.data, async_op=True)
    assert run.casts_in_a_step() == 1
    work.wait()
    assert [run.casts_in_a_step() for _ in range(2)] == [1, 0]


def test_a_weight_that_is_used_or_changed_after_its_step_gives_eager_results():
    class Unusual(Training):
        def function(self, tokens, slopes):
            first, second = self.model[1].weight, self.model[2].weight
            old = first.detach().bfloat16()
            result = super().function(tokens, slopes)
            second.data.mul_(0.5)
            return result @ old @ first.detach().bfloat16()

    run = Unusual(static).settled()
    run.assert_equals(Unusual(eager).settled())
    in_place(run, run.model[1].weight)
    in_place(run, run.model[2].weight)
    assert run.casts_in_a_step() == 1
