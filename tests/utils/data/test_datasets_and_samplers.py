"""Datasets, samplers and collation, against PyTorch wherever no random numbers are involved."""

import gzip
import itertools
import struct
from collections import Counter, OrderedDict, namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import FASHION_MNIST, needs_system

import ctorch
from ctorch.utils import data

Pair = namedtuple("Pair", "left right")


def plain(value):
    """A pytree with its classes, dtypes and values spelled out, to compare across frameworks."""
    if isinstance(value, ctorch.Tensor | torch.Tensor):
        return str(value.dtype).rpartition(".")[2], tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(each) for key, each in value.items()}
    return (type(value), list(map(plain, value))) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("function", ["default_collate", "default_convert"])
@pytest.mark.parametrize(
    "sample",
    [
        lambda T, i: i,
        lambda T, i: i / 2,
        lambda T, i: i > 0,
        lambda T, i: f"text {i}",
        lambda T, i: np.float32(i),
        lambda T, i: np.float64(i),
        lambda T, i: np.full((2, 1), i, np.uint8),
        lambda T, i: (T.full((2,), i / 2), i, "name"),
        lambda T, i: Pair([i, 2.0], {"deep": (np.ones(2), b"bytes")}),
        lambda T, i: OrderedDict(b=i, a=T.tensor(i)),
    ],
)
def test_collation_is_pytorchs(sample, function):
    ours, theirs = (
        plain(getattr(T.utils.data, function)([sample(T, i) for i in range(3)]))
        for T in (ctorch, torch)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T, D: D.default_collate([None, None]),
        lambda T, D: D.default_collate([np.array(["a"])]),
        lambda T, D: D.default_collate([[1], [1, 2]]),
        lambda T, D: D.default_collate([T.ones(1), T.ones(2)]),
        lambda T, D: D.default_collate([np.ones(1), np.ones(2)]),
        lambda T, D: D.TensorDataset(T.ones(2), T.ones(3)),
        lambda T, D: D.ConcatDataset([]),
        lambda T, D: D.ConcatDataset([[1], [2]])[2],
        lambda T, D: D.ConcatDataset([[1], [2]])[-3],
        lambda T, D: D.random_split(range(5), [2, 2]),
        lambda T, D: D.RandomSampler([]),
        lambda T, D: D.RandomSampler([1], num_samples=0),
        lambda T, D: D.RandomSampler([1], replacement=1),
        lambda T, D: D.BatchSampler([1], 0, False),
        lambda T, D: list(D.WeightedRandomSampler([1, -1], 1)),
        lambda T, D: D.DistributedSampler([1], 2, 2),
        lambda T, D: D.DataLoader([1], shuffle=True, sampler=[0]),
        lambda T, D: D.DataLoader([1], batch_size=2, batch_sampler=[[0]]),
        lambda T, D: D.DataLoader([1], batch_size=None, drop_last=True),
        lambda T, D: D.DataLoader([1], num_workers=-1),
        lambda T, D: setattr(D.DataLoader([1]), "batch_size", 2),
        lambda T, D: D.DataLoader([1], prefetch_factor=2),
        lambda T, D: D.DataLoader([1], persistent_workers=True),
        lambda T, D: D.DataLoader(D.ChainDataset([]), shuffle=True),
    ],
)
def test_refuses_what_pytorch_refuses(misuse):
    with pytest.raises((TypeError, ValueError, RuntimeError, IndexError, AssertionError)) as theirs:
        misuse(torch, torch.utils.data)
    with pytest.raises(theirs.type):
        misuse(ctorch, data)


@given(st.lists(st.integers(0, 3), min_size=1))
def test_concatenation_equals_a_joined_list(lengths):
    parts = [[(part, i) for i in range(length)] for part, length in enumerate(lengths)]
    joined, dataset = list(itertools.chain(*parts)), data.ConcatDataset(parts)
    assert [dataset[i] for i in range(-len(dataset), len(dataset))] == joined * 2


@pytest.mark.parametrize("lengths", [[3, 0, 8], [0.5, 0.5], [0.3, 0.3, 0.4], [1.0]])
def test_random_split_deals_every_sample_once(lengths):
    def split():
        return data.random_split(range(11), lengths, ctorch.Generator().manual_seed(3))

    assert list(map(len, split())) == list(
        map(len, torch.utils.data.random_split(range(11), lengths))
    )
    dealt = [sample for subset in split() for sample in subset]
    assert sorted(dealt) == list(range(11)) != dealt
    assert dealt == [sample for subset in split() for sample in subset]


def test_random_samplers_give_whole_shuffles():
    order = list(data.RandomSampler(range(10), num_samples=25))
    assert sorted(order[:10]) == sorted(order[10:20]) == list(range(10))
    assert order[:10] != order[10:20] and len(order) == 25
    assert sorted(data.SubsetRandomSampler([7, 3, 9])) == [3, 7, 9]


def test_ten_billion_samples_are_drawn_lazily():
    sampler = data.RandomSampler(range(5), replacement=True, num_samples=10**10)
    loader = data.DataLoader(range(5), 5000, sampler=sampler)
    assert len(loader) == 2 * 10**6
    assert set(next(iter(loader)).tolist()) == set(range(5))


def test_weighted_sampling_follows_the_weights():
    counts = Counter(data.WeightedRandomSampler([1, 0, 3, 0], 4000))
    assert counts.keys() == {0, 2} and 2850 < counts[2] < 3150
    sampler = data.WeightedRandomSampler(ctorch.tensor([1.0, 0.0, 9.0]), 2, replacement=False)
    orders = Counter(tuple(sampler) for _ in range(200))
    assert orders.keys() == {(2, 0), (0, 2)} and 160 < orders[2, 0] < 196


@given(st.integers(1, 12), st.integers(1, 5), st.booleans())
def test_distributed_shares_are_pytorchs(size, replicas, drop_last):
    for rank in range(replicas):
        ours, theirs = (
            D.DistributedSampler(range(size), replicas, rank, shuffle=False, drop_last=drop_last)
            for D in (data.distributed, torch.utils.data)
        )
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))


def test_distributed_ranks_share_a_shuffle_that_changes_by_epoch():
    samplers = [data.DistributedSampler(range(12), 3, rank) for rank in range(3)]
    first = list(itertools.chain(*samplers))
    for sampler in samplers:
        sampler.set_epoch(1)
    second = list(itertools.chain(*samplers))
    assert sorted(first) == sorted(second) == list(range(12)) and first != second


IMAGES = struct.pack(">4I", 0x803, 1, 2, 2) + bytes([0, 64, 128, 255])
LABELS = struct.pack(">2I", 0x801, 1) + bytes([7])


def load_idx(folder, images, labels):
    (folder / "first").write_bytes(images)
    (folder / "second").write_bytes(labels)
    return data.load_mnist(folder / "first", str(folder / "second"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_load_mnist(tmp_path, pack):
    images, labels = load_idx(tmp_path, pack(IMAGES), pack(LABELS)).tensors
    assert plain(labels) == ("int64", (1,), [7])
    assert (images.dtype, images.shape) == (ctorch.float32, (1, 1, 2, 2))
    assert images.flatten().tolist() == pytest.approx([0, 64 / 255, 128 / 255, 1])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_truncated_idx_file_is_named_as_such(tmp_path, pack):
    whole = pack(IMAGES)
    for length in range(len(whole)):
        with pytest.raises(ValueError, match=r"images file .*first is truncated"):
            load_idx(tmp_path, whole[:length], LABELS)


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (LABELS, IMAGES, "swapped"),
        (IMAGES, IMAGES, "second holds images"),
        (IMAGES, struct.pack(">2I", 0x801, 2) + bytes(2), "mismatched.*1 images.*2 labels"),
        (b"<!DOCTYPE html>", LABELS, "not an IDX file.*DOCTYPE"),
        (IMAGES + b"\n", LABELS, "too long"),
        (struct.pack(">4I", 0x803, *[2**32 - 1] * 3), LABELS, "truncated"),
        (gzip.compress(IMAGES, mtime=0)[:-8] + bytes(8), LABELS, "damaged"),
    ],
)
def test_a_wrong_idx_file_is_named_as_such(tmp_path, images, labels, cause):
    with pytest.raises(ValueError, match=cause):
        load_idx(tmp_path, images, labels)


@pytest.mark.parametrize("start", [b"not an IDX file", IMAGES])
def test_a_huge_wrong_idx_file_is_refused_unread(tmp_path, start):
    with (tmp_path / "huge").open("wb") as file:
        file.write(start)
        file.truncate(1 << 40)  # sparse
    with pytest.raises(ValueError, match=r"not an IDX file|too long"):
        data.load_mnist(tmp_path / "huge", tmp_path / "huge")


@needs_system("dataset-fashion-mnist", FASHION_MNIST)
def test_load_fashion_mnist():
    files = FASHION_MNIST / "t10k-images-idx3-ubyte.gz", FASHION_MNIST / "t10k-labels-idx1-ubyte.gz"
    images, labels = data.load_mnist(*files).tensors
    assert images.shape == (10000, 1, 28, 28) and images.amax().item() == 1
    assert Counter(labels.tolist()) == dict.fromkeys(range(10), 1000)
