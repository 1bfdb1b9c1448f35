"""Views, ties and shared containers come back shared, from every format."""

import io
import json
from functools import partial
from pathlib import Path

import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import registered, toy_plugin

import ctorch
from ctorch import nn

as_pytorch = partial(ctorch.save, format="pytorch")
ROUTES = {
    "ctorch": (ctorch.save, ctorch.load),
    "pytorch's format": (as_pytorch, ctorch.load),
    "to pytorch": (as_pytorch, torch.load),
}
every_route = pytest.mark.parametrize("route", ROUTES)


def content_of(value, save=ctorch.save):
    file = io.BytesIO()
    save(value, file)
    return file.getvalue()


def through(route, value, **options):
    save, load = ROUTES[route]
    return load(io.BytesIO(content_of(value, save)), **options)


def metadata(content):
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]


VIEWS = [
    lambda x: x,
    lambda x: x.detach(),
    lambda x: x.T,
    lambda x: x[1:],
    lambda x: x[:3],
    lambda x: x[:, 0],
    lambda x: x[:, 1::2],
    lambda x: x[2, 3],
    lambda x: x[3:3],
    lambda x: x.diagonal(),
    lambda x: x[1].expand(2, 6),
    lambda x: x[2].unfold(0, 3, 1),
    lambda x: x.view(ctorch.int16)[1:, 1:],
    lambda x: x.view(ctorch.uint8)[0, 3:],
]


@every_route
@settings(max_examples=60)
@given(st.lists(st.sampled_from(VIEWS), min_size=2, max_size=4, unique=True), st.booleans())
def test_a_write_reaches_the_same_elements_after_loading(route, views, as_dict):
    base = ctorch.arange(1, 25, dtype=ctorch.int32).view(4, 6)
    tensors = [view(base) for view in views]
    back = through(route, dict(enumerate(tensors)) if as_dict else tensors)
    back = list(back.values()) if as_dict else back
    for old, new in [(None, None), *zip(tensors, back, strict=True)]:
        if old is not None and old.numel() and old.stride() not in ((0, 1), (1, 1)):
            old.add_(1), new.add_(1)
        assert [each.tolist() for each in back] == [each.tolist() for each in tensors]


@pytest.mark.parametrize("route", ["ctorch", "pytorch's format"])
def test_a_model_with_a_transposed_tie_stays_tied(route):
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 3))
    model[1].weight = nn.Parameter(model[0].weight.detach().t())
    back = through(route, model, weights_only=False)
    loss = back(ctorch.ones(3, requires_grad=True)).sum()
    back[0].weight.detach().fill_(7)
    assert back[1].weight.tolist() == [[7, 7]] * 3 and back[1].weight.requires_grad
    with pytest.raises(RuntimeError, match=r"in-?place"):
        loss.backward()


@every_route
def test_many_views_are_stored_once_and_a_slice_alone(route):
    x, save = ctorch.zeros(50_000), ROUTES[route][0]
    assert len(content_of({str(start): x[start:] for start in range(50)}, save)) < 220_000
    assert len(content_of([x[:2], x[-2:], x[2::10_000], x[3::10_000]], save)) < 3_000


@every_route
def test_elements_between_saved_views_stay_out_of_the_file(route):
    x = ctorch.tensor([list(b"..secret"), list(b"..secret")], dtype=ctorch.uint8)
    assert b"secret" not in content_of([x[:, :1], x[:, :2]], ROUTES[route][0])


def test_views_keep_their_keys_for_the_safetensors_library():
    x = ctorch.arange(6.0).view(2, 3)
    state = {"encoder": x, "decoder": x.T, "row": x[1]}
    theirs = safetensors.numpy.load(content_of(state))
    assert {key: theirs[key].tolist() for key in theirs} == {k: state[k].tolist() for k in state}


def test_views_stay_tied_on_a_device_without_strided_views():
    x = ctorch.arange(6.0).view(2, 3)
    with registered(toy_plugin()):
        whole, turned, column = through("ctorch", [x, x.T, x[:, 1]], map_location="toy")
        assert column.tolist() == [1, 4] and column.device.type == "toy"
        whole.fill_(7)
        assert turned.tolist() == [[7, 7]] * 3


@pytest.mark.parametrize("route", ["ctorch", "pytorch's format"])
def test_any_view_stays_tied_there_or_is_refused(route, toy):
    for view in VIEWS[:11]:
        x = ctorch.arange(24, dtype=ctorch.int32).view(4, 6)
        whole, part = through(route, [x, view(x)], map_location=toy)
        whole.add_(1), x.add_(1)
        assert part.tolist() == view(x).tolist()
    for view in VIEWS[11:]:
        assert through(route, view(x), map_location=toy).tolist() == view(x).tolist()
        with pytest.raises(RuntimeError, match="would come apart"):
            through(route, [x, view(x)], map_location=toy)


def test_clone_state_keeps_views_and_leaves_the_originals():
    x = ctorch.arange(6.0).view(2, 3)
    turned, row = ctorch.io.clone_state([x.T, x[1]])
    row.zero_()
    assert turned.tolist() == [[0, 0], [1, 0], [2, 0]] and x[1].all()


@pytest.mark.filterwarnings("ignore:.*TypedStorage is deprecated")
def test_a_storage_stays_that_of_its_tensor():
    x = ctorch.arange(3, dtype=ctorch.int16)
    storage, back = through("ctorch", [x.untyped_storage(), x])
    assert storage is back.untyped_storage() and back.tolist() == [0, 1, 2]
    storage, back = through("to pytorch", [x.untyped_storage(), x])
    assert storage.untyped().data_ptr() == back.data_ptr() and back.tolist() == [0, 1, 2]


@every_route
def test_a_container_that_occurs_often_is_stored_once(route):
    vocabulary, text, doubling = list(range(20_000)), "a" * 50_000, ()
    for _ in range(60):
        doubling = doubling, doubling
    value = [{"vocabulary": vocabulary, "text": text} for _ in range(50)] + [doubling]
    assert len(content_of(value, ROUTES[route][0])) < 130_000
    first, second, *_, pair = through(route, value)
    assert first["vocabulary"] is second["vocabulary"] and pair[0] is pair[1]
    assert first == value[0]


def test_a_container_is_shared_with_objects_and_with_itself():
    model, settings, cycle = nn.ReLU(), {"best": ctorch.ones(1, 1).max(0)}, []
    model.settings = settings
    cycle.append(cycle)
    back = through("ctorch", [settings, model], weights_only=False)
    assert back[0] is back[1].settings and back[0]["best"][0].item() == 1
    back = through("ctorch", cycle)
    assert back[0] is back


def test_only_views_need_format_version_2():
    x, shared = ctorch.ones(2, 2), []
    assert metadata(content_of([x, x.detach(), shared, shared]))["ctorch.version"] == "1"
    assert metadata(content_of([x[0], x[1]]))["ctorch.version"] == "1"
    assert metadata(content_of([x, x[1]]))["ctorch.version"] == "2"


def test_format_version_2_stays_readable():
    """The fixture was written once. Never write it again."""
    back = ctorch.load(Path(__file__).with_name("views_v2.safetensors"))
    (turned, row), (head, tail), (numbers, storage) = back["tied"], back["parts"], back["raw"]
    assert (turned.tolist(), turned.stride()) == ([[0, 3], [1, 4], [2, 5]], (1, 3))
    assert type(turned) is nn.Parameter and back["shared"][0] is back["shared"][1]
    row.zero_(), head.zero_(), storage.fill_(0)
    assert (turned[0].tolist(), tail.tolist(), numbers.tolist()) == ([0, 0], [0, 3], [0, 0])
