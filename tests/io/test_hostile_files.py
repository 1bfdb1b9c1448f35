"""Small files that are made to take the reader's memory, time or process."""

import io
import json
import pickle
import random
import resource
import struct
import sys
import zipfile
import zlib
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from test_pytorch_files import early_tar

import ctorch
from ctorch import nn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads its size from /proc")

REFUSALS = (RuntimeError, pickle.UnpicklingError)


def spelled(*values):
    return b"".join(pickle.dumps(each, 2)[2:-1] for each in values)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def in_archive(body):
    return zipped({"a/data.pkl": b"\x80\x02" + body + b".", "a/data/0": bytes(4)})


def in_legacy(body):
    opening = 0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}
    start = b"".join(pickle.dumps(each, 2) for each in opening)
    keys = pickle.dumps(["0"] if STORAGE in body else [], 2)
    return start + b"\x80\x02" + body + b"." + keys + struct.pack("<Q", 1) + bytes(4)


def signed(content):
    """`content` with the checksum that it needs to get past the container."""
    content = bytearray(content)
    content[50:58] = b"00000000"
    content[50:58] = b"%08x" % zlib.crc32(content)
    return bytes(content)


def native(structure, entry=b""):
    metadata = {"ctorch.checksum": "crc32:00000000", "ctorch.version": "2"}
    if isinstance(structure, dict):
        structure = json.dumps({"tensors": [], "entries": ["e"]} | structure)
    header = {
        "__metadata__": metadata | {"ctorch.structure": structure},
        "e": {"dtype": "U8", "shape": [len(entry)], "data_offsets": [0, len(entry)]},
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    return signed(struct.pack("<Q", len(text)) + text + entry)


def in_native(body):
    return native({"value": {"object": 0}, "objects": 0}, b"\x80\x02]" + body + b"a.")


def assert_refused(content, cause=""):
    """The refusal must come before the process has grown by 100 MB."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + 100_000_000, limits[1]))
    try:
        with pytest.raises(REFUSALS, match=f"^load: .*{cause}") as caught:
            ctorch.load(io.BytesIO(content))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert caught.type in REFUSALS


def call(name, arguments, opcode=b"R"):
    return b"c" + "\n".join(name.rsplit(".", 1)).encode() + b"\n(" + arguments + b"t" + opcode


def often(name, argument):
    """Calls that each copy one large, memoized argument."""
    return b"(" + argument + b"q\xff" + call(name, b"h\xff") * 2000 + b"l"


DOUBLING = b")" + b"2\x86" * 60
STORAGE = b"(" + spelled("storage") + b"ctorch\nFloatStorage\n" + spelled("0", "cpu", 1) + b"tQ"


def tensor(*arguments):
    return call("torch._utils._rebuild_tensor_v2", STORAGE + spelled(*arguments))


EXPANDED = tensor(0, (1 << 30,), (0,), False, None)
COLLIDING = b"".join(spelled(each * sys.hash_info.modulus) for each in range(200))
PICKLES = {
    "deep key": b"})" + b"\x85" * 400_000 + b"Ns",
    "deep lists": b"]" * 2000 + b"a" * 1999,
    "deep marks": b"(" * 400_000,
    "doubling key": b"}" + DOUBLING + b"Ns",
    "doubling member": call("builtins.set", DOUBLING + b"\x85"),
    "doubling pair": call("collections.OrderedDict", DOUBLING + b"N\x86\x85"),
    "colliding keys": b"\x8f(" + COLLIDING + b"\x90",
    "unknown opcode": b"\xff",
    "large bytearray": call("builtins.bytearray", spelled(4 << 30)),
    "large bytes": call("builtins.bytes", spelled(4 << 30), b"\x81"),
    "large instance": b"(" + spelled(4 << 30) + b"ibuiltins\nbytearray\n",
    "long bytearray": b"\x96" + struct.pack("<Q", 4 << 30),
    "long frame": b"\x95" + struct.pack("<Q", 1 << 40),
    "copied bytes": often("builtins.bytearray", b"B" + struct.pack("<I", 90_000) + bytes(90_000)),
    "copied list": often("builtins.tuple", spelled([None] * 20_000)),
}
TENSOR_PICKLES = {
    "unset tensor": call("torch.Tensor", spelled(1000)),
    "unset new tensor": call("torch.Tensor", spelled(1000), b"\x81"),
    "negated expansion": tensor(0, (1 << 30,), (0,), False, None, {"neg": True}),
    "set of an expansion": call("builtins.set", EXPANDED),
    "expansion as arguments": b"cbuiltins\nset\n" + EXPANDED + b"R",
    "assignment": EXPANDED + spelled(0, 0) + b"s",
    "slots": EXPANDED + spelled((None, {"_handle": 1})) + b"b",
    "special method": EXPANDED + spelled({"__setstate__": 1}) + b"b",
    "doubling parameter": call("torch._utils._rebuild_parameter", DOUBLING + b"NN"),
    "doubling device": call("torch.device", DOUBLING),
    "doubling shape": call("torch.Size", DOUBLING),
    "doubling key of a storage": STORAGE.replace(spelled("0"), DOUBLING),
    "call by a rebuilder": call(
        "torch._tensor._rebuild_from_type_v2",
        b"cbuiltins\nbytearray\nctorch\nTensor\n" + spelled((4 << 30,), {}),
    ),
    "outside the block": tensor(1, (1,), (1,)),
    "negative stride": tensor(0, (2,), (-1,)),
}


@pytest.mark.parametrize("name", PICKLES)
def test_a_hostile_pickle_is_refused_in_every_format(name):
    for wrap in (in_archive, in_legacy, in_native):
        assert_refused(wrap(PICKLES[name]))


@pytest.mark.parametrize("name", TENSOR_PICKLES)
def test_a_hostile_tensor_is_refused(name):
    for wrap in (in_archive, in_legacy):
        assert_refused(wrap(TENSOR_PICKLES[name]))


def test_containers_that_are_thrown_away_count_too():
    assert_refused(in_archive((b"N" + b"\x85" * 900 + b"0") * 150), "bytes of Python values")


def test_the_wrappers_themselves_are_sound():
    for wrap in (in_archive, in_legacy):
        assert ctorch.load(io.BytesIO(wrap(EXPANDED))).shape == (1 << 30,)
    assert ctorch.load(io.BytesIO(in_native(call("builtins.set", spelled([1]))))) == {1}


def test_a_hostile_structure_is_refused():
    outline = {"shape": [20_000], "dtype": "uint8"}
    assert_refused(native({"value": {"tensor": 0}, "tensors": [outline]}), "without its values")
    view = outline | {"block": 0, "offset": 0, "strides": [1]}
    blocks = {"value": {"tensor": 0}, "tensors": [view], "blocks": [{"entry": 0}]}
    assert_refused(native(blocks, bytes(4)), "outside its block")
    assert_refused(native("[" * 400_000), "nest")
    assert_refused(b'{"weight_map":' + b"[" * 400_000, "nest")
    assert_refused(native({"value": [{"bytes": 0}] * 2000}, bytes(100_000)), "expands")
    constructor = spelled('{"name": "ctorch.Tensor"}') + b"Q" + spelled((1000,)) + b"R"
    assert_refused(in_native(constructor), "call Tensor")
    assert_refused(in_native(spelled('{"object": 0}') + b"Q"))
    keyed = {"value": {"set": [{"object": 0}]}, "objects": 0}
    assert_refused(native(keyed, b"\x80\x02]" + DOUBLING + b"a."), "expands")


def test_a_compressed_bomb_is_refused_unless_trusted():
    count = 20 << 20
    storage = STORAGE.replace(spelled(1), spelled(count))
    bomb = zipped({"a/data.pkl": storage + b".", "a/data/0": bytes(4 * count)})
    assert_refused(bomb, "expands.*weights_only=False")
    assert len(ctorch.load(io.BytesIO(bomb), weights_only=False)) == count
    assert_refused(in_archive(b"\x8f" * 1_000_000), "expands")
    assert_refused(zipped({"a/data.pkl": b"N."}, zipfile.ZIP_BZIP2), "other than deflate")


def formats():
    return {
        "ctorch": (ctorch, ctorch.save),
        "ours as pytorch": (ctorch, partial(ctorch.save, format="pytorch")),
        "pytorch": (torch, torch.save),
        "legacy": (torch, partial(torch.save, _use_new_zipfile_serialization=False)),
    }


@pytest.mark.parametrize("name", formats())
def test_large_and_deep_values_are_within_the_limits(name):
    (T, save), nested, file = formats()[name], [], io.BytesIO()
    for _ in range(150):
        nested = [nested]
    dense = [None] * 100_000
    save([nested, dense, dense, dict.fromkeys(range(5000)), list(T.ones(1000))], file)
    back = ctorch.load(io.BytesIO(file.getvalue()))
    assert back[:2] == [nested, dense] and list(map(len, back[3:])) == [5000, 1000]


def sample(name):
    (T, save), file, shared = formats()[name], io.BytesIO(), [1.5, {2}, b"ab"]
    x, noted = T.arange(6.0).view(2, 3), T.ones(1)
    noted.note = shared
    weights = OrderedDict(w=T.nn.Parameter(x), t=x.T, row=x[1], last=(x + 1).T)
    rest = [T.Size([1]), T.half, T.device("cpu"), noted, T.ones(1, device="meta"), {(1, 2): 3}]
    save([weights, shared, rest, np.ones(1) if name == "ctorch" else None], file)
    return file.getvalue()


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, source, length = rng.randrange(len(content)), rng.randrange(len(content)), 1
        if rng.random() < 0.3:
            length = rng.randint(2, 12)
        novelty = rng.choice([content[source : source + length], rng.randbytes(length), b"9", b""])
        content[at : at + len(novelty) + (not novelty)] = novelty
    return bytes(content)


def variant(name, content, rng):
    """A mutation that gets past the checksums, which would hide the readers behind them."""
    if name == "ctorch":
        return signed(mutated(content, rng))
    if name in ("legacy", "tar") or rng.random() < 0.2:
        return mutated(content, rng)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    members["archive/data.pkl"] = mutated(members["archive/data.pkl"], rng)
    return zipped(members, zipfile.ZIP_STORED)


@pytest.mark.parametrize("name", [*formats(), "tar"])
def test_a_mutated_file_loads_or_gets_a_refusal(name):
    content, rng, loaded = early_tar() if name == "tar" else sample(name), random.Random(0), 0
    for _ in range(500):
        try:
            value = ctorch.load(io.BytesIO(variant(name, content, rng)))
        except REFUSALS as error:
            assert str(error).startswith("load: ")
        else:
            loaded += 1
            for leaf in ctorch.utils._pytree.tree_leaves(value):
                if type(leaf) in (ctorch.Tensor, nn.Parameter) and not leaf.is_meta:
                    assert leaf.untyped_storage().nbytes() < len(content)
    assert 0 < loaded < 500
