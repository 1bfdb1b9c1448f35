"""Checks that every rank of one job runs in turn. `test_ranks.py` starts the job."""

import copy
import dataclasses
import json
import os
import sys
import traceback
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support import registered, toy_plugin

import ctorch
from ctorch import nn
from ctorch.dispatch import ALL_DTYPES
from ctorch.dispatch.threads import default_thread_count
from ctorch.nn.parallel import DistributedDataParallel as DDP
from ctorch.plan import stamp_of
from ctorch.testing import assert_close
from ctorch.utils._pytree import tree_map
from ctorch.utils.data import DataLoader, DistributedSampler

CASES = {}
dist = rank = size = None  # set in each rank


def case(function):
    CASES[function.__name__] = function
    return function


def cases_for(ranks):
    """Two ranks run them all. More run only those where a third rank is a new situation."""
    words = (
        "batch_norm",
        "subgroups",
        "messages",
        "own_collectives",
        "any_paths",
        "out_of_batches",
    )
    return [name for name in CASES if ranks == 2 or any(word in name for word in words)]


def gathered(value):
    values = [None] * size
    dist.all_gather_object(values, value)
    return values


def assert_alike(tensors):
    first, *others = gathered([each.tolist() for each in tensors])
    assert all(other == first for other in others)


def grads(model):
    return [each.grad for each in model.parameters()]


@case
def a_plan_hears_of_a_weight_that_arrives():
    weight = ctorch.ones(4)
    for arrive in (
        lambda: dist.all_reduce(weight),
        lambda: dist.broadcast(weight, 0),
        lambda: dist.recv(weight, 0) if rank else dist.send(weight, 1),
    ):
        stamp = stamp_of(weight._handle)
        arrive()
        assert rank == 0 or stamp_of(weight._handle) not in (stamp, None)


@case
def synchronised_batch_norm_sees_one_batch_even_if_a_rank_has_none():
    ctorch.manual_seed(0)
    whole, weights = ctorch.randn(2, 3 * size - 3, 2, 4, dtype=ctorch.float64)
    own = slice(max(3 * rank - 3, 0), 3 * rank)
    plain = nn.Sequential(nn.BatchNorm1d(2, momentum=None)).double()
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    results = []
    for model, part in ((plain, slice(None)), (synced, own)):
        inputs = (whole[part] + 1000).requires_grad_()
        output = model(inputs)
        (output * weights[part]).sum().backward()
        results.append(ctorch.stack([output.detach(), inputs.grad], 1))
    assert_close(results[1], results[0][own])
    dist.all_reduce(synced[0].weight.grad)
    assert_close(synced[0].weight.grad, plain[0].weight.grad)
    assert_close(synced.state_dict(), plain.state_dict())


# Collectives


@case
def the_group_and_torchruns_variables():
    assert gathered(rank) == list(range(size)) and dist.get_backend(dist.group.WORLD) == "mpi"
    names = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"]
    assert [int(os.environ[name]) for name in names] == [rank, rank, size, size]
    assert ctorch.get_num_threads() == max(1, default_thread_count() // size)
    assert list(DistributedSampler(range(2 * size), shuffle=False)) == [rank, rank + size]


@case
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    dtype=st.sampled_from(ALL_DTYPES),
    shape=st.lists(st.integers(0, 4), max_size=3),
    name=st.sampled_from(["SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"]),
    strided=st.booleans(),
    in_pieces=st.booleans(),
)
def collectives_match_numpy(dtype, shape, name, strided, in_pieces):
    from ctorch.distributed import _routes

    with pytest.MonkeyPatch.context() as patch:
        if in_pieces:  # as messages of gigabytes go
            patch.setattr(_routes, "_MOST_ELEMENTS", 5)
        check_collectives(dtype, shape, name, strided)


def check_collectives(dtype, shape, name, strided=False, device="cpu"):
    low, high = (-4, 5) if dtype.is_signed else (0, 2 if dtype is ctorch.bool else 256)
    values = np.random.default_rng(len(shape)).integers(low, high, (size, *shape))
    values = values.astype(dtype.numpy)

    def own():
        tensor = ctorch.tensor(values[rank], device=device)
        return ctorch.stack([tensor, tensor], -1)[..., 0] if strided else tensor

    parts, whole, copied = [own() for _ in values], own().new_empty(values.shape), own()
    dist.all_gather(parts, own())
    dist.all_gather_into_tensor(whole, own())
    dist.broadcast(copied, src=size - 1)
    assert [each.tolist() for each in parts] == whole.tolist() == values.tolist()
    assert copied.tolist() == values[-1].tolist()
    parts = [own() for _ in values] if rank == 1 else None
    dist.gather(own(), parts, dst=1)
    dist.scatter(copied, parts and parts[::-1], src=1)
    assert copied.tolist() == values[-1 - rank].tolist()

    reduced, op = own(), dist.ReduceOp[name]
    if name.startswith("B") if dtype.is_floating_point else name == "AVG":
        with pytest.raises(RuntimeError, match=f"{name} does not apply to {dtype.name}"):
            dist.all_reduce(reduced, op)
        return
    assert dist.all_reduce(reduced, op) is None
    bitwise = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}
    plain = {"SUM": np.sum, "AVG": np.mean, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max}
    combine = plain.get(name) or bitwise[name].reduce
    expected = combine(values.astype(float if dtype.is_floating_point else int), axis=0)
    assert_close(reduced.cpu(), ctorch.tensor(np.asarray(expected).astype(dtype.numpy)))
    share = own()
    dist.reduce_scatter(share, [own() if n == 1 else own() * False for n in range(size)], op)
    assert_close(share, reduced if rank == 1 else reduced * False)


@case
def narrow_sums_wrap_and_extremes_keep_nan():
    for dtype, value in [(ctorch.uint8, 200), (ctorch.int8, 100), (ctorch.int16, 30000)]:
        tensor = ctorch.full((300,), value, dtype=dtype)
        expected = tensor * size
        dist.all_reduce(tensor)
        assert ctorch.equal(tensor, expected)
    for op, other in [(dist.ReduceOp.MAX, size - 1), (dist.ReduceOp.MIN, 0)]:
        tensor = ctorch.full((size + 1,), float(rank))
        tensor[rank] = np.nan
        dist.all_reduce(tensor, op)
        assert tensor[:-1].isnan().all() and tensor[-1] == other


@case
def async_collectives_return_before_the_others_arrive():
    token, first, second = ctorch.zeros(1), ctorch.ones(3).half(), ctorch.tensor(rank)
    if rank == 1:
        dist.recv(token, 0)
    works = [dist.all_reduce(first, async_op=True), dist.broadcast(second, 1, async_op=True)]
    if rank == 0:
        assert not any(work.is_completed() for work in works)
        with pytest.raises(RuntimeError, match="timed out"):
            works[0].wait(timedelta(milliseconds=1))
        dist.send(token, 1)
    assert works[1].wait() and second.item() == 1
    dist.barrier()  # which finishes the earlier ones
    assert first.tolist() == [size] * 3
    with pytest.raises(RuntimeError, match="disagree"):
        dist.all_reduce(ctorch.ones(rank + 1), async_op=True).wait()
    dist.all_reduce(ctorch.ones(rank + 1), async_op=True)
    with pytest.raises(RuntimeError, match="all_reduce: the ranks disagree"):
        dist.barrier()


@case
def messages_go_by_tag_and_in_order():
    after, before = (rank + 1) % size, (rank - 1) % size
    large = ctorch.arange(300_000.0).view(500, 600)
    sent = [(large + rank).t(), ctorch.tensor(1), ctorch.tensor(2), ctorch.ones(0), large]
    works = [dist.isend(x, after, tag=tag) for x, tag in zip(sent, (7, 0, 0, 1, 2), strict=True)]
    small, turned = ctorch.zeros(2, dtype=ctorch.int64), ctorch.empty(500, 600).t()
    works += [dist.irecv(each, before) for each in small]
    assert dist.recv(ctorch.ones(0), tag=1) == dist.recv(turned, before, tag=7) == before
    with pytest.raises(RuntimeError, match="sent 300000 elements of float32, and the tensor has 2"):
        dist.recv(ctorch.ones(2), before, tag=2)
    assert all(work.wait() for work in works)
    assert small.tolist() == [1, 2] and ctorch.equal(turned.t(), large + before)


@case
def subgroups_count_their_own_ranks():
    pair = dist.new_group([size - 1, 0], sort_ranks=False)
    alone = dist.new_group([1], timeout=timedelta(milliseconds=10))
    assert (dist.get_rank(alone), dist.get_world_size(alone)) == ((0, 1) if rank == 1 else (-1, -1))
    tensor = ctorch.tensor([rank + 1.0])
    if rank == 1:
        with pytest.raises(RuntimeError, match="recv: timed out"):
            dist.recv(tensor, group=alone)
    else:
        with pytest.warns(UserWarning, match="does not belong"):
            dist.all_reduce(tensor, group=alone)
    dist.destroy_process_group(alone)
    if pair == dist.GroupMember.NON_GROUP_MEMBER:
        return
    assert dist.get_process_group_ranks(pair) == [size - 1, 0]
    assert dist.get_global_rank(pair, dist.get_rank(pair)) == rank
    assert dist.get_group_rank(pair, 0) == 1
    dist.reduce(tensor, dst=0, group=pair)
    dist.broadcast(tensor, group_src=1, group=pair)
    assert tensor.item() == size + 1
    assert dist.recv(tensor, group=pair) == 0 if rank else not dist.send(tensor, size - 1, pair)
    objects, own = None if rank else [None, None], [None]
    dist.gather_object(rank, objects, group=pair)
    dist.scatter_object_list(own, objects, group=pair)
    assert own == [rank]

    ctorch.manual_seed(rank)
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 1)).double()
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model), pair)
    wrapped = copy.deepcopy(DDP(synced, process_group=pair, bucket_cap_mb=0))
    model.load_state_dict(synced.state_dict())
    whole = ctorch.arange(16.0).double().sin().view(8, 2)
    wrapped(whole.chunk(2)[pair.rank()]).square().mean().backward()
    model(whole).square().mean().backward()
    assert_close(grads(wrapped), grads(model))
    dist.destroy_process_group(pair)
    with pytest.raises(ValueError, match="has been destroyed"):
        dist.barrier(pair)


@case
def halves_add_in_float32():
    tensor = ctorch.tensor(60000.0, dtype=ctorch.float16)
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
    assert tensor.item() == 60000


@case
def reduce_objects_and_async_op():
    tensor = ctorch.tensor([rank + 1.0], requires_grad=True)
    work = dist.reduce(tensor, dst=1, op=dist.ReduceOp.MIN, async_op=True)
    assert work.wait() and work.is_completed() and dist.barrier(async_op=True).wait()
    assert tensor.item() == (1 if rank == 1 else rank + 1)
    objects = [{"from": rank}, ctorch.arange(rank + 1)]
    dist.broadcast_object_list(objects, src=1)
    assert objects[0] == {"from": 1} and objects[1].tolist() == [0, 1]


@case
def autograd_sees_the_write():
    result = ctorch.ones(2, requires_grad=True).exp()
    dist.all_reduce(result)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@case
def bad_arguments_are_refused():
    one = ctorch.ones(2)
    for kind, message, call in [
        (TypeError, "all_reduce: expected a tensor, got float", lambda: dist.all_reduce(1.0)),
        (TypeError, "op must be a ReduceOp", lambda: dist.all_reduce(one, "sum")),
        (RuntimeError, "expanded tensor", lambda: dist.all_reduce(one.expand(3, 2))),
        (ValueError, "no rank 9 among", lambda: dist.broadcast(one, 9)),
        (ValueError, "has 1 places", lambda: dist.all_gather([one], one)),
        (ValueError, r"is float32 \[1\]", lambda: dist.all_gather([one[:1]] * size, one)),
        (RuntimeError, "must hold", lambda: dist.all_gather_into_tensor(one, one)),
        (ValueError, "come from new_group", lambda: dist.barrier(group=[0])),
        (ValueError, "different numbers", lambda: dist.new_group([0, 0])),
        (RuntimeError, "disagree", lambda: dist.new_group([rank])),
        (ValueError, "either dst or group_dst", lambda: dist.send(one)),
        (ValueError, "tag must be", lambda: dist.recv(one, tag=-1)),
        (ValueError, "gather_list must be given", lambda: dist.gather(one, dst=rank)),
        (RuntimeError, "must hold", lambda: dist.reduce_scatter_tensor(one, one)),
        (ValueError, "process group already", dist.init_process_group),
        (TypeError, "expected a Module", lambda: DDP(print)),
        (RuntimeError, "no parameter requires", lambda: DDP(nn.ReLU())),
        (ValueError, "a parameter is on cpu", lambda: DDP(nn.Linear(1, 1), device_ids=[1])),
        (ValueError, "cannot be negative", lambda: DDP(nn.Linear(1, 1), bucket_cap_mb=-1)),
    ]:
        with pytest.raises(kind, match=message):
            call()


@case
def ranks_that_disagree_all_raise_and_can_go_on():
    with pytest.raises(RuntimeError, match=r"(?s)rank 0 .* float32 \[1\].*rank 1 .* float32 \[2\]"):
        dist.all_reduce(ctorch.ones(rank + 1))
    with pytest.raises(RuntimeError, match=r"rank 0 is in barrier\s+rank 1 is in broadcast"):
        dist.broadcast(ctorch.ones(1), 0) if rank else dist.barrier()
    with pytest.raises(RuntimeError, match="disagree"):  # only past the end of a full line
        dist.all_reduce(ctorch.ones([1] * 60 + [rank + 1]))
    assert gathered(rank) == list(range(size))


def reduce_in_worker(batch):
    dist.all_reduce(ctorch.ones(1))


@case
def forked_workers_know_the_rank_but_cannot_communicate():
    options = {"num_workers": 2, "multiprocessing_context": "fork"}
    loader = DataLoader(range(2), collate_fn=lambda batch: dist.get_rank(), **options)
    assert list(loader) == [rank, rank]
    with pytest.raises(RuntimeError, match="a forked process"):
        list(DataLoader(range(2), collate_fn=reduce_in_worker, **options))
    dist.barrier()


# DistributedDataParallel


def network():
    layers = [nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2)]
    return nn.Sequential(*layers).double().to(memory_format=ctorch.channels_last)


def twins(build=network, **options):
    """A wrapped model, built from this rank's seed, and a plain one that equals rank 0's."""
    ctorch.manual_seed(rank)
    wrapped = DDP(build(), **options)
    ctorch.manual_seed(0)
    return wrapped, build()


def images():
    """A whole batch, and this rank's share."""
    whole = ctorch.randn(4 * size, 2, 4, 4, dtype=ctorch.float64)
    return whole, whole.chunk(size)[rank]


def assert_trains_like_one_process(wrapped, plain):
    optimizers = [ctorch.optim.Adam(each.parameters(), lr=0.05) for each in (wrapped, plain)]
    for _ in range(5):
        whole, share = images()
        for model, batch, optimizer in zip(
            (wrapped, plain), (share, whole), optimizers, strict=True
        ):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    for ours, expected in zip(wrapped.parameters(), plain.parameters(), strict=True):
        assert_close(ours.cpu(), expected.cpu(), rtol=1e-9, atol=1e-9)
    assert_alike(wrapped.parameters())


@case
def shares_equal_whole_batches_for_any_bucket_size():
    for megabytes in (None, 0, 300 / 2**20):
        assert_trains_like_one_process(*twins(bucket_cap_mb=megabytes))


@case
def buckets_leave_during_the_pass_and_only_once():
    from ctorch.distributed import _overlap, _replicas

    def noting(caller, flat, *rest):
        events.append(flat.numel())
        return reduce_as(caller, flat, *rest)

    reduce_as, events = _replicas.reduce_as, []
    for cap, expected in [
        (None, ["conv", 83]),
        (210 / 2**20, [26, "conv", 3, 54]),
        (0, [2, 24, "conv", 3, 54]),
    ]:
        wrapped = DDP(network(), bucket_cap_mb=cap)
        wrapped.module[0].register_full_backward_pre_hook(lambda *_: events.append("conv"))
        with pytest.MonkeyPatch.context() as patch:
            for module in (_overlap, _replicas):
                patch.setattr(module, "reduce_as", noting)
            events.clear()
            wrapped(images()[1].requires_grad_()).sum().backward()
        assert events == expected


class Routed(nn.ModuleList):
    def __init__(self):
        super().__init__(nn.Linear(2, 2).double() for _ in range(4))

    def forward(self, x, path):
        for step in path:
            if callable(step):
                x.register_hook(step)
            else:  # a pass of its own, so a layer that is used twice gets two gradients
                x = ctorch.utils.checkpoint.checkpoint(self[step], x, use_reentrant=True).tanh()
        return x


@case
def overlap_survives_any_paths_and_a_failed_pass():
    wrapped, plain = twins(Routed, bucket_cap_mb=0)
    random, x = np.random.default_rng(0), ctorch.ones(2, dtype=ctorch.float64, requires_grad=True)
    for step in range(12):
        if step % 4 == rank:
            with pytest.raises(ZeroDivisionError):
                wrapped(x, [0, 1, lambda grad: 1 / 0, 2, 3]).sum().backward()
        wrapped.zero_grad()
        plain.zero_grad()
        paths = random.integers(0, 4, (size, 3)).tolist()
        wrapped(x, paths[rank]).sum().backward()
        (sum(plain(x, path).sum() for path in paths) / size).backward()
        assert_close(grads(wrapped), grads(plain))


@case
def a_sharded_optimizer_trains_and_resumes_like_the_plain_one():
    from ctorch.distributed.optim import ZeroRedundancyOptimizer

    def build(model, kind, *more):
        first, *others = model.parameters()
        optimizer = kind([{"params": [first], "lr": 0.01}], *more, lr=0.05)
        optimizer.add_param_group({"params": others})
        return model, optimizer, ctorch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)

    def train(batch, model, optimizer, scheduler):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        scheduler.step()

    wrapped, plain = twins()
    sharded = build(wrapped, ZeroRedundancyOptimizer, ctorch.optim.AdamW)
    expected, path = build(plain, ctorch.optim.AdamW), Path(sys.argv[1], "sharded")
    for step in range(4):
        whole, share = images()
        train(share, *sharded)
        train(whole, *expected)
        model, optimizer, scheduler = sharded
        assert sum(gathered(len(optimizer.optim.state))) == 4
        with pytest.raises(RuntimeError, match="has not been consolidated"):
            optimizer.state_dict()
        optimizer.consolidate_state_dict(to=1)
        if rank == 1:
            ours, theirs = optimizer.state_dict(), expected[1].state_dict()
            assert ours["param_groups"] == theirs["param_groups"]
            assert_close(ours["state"], theirs["state"])
            saved = ctorch.io.capture_checkpoint(model, optimizer, schedulers={"lr": scheduler})
            ctorch.io.save_checkpoint(path, saved)
        dist.barrier()
        if step == 1:
            sharded = build(DDP(network()), ZeroRedundancyOptimizer, ctorch.optim.AdamW)
            saved = ctorch.io.load_checkpoint(path)
            ctorch.io.restore_checkpoint(saved, *sharded[:2], schedulers={"lr": sharded[2]})
    assert_close(list(sharded[0].parameters()), list(plain.parameters()))
    assert_alike(sharded[0].parameters())


@case
def a_device_may_bring_its_own_collectives():
    from ctorch.distributed._routes import _HostCommunicator

    class Direct:
        """MPI on the toy device's memory."""

        stream = None

        def __init__(self):
            self.host = _HostCommunicator(SimpleNamespace(comm=job.everyone.Dup(), job=job))

        def can_reduce(self, dtype, op):
            return op == "SUM"

        def __getattr__(self, name):
            calls.add(name)
            return lambda *given: getattr(self.host, name)(
                *tree_map(lambda x: getattr(x, "memory", x), given)
            )

    class Linked(type(toy_plugin().backend)):
        def connect(self, device, own, count, share):
            assert share(own) == list(range(count))
            return Direct()

    calls, job = set(), dist.group.WORLD.job
    with registered(toy_plugin("linked", backend=Linked())):
        check_collectives(ctorch.int16, [2, 3], "BOR", device="linked")
        assert calls == {"all_gather", "broadcast", "exchange"}
        check_collectives(ctorch.float16, [2, 3], "AVG", strided=True, device="linked")
        assert len(calls) == 5
        wrapped, plain = twins(lambda: network().to("linked"), device_ids=[0], bucket_cap_mb=0)
        assert_trains_like_one_process(wrapped, plain.cpu())


@case
def another_device_is_staged_through_the_host():
    with registered(toy_plugin()):
        wrapped, plain = twins(lambda: network().to("toy"), device_ids=[0], output_device="toy")
        assert_trains_like_one_process(wrapped, plain.cpu())
        tensor = ctorch.tensor([rank], device="toy")
        parts = [ctorch.empty_like(tensor) for _ in range(size)]
        dist.all_gather(parts, tensor)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        assert ctorch.cat([*parts, tensor]).tolist() == [*range(size), size - 1]


@case
def no_sync_accumulates_locally():
    wrapped, plain = twins(bucket_cap_mb=0)
    for last in (False, False, True):
        whole, share = images()
        plain(whole).mean().backward()
        if last:
            wrapped(share).mean().backward()
            continue
        with wrapped.no_sync():
            wrapped(share).mean().backward()
        first, second, *_ = gathered(grads(wrapped)[0].tolist())
        assert first != second
    assert_close(grads(wrapped), grads(plain))


@case
def graphs_of_any_form_are_averaged():
    def penalty(model, x):
        x = x.clone().requires_grad_()
        (slope,) = ctorch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().mean().backward()

    def twice(model, x):
        loss = model(x).square().mean()
        loss.backward(retain_graph=True)
        loss.backward()

    def decayed(model, x):
        return model(x).mean() + sum(each.square().sum() for each in model.parameters())

    for run in [
        penalty,
        twice,
        lambda model, x: decayed(model, x).backward(),
        lambda model, x: (model(x) * model(2 * x)).mean().backward(),
        lambda model, x: model(x).sigmoid_().mean().backward(),
        lambda model, x: model(x).square().mean().backward(create_graph=True),
        lambda model, x: ctorch.utils.checkpoint.checkpoint(model, x).square().mean().backward(),
    ]:
        wrapped, plain = twins(bucket_cap_mb=0)
        whole, share = images()
        run(wrapped, share)
        run(plain, whole)
        assert_close(grads(wrapped), grads(plain))


@case
def two_models_in_one_pass():
    first, plain_first = twins(bucket_cap_mb=0)
    second, plain_second = twins(lambda: nn.Linear(2, 1).double(), bucket_cap_mb=0)
    whole, share = images()
    second(first(share)).square().mean().backward()
    plain_second(plain_first(whole)).square().mean().backward()
    assert_close(grads(first) + grads(second), grads(plain_first) + grads(plain_second))


@dataclasses.dataclass(frozen=True)
class Result:
    parts: dict


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.scales = nn.ParameterList([ctorch.ones(2), ctorch.ones(2).bfloat16(), ctorch.ones(2)])

    def forward(self, *, branch):
        self.loss = self.scales[branch].sum() * size
        return Result({"losses": [self.loss], "label": "text"})


@case
def parameters_may_be_unused_frozen_or_thawed():
    wrapped = DDP(Branches(), bucket_cap_mb=0)
    wrapped(branch=min(rank, 1)).parts["losses"][0].backward()
    first, second, unused = grads(wrapped)
    assert (first.tolist(), second.tolist(), unused) == ([1, 1], [size - 1] * 2, None)
    wrapped.module.scales[2].requires_grad_(rank == 0)
    with pytest.raises(RuntimeError, match=r"rank 1 is in .* backward pass: 2 trainable"):
        wrapped(branch=0).parts["losses"][0].backward()
    wrapped.requires_grad_()
    wrapped(branch=2 if rank == 0 else 0).parts["losses"][0].backward()
    assert grads(wrapped)[2].tolist() == [1, 1]


@case
def an_update_that_bypasses_the_average_is_an_error():
    for bypass in [
        lambda model, result: model.module.loss.backward(),
        lambda model, result: result.parts["losses"][0].backward(inputs=list(model.parameters())),
    ]:
        wrapped = DDP(Branches())
        bypass(wrapped, wrapped(branch=0))
        ctorch.optim.SGD(wrapped.parameters(), lr=1).step()
        with pytest.raises(RuntimeError, match="gradients that were not averaged"):
            wrapped(branch=0)


@case
def ranks_that_run_out_of_batches_join():
    for by_initial in (True, False):
        wrapped = DDP(nn.Linear(1, 1), bucket_cap_mb=0)
        weight = wrapped.module.bias
        start, optimizer = weight.item(), ctorch.optim.SGD([weight], lr=1)
        with wrapped.join(divide_by_initial_world_size=by_initial):
            for _ in range(size - rank):
                optimizer.zero_grad()
                wrapped(ctorch.ones(1)).sum().backward()
                optimizer.step()
        assert start - weight.item() == pytest.approx((size + 1) / 2 if by_initial else size)
    strict = wrapped.join(throw_on_early_termination=True)
    with pytest.raises(RuntimeError, match="exhausted inputs"), strict:
        for _ in range(1 + rank):
            wrapped(ctorch.ones(1)).sum().backward()


@case
def the_output_may_be_any_object():
    class Slotted:
        __slots__ = ("values",)

    class Posterior:
        def __init__(self, moments):
            self.itself, self.inner = self, Slotted()
            self.inner.values = {"mean": moments}

    class Encoder(nn.Linear):
        def forward(self, x):
            return [Posterior(super().forward(x))]

    wrapped = DDP(Encoder(1, 1))
    wrapped(ctorch.full((1,), float(rank)))[0].inner.values["mean"].sum().backward()
    assert wrapped.module.weight.grad.item() == pytest.approx((size - 1) / 2)


def normalized():
    model = nn.Sequential(nn.BatchNorm2d(2), network()).double()
    model.register_buffer("mask", (ctorch.rand(3) > 0.5).expand(2, 3))
    return model


@case
def buffers_follow_rank_0_which_may_evaluate_alone():
    wrapped, plain = twins(normalized)
    assert_close(wrapped.module.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert list(wrapped.state_dict()) == [f"module.{name}" for name in plain.state_dict()]
    for _ in range(2):
        whole, share = images()
        wrapped.train()(share).mean().backward()
        plain(whole[:4])
        if rank == 0:
            with ctorch.no_grad():
                wrapped.eval()(whole), wrapped(whole)
        dist.barrier()
    with ctorch.no_grad():
        assert_close(wrapped.eval()(whole), plain.eval()(whole))
    assert_close(list(wrapped.buffers()), list(plain.buffers()), rtol=0, atol=0)

    apart, _ = twins(normalized, broadcast_buffers=False)
    apart(images()[1]).mean().backward()
    first, second, *_ = gathered(apart.module[0].running_mean.tolist())
    assert first != second


class Counter(nn.Linear):
    """Its buffer grows by 1 a call on rank 0, by 10 on rank 1 and by 100 on rank 2."""

    def __init__(self):
        super().__init__(1, 1)
        self.register_buffer("count", ctorch.zeros(()))
        self.seen = []

    def forward(self):
        self.seen.append(self.count.item())
        self.count += 10**rank
        return self.bias.sum()


@case
def buffers_are_copied_before_the_calls_that_pytorch_copies_them():
    wrapped, step = DDP(Counter()), 10**rank
    (wrapped() + wrapped()).backward()
    assert wrapped.module.count == 1 + step
    wrapped.module.count.fill_(20 + rank)
    with wrapped.no_sync():
        wrapped().backward()
    wrapped().backward()
    with ctorch.no_grad():
        wrapped(), wrapped()
        with pytest.raises(RuntimeError, match="a plan cannot communicate"):
            ctorch.compile(wrapped, static=True)()
    wrapped(), wrapped()
    assert wrapped.module.seen == [0, 1, 20, 20 + step, 22, 22 + step, 22 + 2 * step, 25]

    model = Counter()
    model._ddp_params_and_buffers_to_ignore = ["count", "bias"]
    wrapped = DDP(model)
    (wrapped() * wrapped() * 0 + rank * model.bias).backward()
    assert (model.seen, model.bias.grad.item()) == ([0, step], rank)


@case
def ranks_out_of_batches_take_the_buffers_of_the_highest_in_training():
    wrapped = DDP(Counter())
    with wrapped.join():
        for _ in range(size - rank):
            wrapped().backward()
    *seen, last = {2: [0, 1, 2], 3: [0, 10, 11, 12]}[size]
    assert (wrapped.module.seen, wrapped.module.count) == (seen[: size - rank], last)


@case
def destroyed_subgroups_give_their_communicators_back():
    job = dist.group.WORLD.job
    before = len(job.on_leaving)
    for _ in range(20):
        everyone = dist.new_group()
        DDP(nn.Linear(1, 1), process_group=everyone)(ctorch.ones(1)).backward()
        dist.destroy_process_group(everyone)
    assert len(job.on_leaving) < before + 20


@case
def a_copy_averages_its_own_gradients():
    wrapped, plain = twins()
    assert_trains_like_one_process(copy.deepcopy(wrapped), plain)
    assert grads(wrapped) == [None] * 4


@case
def a_compiled_module_can_be_wrapped():
    wrapped, plain = twins(lambda: ctorch.compile(network()), bucket_cap_mb=0)
    assert_trains_like_one_process(wrapped, plain)
    assert_trains_like_one_process(*twins(lambda: nn.Sequential(ctorch.compile(network()))))


@case
def a_whole_step_may_be_compiled():
    wrapped, plain = twins(bucket_cap_mb=0)
    optimizers = [ctorch.optim.SGD(each.parameters(), lr=0.1) for each in (wrapped, plain)]

    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    compiled = ctorch.compile(step, backend="eager")
    for _ in range(3):
        whole, share = images()
        compiled(wrapped, optimizers[0], share)
        step(plain, optimizers[1], whole)
    assert_close(list(wrapped.parameters()), list(plain.parameters()))

    @ctorch.compile(backend="eager")
    def collect(x):
        parts = [ctorch.empty_like(x) for _ in range(size)]
        dist.gather(x + rank, None if rank else parts, async_op=True).wait()
        return ctorch.cat(parts)

    for x in ctorch.arange(4.0)[:, None]:
        result = collect(x)
        assert rank or ctorch.equal(result, x + ctorch.arange(size))


@case
def communication_cannot_be_replayed():
    wrapped, share = DDP(network()), images()[1]
    optimizer = ctorch.optim.SGD(wrapped.parameters(), lr=1)
    before = [each.tolist() for each in wrapped.parameters()]

    def step(x):
        wrapped(x).sum().backward()
        optimizer.step()

    for function in (step, wrapped, lambda x: dist.all_reduce(x), lambda x: dist.barrier()):
        with pytest.raises(RuntimeError, match="a plan cannot communicate"):
            ctorch.compile(function, static=True)(share)
    assert [each.tolist() for each in wrapped.parameters()] == before
    with ctorch.no_grad():
        assert_close(ctorch.compile(wrapped, static=True)(share), wrapped(share))


@case
def the_update_may_be_replayed_but_not_the_backward_pass():
    wrapped, plain = twins()
    optimizer = ctorch.optim.SGD(wrapped.parameters(), lr=0.1)
    update = ctorch.compile(lambda: (optimizer.step(), optimizer.zero_grad()), static=True)
    for _ in range(3):
        wrapped(images()[1]).square().mean().backward()
        update()
    assert_alike(wrapped.parameters())
    assert not ctorch.equal(wrapped.module[0].bias, plain[0].bias)
    with pytest.raises(RuntimeError, match="cannot enter a graph that was made outside"):
        ctorch.compile(lambda scores: scores.sum().backward(), static=True)(wrapped(images()[1]))


@case
def different_models_are_named():
    with pytest.raises(RuntimeError, match=r"rank 0 has weight, float32 \[1, 2\].* \[2, 2\]"):
        DDP(nn.Linear(2, rank + 1))
    with pytest.raises(RuntimeError, match="rank 0 has nothing more, rank 1 has bias"):
        DDP(nn.Linear(2, 2, bias=rank > 0))


@case
def every_rank_skips_the_update_that_overflows_on_one():
    wrapped = DDP(nn.Linear(2, 1))
    scaler, optimizer = ctorch.amp.GradScaler("cpu"), ctorch.optim.SGD(wrapped.parameters(), lr=1)
    scaler.scale(wrapped(ctorch.full((2,), 1e38 if rank == 1 else 1.0)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.skipped
    assert_alike(wrapped.parameters())


@case
def the_group_can_be_formed_again():
    dist.destroy_process_group()
    assert not dist.is_initialized() and dist.group.WORLD is None
    for call in (dist.get_rank, dist.barrier, lambda: DistributedSampler([1])):
        with pytest.raises(ValueError, match=r"no process group; call .*init_process_group"):
            call()
    with pytest.raises(ValueError, match="unknown backend 'gloop'"):
        dist.init_process_group("gloop")
    with pytest.raises(RuntimeError, match=f"world_size is 7, but MPI says {size}"):
        dist.init_process_group(world_size=7)
    if rank == 0:
        with pytest.warns(UserWarning, match="on MPI.* instead of backend='gloo' and init_method"):
            dist.init_process_group("gloo", "file:///unused", rank=rank, world_size=size)
    else:
        dist.init_process_group("gloo", "file:///unused", rank=rank, world_size=size)
    dist.barrier()


if __name__ == "__main__":
    dist = ctorch.distributed
    dist.init_process_group(timeout=timedelta(seconds=float(os.environ.get("WAIT", 120))))
    rank, size = dist.get_rank(), dist.get_world_size()
    failures = {}
    for name in cases_for(size):
        try:
            ctorch.manual_seed(0)
            CASES[name]()
            failures[name] = ""
        except BaseException:
            failures[name] = traceback.format_exc()
            print(failures[name], file=sys.stderr, flush=True)  # in case the job then hangs
    Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(failures))
