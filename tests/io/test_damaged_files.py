"""Saves that are cut short, and files that were damaged afterwards."""

import errno
import io
import json
import os
import pickle
import signal
import stat
import struct
import textwrap
import zlib

import pytest
import torch
from support import python

import ctorch

VALUE = {"weight": ctorch.arange(4.0), "step": 3, "flags": ctorch.tensor([True])}


def content_of(save=ctorch.save, value=VALUE):
    file = io.BytesIO()
    save(value, file)
    return file.getvalue()


def flips(content, bits=range(8)):
    for position in range(len(content)):
        for bit in bits:
            damaged = bytearray(content)
            damaged[position] ^= 1 << bit
            yield io.BytesIO(damaged)


@pytest.fixture(params=["nameless", "named"])
def temporary_files(request, monkeypatch):
    """Both ways of holding a file until it is whole."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.mark.parametrize(
    "content", [content_of(), content_of(torch.save, torch.ones(4))], ids=["ctorch", "torch"]
)
def test_truncation_at_every_length_is_named(content):
    for length in range(len(content)):
        with pytest.raises(RuntimeError, match="truncated" if length else "empty"):
            ctorch.load(io.BytesIO(content[:length]))


def test_every_flipped_bit_is_refused():
    for file in flips(content_of()):
        with pytest.raises(RuntimeError, match=r"damaged|truncated"):
            ctorch.load(file)


def test_a_flipped_bit_in_a_pytorch_file_is_refused_or_harmless():
    for file in flips(content_of(torch.save, torch.arange(4.0)), bits=(0, 6)):
        try:
            assert ctorch.load(file).tolist() == [0, 1, 2, 3]
        except (RuntimeError, pickle.UnpicklingError) as error:
            assert str(error).startswith("load: ")


def test_a_refusal_names_the_file_and_the_cause(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(content_of()[:-1] + b"\0")
    with pytest.raises(RuntimeError, match="weights is damaged: its checksum"):
        ctorch.load(path)
    path.write_bytes(content_of() + b"\n")
    with pytest.raises(RuntimeError, match="weights is damaged: it has"):
        ctorch.load(path)
    path.write_bytes(content_of().replace(b'version":"1"', b'version":"3"'))
    with pytest.raises(RuntimeError, match=r"format version 3.*newer ctorch"):
        ctorch.load(path)


def test_the_checksum_is_as_documented():
    content = content_of()
    assert int(content[50:58], 16) == zlib.crc32(content[:50] + b"00000000" + content[58:])


def entry(shape, start, stop, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    "header",
    [
        {"w": entry([2**60], 0, 2**60)},
        {"w": entry([2**40, 2**40], 0, 4)},
        {"w": entry([0, 2**70], 0, 0)},
        {"w": entry([-2, -2], 0, 4)},
        {"w": entry([4.0], 0, 4)},
        {"w": entry([4], 0, 4, ["U8"])},
        {"w": entry([2], 2, 4)},
        {"w": entry([4], 0, 4), "overlapping": entry([2], 2, 4)},
        {"w": []},
        {"__metadata__": 3},
        {"__metadata__": {"ctorch.version": "1"}},
    ],
)
def test_an_absurd_header_is_refused(header):
    text = json.dumps(header).encode()
    with pytest.raises(RuntimeError, match=r"damaged|truncated"):
        ctorch.load(io.BytesIO(struct.pack("<Q", len(text)) + text + bytes(4)))


def test_an_absurd_header_length_is_refused():
    with pytest.raises(RuntimeError, match="claims a header of 4611686018427387904 bytes"):
        ctorch.load(io.BytesIO(struct.pack("<Q", 2**62) + b"{}"))


def test_a_full_disk_leaves_the_earlier_file(tmp_path, temporary_files):
    resource = pytest.importorskip("resource")
    path, large = tmp_path / "weights", ctorch.zeros(1 << 20)
    ctorch.save(VALUE, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="earlier file is unchanged") as caught:
            ctorch.save(large, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert (os.listdir(tmp_path), path.read_bytes()) == (["weights"], content_of())


def test_a_kill_at_any_moment_leaves_a_whole_file(tmp_path):
    """Children are killed at ever later lines of the code that writes, until one gets through."""
    script = """
        import itertools, os, sys
        import ctorch

        def kill_after(lines):
            def trace(frame, event, argument):
                if frame.f_code.co_name in ("write", "_renaming") and next(count) == lines:
                    os.kill(os.getpid(), 9)
                return trace if "ctorch" in frame.f_code.co_filename else None

            count = itertools.count()
            sys.settrace(trace)

        old, new = ctorch.zeros(600_000), ctorch.ones(600_000)
        ctorch.save(old, "weights")
        for lines in itertools.count(0, 2):
            if not os.fork():
                kill_after(lines)
                ctorch.save(new, "weights")
                os._exit(0)
            status = os.wait()[1]
            (value,) = set(ctorch.load("weights").numpy()[::1000].tolist())
            print(status, int(value))
            if status != 9:
                break
    """
    outcomes = python("-c", textwrap.dedent(script), cwd=tmp_path).stdout.splitlines()
    killed = signal.SIGKILL.value
    assert list(dict.fromkeys(outcomes)) == [f"{killed} 0", f"{killed} 1", "0 1"]
    assert outcomes.count(f"{killed} 0") >= 8


def test_the_content_is_on_disk_before_the_rename_and_the_rename_after(
    tmp_path, monkeypatch, temporary_files
):
    path, synced = tmp_path / "weights", []

    def record(descriptor):
        status = os.fstat(descriptor)
        synced.append((stat.S_ISDIR(status.st_mode) or status.st_size, path.exists()))

    monkeypatch.setattr(os, "fsync", record)
    ctorch.save(VALUE, path)
    assert synced == [(len(content_of()), False), (True, True)]


def test_a_value_that_cannot_be_saved_leaves_the_earlier_file(tmp_path):
    ctorch.save(VALUE, tmp_path / "weights")
    with pytest.raises(TypeError, match="cannot pickle"):
        ctorch.save([ctorch.ones(1), (each for each in ())], tmp_path / "weights")
    assert (tmp_path / "weights").read_bytes() == content_of()


def test_saving_keeps_links_and_permissions(tmp_path, temporary_files):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o640)
    link.symlink_to(target)
    ctorch.save(VALUE, link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link", "target"] and ctorch.load(target)["step"] == 3
