"""DataLoader and PrefetchLoader: their batches, and taking up a pass where it was saved."""

import inspect
import io
import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.frontend.core.modes import changed_mode
from ctorch.utils import data
from ctorch.utils.data import DataLoader, PrefetchLoader, TensorDataset

# Python 3.12 and later warn whenever a process with threads forks.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def values(batches):
    return [batch.tolist() for batch in batches]


def seeded(seed=5):
    return ctorch.Generator().manual_seed(seed)


@given(st.integers(0, 9), st.integers(1, 4), st.booleans(), st.booleans())
def test_batches_are_pytorchs(size, batch_size, drop_last, is_stream):
    results = []
    for T in (ctorch, torch):

        class Stream(T.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(size))

            def __len__(self):
                return size

        dataset = Stream() if is_stream else range(size)
        loader = T.utils.data.DataLoader(dataset, batch_size, drop_last=drop_last)
        results.append((len(loader), values(loader), loader.batch_size))
    assert results[0] == results[1]


def test_arguments_are_pytorchs():
    ours, theirs = (
        [(each.name, each.default) for each in inspect.signature(kind).parameters.values()]
        for kind in (data.dataloader.DataLoader, torch.utils.data.DataLoader)
    )
    assert ours == theirs


def test_collate_receives_indices_and_samplers_choose_them():
    assert list(DataLoader(range(5), 2, collate_fn=tuple)) == [(0, 1), (2, 3), (4,)]
    assert values(DataLoader({"a": 1, "b": 2}, batch_sampler=[["b"], ["a", "b"]])) == [[2], [1, 2]]
    assert values(DataLoader(np.eye(2), None, sampler=[1, 0])) == [[0, 1], [1, 0]]


def test_a_tensor_dataset_batch_is_one_op_per_tensor():
    whole = TensorDataset(ctorch.arange(20).view(10, 2), ctorch.arange(10))
    loader = DataLoader(data.Subset(data.Subset(whole, range(9, -1, -1)), [1, 3, 5]), 3)
    ops = []
    with changed_mode(interceptor=lambda op, _, proceed: ops.append(op.name) or proceed()):
        (batch,) = loader
    assert values(batch) == [[[16, 17], [12, 13], [8, 9]], [8, 6, 4]]
    assert ops == ["index", "index"]


@pytest.mark.parametrize("kind", [list, np.array, ctorch.tensor])
def test_a_tensor_dataset_takes_any_indices_on_any_device(kind, toy):
    whole = TensorDataset(ctorch.arange(4), ctorch.arange(4, device=toy))
    (batch,) = DataLoader(data.Subset(whole, kind([2, -1])), 2)
    assert values(batch) == [[2, 3]] * 2 and batch[1].device == toy
    with pytest.raises(IndexError):
        list(DataLoader(whole, sampler=kind([4])))


def test_a_datasets_own_ways_of_reading_are_used():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    class Bulk(data.Dataset):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    assert values(DataLoader(Doubled(ctorch.arange(2)), 2)) == [[0, 2]]
    assert values(DataLoader(data.Subset(Bulk(), range(3)), 2)) == [[2, 2], [1]]


def test_shuffles_are_repeatable_and_differ_by_epoch():
    loader = DataLoader(range(20), 20, shuffle=True)
    ctorch.manual_seed(1)
    first, second = values(loader), values(loader)
    ctorch.manual_seed(1)
    assert values(loader) == first != second and sorted(first[0]) == list(range(20))


def test_validation_cannot_disturb_the_training_order():
    def orders(validate):
        loader = DataLoader(range(20), 5, shuffle=True, generator=seeded())
        return [(batch.tolist(), validate())[0] for _ in range(2) for batch in loader]

    assert orders(lambda: values(DataLoader(range(9), shuffle=True))) == orders(lambda: None)
    before = ctorch.get_rng_state().tolist()
    values(DataLoader(range(9)))
    assert ctorch.get_rng_state().tolist() == before


def test_an_error_costs_one_batch_and_is_never_taken_for_the_end():
    def collate(indices):
        return next(index for index in indices if index != 1)

    batches = iter(DataLoader(range(3), collate_fn=collate))
    assert next(batches) == 0
    with pytest.raises(RuntimeError, match="StopIteration"):
        next(batches)
    assert list(batches) == [2]


def test_a_batch_that_ctrl_c_interrupted_is_still_due():
    def interrupt(indices):
        raise KeyboardInterrupt

    loader, resumed = DataLoader(range(2), collate_fn=interrupt), DataLoader(range(2))
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert values(resumed) == [[0], [1]]


class Noisy(data.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return np.array([index, random.random(), np.random.rand(), ctorch.rand(()).item()])


class NoisyStream(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return ([info.id, info.seed % 997, random.random()] for _ in range(1 + 3 * info.id))


class NumpyShuffle(data.Sampler):
    def __iter__(self):
        return iter(np.random.permutation(7).tolist())


class PrivateShuffle(data.Sampler):
    def __init__(self):
        self.random = random.Random()

    def __iter__(self):
        return iter(self.random.sample(range(50), 50))


class StatefulShuffle(PrivateShuffle):
    def state_dict(self):
        return {"random": self.random.getstate()}

    def load_state_dict(self, state):
        self.random.setstate(state["random"])


def shuffled(dataset=range(7), **options):
    return DataLoader(dataset, 2, shuffle=True, generator=seeded(), **options)


def through_a_file(state):
    file = io.BytesIO()
    ctorch.save(state, file)
    file.seek(0)
    return ctorch.load(file)


def assert_resumes(make, stop, passes_before=1, passes_after=1):
    loader = make()
    for _ in range(passes_before):
        list(loader)
    batches = iter(loader)
    list(itertools.islice(batches, stop))
    state, stream = through_a_file(loader.state_dict()), ctorch.get_rng_state()
    # A loop that has ended is followed by a new pass; one that has not, by the rest of its own.
    has_ended = stop is None
    expected = [] if has_ended else [list(batches)]
    expected += [list(loader) for _ in range(passes_after)]

    resumed = make()
    resumed.load_state_dict(state)
    resumed.load_state_dict(through_a_file(resumed.state_dict()))
    ctorch.set_rng_state(stream)
    assert repr([list(resumed) for _ in expected]) == repr(expected)


LOADERS = {
    "in order": lambda: DataLoader(range(7), 2),
    "own generator": shuffled,
    "default generator": lambda: DataLoader(range(7), 2, shuffle=True, drop_last=True),
    "unbatched": lambda: DataLoader(range(7), None, sampler=data.SubsetRandomSampler(range(7))),
    "weighted": lambda: DataLoader(
        range(3), 2, sampler=data.WeightedRandomSampler([1, 2, 3], 8, generator=seeded())
    ),
    "private": lambda: DataLoader(range(50), 13, sampler=PrivateShuffle()),
    "stateful": lambda: DataLoader(range(50), 13, sampler=StatefulShuffle()),
    "stream": lambda: DataLoader(data.ChainDataset([range(3), range(4)]), 2),
    "prefetched": lambda: PrefetchLoader(shuffled(), "cpu"),
    "deeply prefetched": lambda: PrefetchLoader(shuffled(), "cpu", depth=9),
}


@pytest.mark.parametrize("name", LOADERS)
@settings(max_examples=10)
@given(stop=st.none() | st.integers(0, 3), passes_before=st.integers(0, 1))
def test_a_saved_pass_resumes(name, stop, passes_before):
    assert_resumes(LOADERS[name], stop, passes_before)


def test_a_pass_saved_after_its_last_batch_resumes_with_nothing_left():
    assert_resumes(shuffled, 4)
    assert_resumes(LOADERS["prefetched"], 4)


def test_a_sampler_that_draws_from_numpy_resumes():
    assert_resumes(lambda: DataLoader(range(7), 2, sampler=NumpyShuffle()), 2, passes_after=0)


@pytest.mark.parametrize("stop", [1, 3, None])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("dataset", [Noisy(), NoisyStream()], ids=["indexed", "stream"])
def test_workers_resume_their_random_streams(dataset, persistent, stop):
    options = {"num_workers": 2, "persistent_workers": persistent, "collate_fn": repr}
    if isinstance(dataset, Noisy):
        assert_resumes(lambda: shuffled(dataset, **options), stop)
    else:
        assert_resumes(lambda: DataLoader(dataset, generator=seeded(), **options), stop)


def test_a_pass_resumes_with_another_number_of_workers():
    loader = shuffled(num_workers=2)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), values(batches)
    for workers in (0, 1):
        resumed = shuffled(num_workers=workers)
        resumed.load_state_dict(state)
        assert values(resumed) == rest


def test_a_state_from_another_loader_is_refused():
    with pytest.raises(ValueError, match=r"length is 7 .* 9 here; batch_size is 2 .* 3 here"):
        DataLoader(range(9), 3).load_state_dict(DataLoader(range(7), 2).state_dict())


def test_prefetching_is_bounded_and_reuses_its_staging_buffers(toy):
    made, reused = [], ctorch.zeros(3)

    def collate(indices):
        made.extend(indices)
        return {"values": reused.fill_(indices[0])[: 1 + indices[0] % 3], "name": "batch"}

    loader = PrefetchLoader(DataLoader(range(12), collate_fn=collate), "toy", depth=2)
    batches = []
    for batch in loader:
        batches.append(batch)
        assert len(made) <= len(batches) + 2
    assert values(batch["values"] for batch in batches) == [[i] * (1 + i % 3) for i in range(12)]
    assert {(batch["values"].device, batch["name"]) for batch in batches} == {(toy, "batch")}
    assert len(loader._free_buffers[ctorch.float32]) == 3 and len(loader) == 12


def test_prefetching_to_another_device_resumes(toy):
    assert_resumes(lambda: PrefetchLoader(shuffled(), toy), 1)


def test_transfer(toy):
    source = ctorch.arange(3.0)
    transfer = ctorch.Transfer(source, toy)
    copy = transfer.wait()
    source.zero_()
    assert transfer.ready() and transfer.wait() is copy
    assert (copy.device, copy.tolist()) == (toy, [0, 1, 2])


def test_transfer_reports_a_changed_source_and_a_failed_copy():
    source = ctorch.ones(3)
    transfer = ctorch.Transfer(source, "cpu")
    source.zero_()
    with pytest.raises(RuntimeError, match="source changed"):
        transfer.wait()
    with pytest.raises(NotImplementedError, match="no values"):
        ctorch.Transfer(ctorch.ones(1, device="meta"), "cpu").wait()


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_stream_that_is_its_own_iterator_is_started_once_in_a_pass(num_workers):
    class Counter(data.IterableDataset):
        def __iter__(self):
            self.numbers = iter(range(5))
            return self

        def __next__(self):
            return next(self.numbers)

    loader = DataLoader(Counter(), batch_size=2, num_workers=num_workers)
    for _ in range(2):
        assert [batch.tolist() for batch in itertools.islice(loader, 9)] == [[0, 1], [2, 3], [4]]
