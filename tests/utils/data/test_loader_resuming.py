"""A run that is restored anywhere goes on as the unbroken one did, or refuses."""

import io
import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scripts
import stored_loaders
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scripts import Script, backward

import ctorch
from ctorch.utils import data
from ctorch.utils.data import DataLoader, PrefetchLoader, _order
from ctorch.utils.data._resuming import cycles

# Python 3.12 and later warn whenever a process with threads forks.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

MODEL = ctorch.nn.Identity()
SHARED = np.random.default_rng()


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
@settings(max_examples=6, phases=[Phase.generate])
@given(plan=PLANS, prefetched=st.booleans(), place=st.integers(0, 20))
def test_a_loop_that_stops_anywhere_resumes(name, plan, prefetched, place):
    assert_resumes(maker(name, prefetched), plan, lambda saved: [saved[place % len(saved)]])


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


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("first_epoch", "stops_first"), [(0, False), (1, False), (0, True)])
def test_a_loop_that_a_flag_stops_goes_on(first_epoch, stops_first, workers):
    def run(stop, checkpoint=None):
        options = {"num_workers": 2, "multiprocessing_context": "fork"} if workers else {}
        loader = DataLoader(range(5), None, True, generator=ctorch.Generator(), **options)
        first = first_epoch
        if checkpoint:
            first = ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=loader).epoch
        for epoch in range(first, first_epoch + 3):
            for index in loader:
                if stops_first and len(seen) == stop:
                    break
                seen.append(index)
                backward()
                if len(seen) == stop and not stops_first:
                    break
            if len(seen) == stop:
                return ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch)
            if workers:  # an earlier checkpoint tells how epochs count, and else the loop does
                ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch + 1)

    seen = []
    run(None)
    whole, seen = seen, []
    run(None, run(12, run(8)))
    assert seen == whole


def test_an_iterator_that_was_made_before_the_restore_takes_the_saved_pass():
    loader, fresh = (DataLoader(range(5), None) for _ in range(2))
    batches, early = iter(loader), iter(fresh)
    next(batches)
    fresh.load_state_dict(loader.state_dict())
    assert [*early, *fresh] == [*batches, *loader]


def test_skipping_a_first_batch_is_not_reading_ahead():
    def run(loader):
        for index in loader:
            if index:
                backward()
                yield loader.state_dict()

    *_, state = run(DataLoader(range(4), None))
    (fresh := DataLoader(range(4), None)).load_state_dict(state)
    assert list(fresh) == []


class Bucketed(data.IterableDataset):
    epoch = 0

    def __init__(self):
        self.buckets = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
        self.records = [{"id": index} for index in range(4)]
        self.by_length, self.order = {2: [1, 2, 3, 4]}, ctorch.arange(4)

    def __iter__(self):
        self.epoch += 1
        for each in self.buckets, *self.buckets, self.records, self.by_length[2]:
            random.shuffle(each)
        self.order = self.order[ctorch.randperm(4)]
        yield repr(sorted(vars(self).items()))


def test_what_a_stream_shuffles_and_counts_lasts_through_a_checkpoint():
    loader, fresh = (DataLoader(Bucketed(), None) for _ in range(2))
    list(loader)
    checkpoint = through_a_file(ctorch.io.capture_checkpoint(MODEL, loader=loader))
    following = list(loader)
    ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=fresh)
    assert list(fresh) == following


@pytest.mark.parametrize("library", [np, ctorch])
def test_labels_are_not_restored_without_the_samples_that_were_shuffled_with_them(library):
    class Shuffled(data.IterableDataset):
        def __init__(self):
            self.samples, self.labels = library.eye(9), library.arange(9)

        def __iter__(self):
            order = random.sample(range(9), 9)
            self.samples, self.labels = self.samples[order], self.labels[order]
            return zip(self.samples, self.labels, strict=True)

    loader, fresh = (DataLoader(Shuffled(), 9) for _ in range(2))
    list(loader)
    fresh.load_state_dict(loader.state_dict())
    ((samples, labels),) = fresh
    assert ctorch.equal(samples.argmax(1), labels)


def test_a_prefetcher_can_be_pickled():
    assert list(pickle.loads(pickle.dumps(PrefetchLoader(DataLoader([1, 2], None), "cpu")))) == [
        1,
        2,
    ]


def look_with_a_loop(loader):
    for batch in loader:
        return batch


def look_and_hold(loader):
    batches = iter(loader)
    return next(batches), batches


def look_twice_and_save(loader):
    assert len({next(iter(loader)) for _ in range(4)}) == 1
    ctorch.io.restore_checkpoint(
        ctorch.io.capture_checkpoint(MODEL, loader=loader), MODEL, loader=loader
    )


@pytest.mark.parametrize("prefetched", [False, True])
@pytest.mark.parametrize("name", ["shuffled", "stateful sampler", "global stream"])
@pytest.mark.parametrize(
    ("look", "place"),
    [
        (look_with_a_loop, 1),
        (look_and_hold, 2),
        (look_twice_and_save, 1),
        (look_twice_and_save, 2),
    ],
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


def maker(name, prefetched=False):
    return (lambda: PrefetchLoader(LOADERS[name](), "cpu")) if prefetched else LOADERS[name]


def assert_script_resumes(script, make, choose):
    seen, saved = script.run(make(), global_draw)
    for checkpoint in choose(saved[:-1]):
        rest, again = script.run(make(), global_draw, through_a_file(checkpoint))
        assert rest == seen[checkpoint.extra[2] :]
    assert script.run(make(), global_draw, again[0])[0] == rest[again[0].extra[2] :]


def assert_script_is_refused(script, make, places, way_out):
    _, saved = script.run(make(), global_draw)
    for place in places:
        with pytest.raises(RuntimeError, match=way_out):
            script.run(make(), global_draw, saved[place])


LOOKS = st.none() | st.sampled_from(list(scripts.LOOKS))
SHAPES = dict.fromkeys(["before_restore", "before_loop", "at_start", "in_step", "at_end"], LOOKS)
SHAPES |= {"steps": st.integers(2, 4), "saves_steps": st.booleans(), "counts": st.booleans()}


@pytest.mark.parametrize("loop", scripts.LOOPS)
@settings(max_examples=5, phases=[Phase.generate])
@given(
    shape=st.fixed_dictionaries(SHAPES),
    name=st.sampled_from(["shuffled", "stateful sampler", "global stream"]),
    prefetched=st.booleans(),
    place=st.integers(0, 20),
)
def test_a_script_that_looks_at_its_data_anywhere_resumes(loop, shape, name, prefetched, place):
    script = Script(loop, **shape)
    assert_script_resumes(
        script, maker(name, prefetched), lambda saved: [saved[place % len(saved)]]
    )


@pytest.mark.parametrize(
    "script",
    [
        Script("for", before_loop="held", saves_first=True),
        Script("for", before_loop="whole", at_start="next", saves_first=True, saves_steps=False),
        Script("bar", before_loop="trial", at_start="trial", saves_steps=False),
        Script("islice", 2, trains=False, before_loop="for"),
        Script("zip", 2, first_epoch=1),
        Script("new iterator", 1),
        Script("new iterator", 2, counts=False, at_end="held"),
        Script("held generator", 2, saves_steps=False),
        Script("restart in each epoch", 7, counts=False, saves_steps=False),
        Script("restart", 3, at_start="next"),
        Script("forever", 3, trains=False),
        Script("chain", 3, counts=False),
        Script("pass for each step", 2, before_loop="wrapped"),
    ],
    ids=lambda script: script.loop,
)
def test_a_script_resumes_from_each_of_its_checkpoints(script):
    assert_script_resumes(script, maker("shuffled"), lambda saved: saved[:5])


@pytest.mark.parametrize("look", ["next", "whole", "thrice"])
def test_a_repeated_look_gets_the_batches_that_it_first_got(look):
    script = Script("for", epochs=2, before_loop=look)
    _, saved = script.run(LOADERS["shuffled"](), global_draw)
    first = script.look
    script.run(LOADERS["shuffled"](), global_draw, saved[7])
    assert script.look == first


@pytest.mark.parametrize("saved_look", [None, "held"])
def test_taking_a_look_back_keeps_the_epoch_that_was_set_since(saved_look):
    def run(loader, look, checkpoint=None):
        seen, saved = [], []
        first = checkpoint and ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=loader).epoch
        _held = look and look_and_hold(loader)
        for epoch in range(first or 0, 3):
            loader.sampler.set_epoch(epoch)
            seen.append([(batch, backward()) for batch in loader])
            saved.append(ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch + 1))
        return seen, saved

    seen, saved = run(LOADERS["distributed"](), saved_look)
    assert run(LOADERS["distributed"](), "held", saved[0])[0] == seen[1:]


@pytest.mark.parametrize("place", [2, 4, 5])
def test_a_look_may_be_added_or_left_out_on_resuming(place):
    plain, looking = Script("for", epochs=2), Script("for", epochs=2, before_loop="next")
    for first, second in (plain, looking), (looking, plain):
        seen, saved = first.run(LOADERS["shuffled"](), global_draw)
        rest, _ = second.run(LOADERS["shuffled"](), global_draw, saved[place])
        assert rest == seen[saved[place].extra[2] :]


def test_an_added_look_at_the_whole_of_a_resumed_pass_is_refused():
    _, saved = Script("for", epochs=1).run(LOADERS["shuffled"](), global_draw)
    with pytest.raises(RuntimeError, match="Move it before the restore"):
        Script("for", before_loop="whole").run(LOADERS["shuffled"](), global_draw, saved[1])


@pytest.mark.parametrize("loop", scripts.CYCLES)
def test_a_cycle_is_refused_in_any_round(loop):
    make = maker("shuffled", prefetched=loop.startswith("zip"))
    assert_script_is_refused(Script(loop, 5), make, [1, 5, 7], "yield from loader")


@pytest.mark.parametrize(
    ("script", "places", "way_out"),
    [
        (Script("ahead", epochs=1, counts=False), range(5), "Read ahead with PrefetchLoader"),
        (Script("listed", epochs=2), [0, 2, 7], "Read ahead with PrefetchLoader"),
        (Script("hidden generator", 2, epochs=4), [1, 2], "of a later epoch"),
        (Script("forever", 2, at_end="next"), [1], "Look with another loader"),
        (Script("for", counts=False, saves_first=True, before_loop="thrice"), [0], "Pass epoch=0"),
    ],
)
def test_a_script_that_cannot_go_on_exactly_is_refused(script, places, way_out):
    assert_script_is_refused(script, maker("shuffled"), places, way_out)


def test_a_thread_that_reads_ahead_is_refused():
    loader = DataLoader(range(5), None)
    batches = iter(loader)
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: [next(batches), next(batches)]).result()
    backward()
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match="Read ahead with PrefetchLoader"):
        iter(loader)


def test_a_cycle_that_ends_with_its_epoch_is_not_refused():
    def epoch(loader):
        return [batch for _, batch in zip(range(7), itertools.cycle(loader), strict=False)]

    loader, fresh = (DataLoader(range(5), None, True, generator=ctorch.Generator()) for _ in "ab")
    epoch(loader)
    fresh.load_state_dict(loader.state_dict())
    assert epoch(fresh) == epoch(loader)


@pytest.mark.parametrize("prefetched", [False, True])
@pytest.mark.parametrize("name", ["shuffled", "global stream"])
def test_a_short_last_step_does_not_repeat_its_epoch(name, prefetched):
    def run(loader, first_epoch):
        next(iter(loader))
        backward()
        for epoch in range(first_epoch, 3):
            batches = iter(loader)
            while step := list(itertools.islice(batches, 3)):
                backward()
                yield step, ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch)
            yield None, ctorch.io.capture_checkpoint(MODEL, loader=loader, epoch=epoch + 1)

    make = maker(name, prefetched)
    steps, saved = zip(*run(make(), 0), strict=True)
    for index, checkpoint in enumerate(saved[:6], 1):
        ctorch.io.restore_checkpoint(checkpoint, MODEL, loader=(fresh := make()))
        assert tuple(step for step, _ in run(fresh, checkpoint.epoch)) == steps[index:]


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_step_is_training(static):
    weight = ctorch.ones((), requires_grad=True)
    step = ctorch.compile(lambda: ctorch.grad(weight.exp(), weight), static=static)
    loader = DataLoader(range(5), None)
    for _ in itertools.islice(loader, 2):
        step()
        state = loader.state_dict()
    loader.load_state_dict(state)
    for epoch in [2, 3, 4], [0, 1, 2, 3, 4]:
        assert [index for index in loader if step()] == epoch


def test_saves_between_ordinary_epochs_stop_searching_the_heap(monkeypatch):
    searches, loader = [], DataLoader(range(2), None)
    monkeypatch.setattr(cycles, "instances", lambda _: searches.append(1) or [])
    for _ in range(4):
        for _ in loader:
            backward()
        loader.state_dict()
    assert len(searches) == 1


def steps_of_three_batches(loader):
    for index, batch in enumerate(loader):
        if index % 3 == 2:
            backward()
        yield batch


def a_pass_for_each_step(loader):
    batch = next(iter(loader))
    backward()
    yield batch


@pytest.mark.parametrize(
    ("epoch", "step"), [(steps_of_three_batches, 3), (a_pass_for_each_step, 1)]
)
def test_steps_of_several_batches_or_of_whole_passes_resume(epoch, step):
    loader, fresh = (LOADERS["stateful sampler"]() for _ in range(2))
    batches = itertools.chain.from_iterable(epoch(loader) for _ in range(2))
    list(itertools.islice(batches, step))
    fresh.load_state_dict(ctorch.io.capture_checkpoint(MODEL, loader=loader, step=step).loader)
    rest = list(batches)
    assert [*epoch(fresh), *epoch(fresh)][: len(rest)] == rest


@pytest.mark.parametrize("steps", [2, 5])
def test_persistent_workers_that_an_old_iterator_holds_resume(steps):
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    script = Script("new iterator", steps, saves_steps=False)
    assert_script_resumes(script, lambda: LOADERS["shuffled"](**options), lambda saved: saved[:1])


def test_two_iterators_that_are_read_in_turn_are_refused():
    loader = DataLoader(range(5), None)
    pairs = zip(loader, loader, strict=True)
    next(pairs)
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match="Give each its own loader"):
        iter(loader)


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
def test_an_iterator_that_lost_its_pass_is_refused(prefetched):
    loader = DataLoader(range(5), None)
    loader = PrefetchLoader(loader, "cpu") if prefetched else loader
    for _ in itertools.islice(loader, 1):
        state = loader.state_dict()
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


@pytest.mark.parametrize("name", stored_loaders.LOADERS)
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_resumes(name, version):
    saved = ctorch.load(Path(__file__).with_name(f"loaders_v{version}.safetensors"))[name]
    loader = stored_loaders.LOADERS[name]()
    loader.load_state_dict(saved["state"])
    ctorch.set_rng_state(saved["rng"])
    assert [*loader, *loader] == saved["batches"]
