"""A run that is restored anywhere goes on as the unbroken one did, or refuses."""

import io
import itertools
import random
from pathlib import Path

import loaders_v1
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.utils import data
from ctorch.utils.data import DataLoader, PrefetchLoader, _order

# Python 3.12 and later warn whenever a process with threads forks.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

MODEL = ctorch.nn.Identity()
SHARED = np.random.default_rng()


def backward():
    ctorch.ones((), requires_grad=True).exp().backward()


def global_draw():
    return ctorch.rand(()).item() + random.random() + np.random.randn()


class Private:
    """Every kind of generator, unseeded, and one that is made on first use."""

    def __init__(self):
        self.ctorch, self.python = ctorch.Generator(), random.Random()
        self.numpy = [np.random.default_rng(), np.random.RandomState()]
        self.late = None

    def __call__(self):
        self.late = self.late or np.random.Generator(np.random.Philox(3))
        draws = [each.random() for each in (self.python, self.late, *self.numpy)]
        return sum(draws) + ctorch.rand((), generator=self.ctorch).item()


class Stream(data.IterableDataset):
    def __init__(self, draw, length=7):
        self.draw, self.length, self.epoch, self.shards = draw, length, 0, list("abcde")

    def __iter__(self):
        self.epoch += 1
        random.shuffle(self.shards)
        epoch, order = self.epoch, "".join(self.shards)
        for _ in itertools.islice(itertools.count(), self.length):
            yield epoch, order, self.draw()


class Lazy(data.Sampler):
    def __init__(self, draw, length=9):
        self.draw, self.length = draw, length

    def __iter__(self):
        return (
            int(self.draw() * 1e6) % 9 for _ in itertools.islice(itertools.count(), self.length)
        )


class Augmented(data.Dataset):
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 9

    def __getitem__(self, index):
        return index, self.draw()


class Stateful(data.Sampler):
    def __init__(self):
        self._seen = {"passes": 0}

    def __iter__(self):
        self._seen["passes"] += 1
        return iter(random.Random(self._seen["passes"]).sample(range(9), 9))

    def state_dict(self):
        return self._seen

    def load_state_dict(self, state):
        self._seen = state


def loader_of(dataset, **options):
    return DataLoader(dataset, 2, collate_fn=repr, **options)


LOADERS = {
    "shuffled": lambda **options: loader_of(Augmented(global_draw), shuffle=True, **options),
    "private augmentation": lambda **options: loader_of(Augmented(Private()), **options),
    "distributed": lambda **options: loader_of(
        range(18), sampler=data.DistributedSampler(range(18), 2, 1), **options
    ),
    "global sampler": lambda **options: loader_of(
        Augmented(global_draw), sampler=Lazy(global_draw), **options
    ),
    "endless sampler": lambda **options: loader_of(
        range(9), sampler=Lazy(Private(), None), **options
    ),
    "stateful sampler": lambda **options: loader_of(range(9), sampler=Stateful(), **options),
    "global stream": lambda **options: loader_of(Stream(global_draw), **options),
    "shared stream": lambda **options: loader_of(Stream(lambda: SHARED.random()), **options),
    "endless stream": lambda **options: loader_of(Stream(Private(), None), **options),
}


def train(loader, plan, progress, seen, save):
    """`plan` has, for each epoch, the step to break at and one to look at another pass in."""
    first_epoch, step = progress
    for epoch, (stop, look) in enumerate(plan[first_epoch:], first_epoch):
        sampler = getattr(loader, "loader", loader).sampler
        if isinstance(sampler, data.DistributedSampler) and not step:
            sampler.set_epoch(epoch)
        for batch in itertools.islice(loader, stop - step):
            step += 1
            seen.append((batch, global_draw(), SHARED.random()))
            backward()
            if step == look:
                seen.append(next(iter(loader)))
            save(epoch, step)
        step = 0
        save(epoch + 1, step)


def through_a_file(checkpoint):
    file = io.BytesIO()
    ctorch.io.save_checkpoint(file, checkpoint)
    return ctorch.io.load_checkpoint(io.BytesIO(file.getvalue()))


def assert_resumes(make, plan, choose):
    loader, seen, saved = make(), [], []

    def save(epoch, step):
        extra = step, len(seen), SHARED.bit_generator.state
        saved.append(ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch, extra=extra))

    save(0, 0)
    train(loader, plan, (0, 0), seen, save)
    for checkpoint in choose(saved):
        fresh, rest = make(), []
        progress = ctorch.io.restore_checkpoint(through_a_file(checkpoint), MODEL, loader=fresh)
        fresh.load_state_dict(fresh.state_dict())
        step, count, SHARED.bit_generator.state = progress.extra
        train(fresh, plan, (progress.epoch, step), rest, lambda *_: None)
        assert rest == seen[count:]


PLANS = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=2, max_size=3)


@pytest.mark.parametrize("name", LOADERS)
@settings(max_examples=6)
@given(plan=PLANS, prefetched=st.booleans(), place=st.integers(0, 20))
def test_a_loop_that_stops_anywhere_resumes(name, plan, prefetched, place):
    make = (lambda: PrefetchLoader(LOADERS[name](), "cpu")) if prefetched else LOADERS[name]
    assert_resumes(make, plan, lambda saved: [saved[place % len(saved)]])


@pytest.mark.parametrize("name", sorted(LOADERS.keys() - {"distributed", "stateful sampler"}))
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_resume(name, persistent):
    def make():
        options = {"multiprocessing_context": "fork", "persistent_workers": persistent}
        return LOADERS[name](num_workers=2, **options)

    assert_resumes(make, [(2, 0), (3, 1), (2, 0)], lambda saved: [saved[3], saved[5]])


def test_short_passes_on_persistent_workers_draw_new_numbers():
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(Stream(global_draw, 20), None, **options)
    list(loader)
    assert len({next(iter(loader))[2] for _ in range(4)}) == 4


def rest_after(loader, **counts):
    checkpoint = ctorch.io.capture_checkpoint(MODEL, loader=loader, **counts)
    fresh = DataLoader(range(5), None)
    ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=fresh)
    return list(fresh)


def test_a_look_whose_iterator_is_kept_is_not_the_loop():
    loader = DataLoader(range(5), None)
    before = iter(loader)
    next(before)
    for index in loader:
        assert rest_after(loader) == list(range(index + 1, 5))
        if index == 2:
            within = iter(loader)
            next(within)
            assert rest_after(loader) == [3, 4]
    assert len(rest_after(loader, epoch=1)) == 5


def test_a_loop_that_is_left_in_order_to_save_goes_on():
    loader = DataLoader(range(5), None)
    list(loader)
    try:
        for index in loader:
            if index == 1:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert rest_after(loader, epoch=1) == [2, 3, 4]
    assert rest_after(loader, epoch=1, step=7) == [2, 3, 4]
    assert len(rest_after(loader, epoch=2, step=7)) == 5


def look_with_a_loop(loader):
    for _ in loader:
        break


def look_and_hold(loader):
    batches = iter(loader)
    next(batches)
    return batches


def look_twice_and_save(loader):
    assert len({next(iter(loader)) for _ in range(4)}) == 1
    ctorch.io.restore_checkpoint(
        ctorch.io.capture_checkpoint(MODEL, loader=loader), MODEL, loader=loader
    )


@pytest.mark.parametrize("prefetched", [False, True])
@pytest.mark.parametrize("name", ["shuffled", "stateful sampler", "global stream"])
@pytest.mark.parametrize(
    ("look", "place"),
    [(look_with_a_loop, 1), (look_and_hold, 2), (look_twice_and_save, 1), (look_twice_and_save, 2)],
)
def test_a_look_after_a_restore_leaves_no_trace(look, place, name, prefetched):
    def make():
        return PrefetchLoader(LOADERS[name](), "cpu") if prefetched else LOADERS[name]()

    def run(loader, after_each):
        for batch in itertools.chain(loader, loader):
            yield batch, global_draw()
            after_each(ctorch.io.capture_checkpoint(MODEL, loader=loader))

    saved, fresh = [], make()
    seen = list(run(make(), saved.append))
    ctorch.io.restore_checkpoint(through_a_file(saved[place]), MODEL, loader=fresh)
    _held = look(fresh)
    assert list(run(fresh, id)) == seen[place + 1 :]


def program(loader, shape, checkpoint, save):
    """A whole script, which reads its loader before the loop too, and runs again to resume."""
    first_epoch, step, seen, held = 0, 0, [], []
    if checkpoint is not None:
        progress = ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=loader)
        first_epoch, step = progress.epoch, progress.extra[0]
    for count, holds in shape["looks"]:
        held.append(iter(loader))
        list(itertools.islice(held[-1], count))
        if not holds:
            held.pop()
    del held[:-1]
    for epoch in range(first_epoch, 3):
        for batch in itertools.islice(loader, shape["stop"] - step):
            held.clear()
            step += 1
            seen.append((batch, global_draw()))
            backward()
            if step < shape["stop"]:
                save(epoch, step, len(seen))
        step = 0
        save(epoch + 1, step, len(seen))
    return seen


LOOKS = st.lists(st.tuples(st.sampled_from([1, 3, 9]), st.booleans()), max_size=2)


@pytest.mark.filterwarnings("ignore:.*got only the rest of the saved pass")
@pytest.mark.parametrize("name", ["shuffled", "stateful sampler", "global stream"])
@settings(max_examples=15)
@given(looks=LOOKS, stop=st.integers(1, 4), prefetched=st.booleans(), place=st.integers(0, 20))
def test_a_script_that_looks_before_its_loop_resumes(name, looks, stop, prefetched, place):
    make = (lambda: PrefetchLoader(LOADERS[name](), "cpu")) if prefetched else LOADERS[name]
    loader, saved, shape = make(), [], {"looks": looks, "stop": stop}

    def save(epoch, *extra):
        saved.append(ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch, extra=extra))

    seen = program(loader, shape, None, save)
    checkpoint = through_a_file(saved[place % len(saved)])
    assert program(make(), shape, checkpoint, lambda *_: None) == seen[checkpoint.extra[1] :]


def test_a_look_in_every_epoch_keeps_its_draws():
    def run(loader, epochs):
        for _ in range(epochs):
            seen = [next(iter(loader)), *((batch, backward()) for batch in loader)]
            yield seen, ctorch.io.capture_checkpoint(MODEL, loader=loader)

    _, (_, checkpoint), (last, _) = run(LOADERS["shuffled"](), 3)
    ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=(fresh := LOADERS["shuffled"]()))
    assert next(run(fresh, 1))[0] == last


def test_an_iterator_that_outlasts_epochs_goes_on():
    def run(loader, first_epoch):
        batches = iter(loader)
        for epoch in range(first_epoch, 6):
            seen = []
            for _ in range(2):
                if (batch := next(batches, None)) is None:
                    batches = iter(loader)
                    batch = next(batches)
                seen.append(batch)
                backward()
            yield seen, ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch + 1)

    whole = list(run(LOADERS["shuffled"](), 0))
    for epoch, (_, checkpoint) in enumerate(whole, 1):
        ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=(fresh := LOADERS["shuffled"]()))
        assert [seen for seen, _ in run(fresh, epoch)] == [seen for seen, _ in whole[epoch:]]


@pytest.mark.parametrize("prefetched", [False, True])
def test_a_cycle_and_an_iterator_that_lost_its_pass_are_refused(prefetched):
    loader = DataLoader(range(5), None)
    loader = PrefetchLoader(loader, "cpu") if prefetched else loader
    batches = itertools.cycle(loader)
    next(batches)
    state = loader.state_dict()
    loader.load_state_dict(state)
    with pytest.raises(RuntimeError, match="yield from loader"):
        next(itertools.cycle(loader))
    loader.load_state_dict(state)
    look = iter(loader)
    assert [next(look), *loader] == [1, 1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="gone to a newer one"):
        next(look)


def test_one_batch_that_is_trained_on_is_no_look():
    loader = DataLoader(range(5), None)
    for _ in itertools.islice(loader, 2):
        state = loader.state_dict()
    loader.load_state_dict(state)
    for index in loader:
        (ctorch.ones((), requires_grad=True) * index).backward()
        break
    assert (index, list(loader)) == (2, [0, 1, 2, 3, 4])


def unrepeatable():
    return np.random.default_rng().random()


@pytest.mark.parametrize(
    "make",
    [
        lambda: loader_of(range(9), sampler=Lazy(unrepeatable, 99)),
        lambda: loader_of(Stream(unrepeatable, 99)),
        lambda: loader_of(Stream(unrepeatable, 99), num_workers=1, multiprocessing_context="fork"),
    ],
)
def test_an_order_that_does_not_repeat_is_refused(make):
    loader, fresh = make(), make()
    batches = iter(loader)
    list(itertools.islice(batches, 20))
    fresh.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match="did not repeat the saved order"):
        next(iter(fresh))


def test_a_journal_is_bounded(monkeypatch):
    monkeypatch.setattr(_order, "_LARGEST_JOURNAL", 1000)
    loader = loader_of(Stream(random.random, None))
    batches = iter(loader)
    for _ in itertools.islice(batches, 50):
        random.seed()
    with pytest.warns(UserWarning, match="cannot be resumed"):
        loader.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match="generator of its own"):
        iter(loader)


def test_another_rank_resumes_its_own_share_but_another_split_is_refused():
    def share(*place):
        return DataLoader(range(12), None, sampler=data.DistributedSampler(range(12), *place))

    first, second = share(2, 0), share(2, 1)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert list(second) == list(share(2, 1))[1:]
    with pytest.raises(ValueError, match="num_replicas is 2"):
        share(3, 0).load_state_dict(first.state_dict())


@pytest.mark.parametrize("name", loaders_v1.LOADERS)
def test_a_state_of_version_1_resumes(name):
    saved = ctorch.load(Path(__file__).with_name("loaders_v1.safetensors"))[name]
    loader = loaders_v1.LOADERS[name]()
    loader.load_state_dict(saved["state"])
    ctorch.set_rng_state(saved["rng"])
    assert [*loader, *loader] == saved["batches"]
