"""Saving over a file keeps what belongs to the file: its holders, its owner and its attributes."""

import os
import struct
import tempfile

import pytest

import ctorch
from ctorch.io._atomic import replacing

pytestmark = pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Linux")

ACCESS, DEFAULT, NOBODY = "system.posix_acl_access", "system.posix_acl_default", 0xFFFFFFFF
# What `chmod 600` and `setfacl -m u:1234:r` give: owner, that user, group, mask, others.
ENTRIES = (1, 6, NOBODY), (2, 4, 1234), (4, 0, NOBODY), (16, 4, NOBODY), (32, 0, NOBODY)
LIST = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in ENTRIES)


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip(f"this file system has no {name}")


@pytest.fixture
def path(tmp_path):
    ctorch.save("old", tmp_path / "file")
    return tmp_path / "file"


@pytest.mark.parametrize("format", ["ctorch", "pytorch"])
def test_an_open_temporary_file_gets_each_save(format, tmp_path):
    with (
        tempfile.NamedTemporaryFile(dir=tmp_path, buffering=0) as named,
        tempfile.TemporaryFile(dir=tmp_path, buffering=0) as nameless,
    ):
        for file, name in [(named, named.name), (nameless, f"/dev/fd/{nameless.fileno()}")]:
            for value in ("first" * 100, "second", "third"):
                ctorch.save(value, name, format=format)
                file.seek(0)
                assert ctorch.load(file) == ctorch.load(name) == value
    assert os.listdir(tmp_path) == []


def test_a_failed_save_leaves_an_open_file_as_it_was(path):
    (empty := path.with_name("empty")).touch()
    for each in (path, empty):
        before = each.read_bytes()
        with each.open("r+b") as held, pytest.raises(KeyboardInterrupt), replacing(each) as file:
            file.write(b"half")
            raise KeyboardInterrupt
        assert each.read_bytes() == before and held.closed


def test_a_reader_and_a_hard_link_keep_the_earlier_content(path):
    with path.open("rb") as reader:
        ctorch.save("new", path)
        assert ctorch.load(reader) == "old"
    os.link(path, backup := path.with_name("backup"))
    with path.open("r+b"):
        ctorch.save("newer", path)
    assert (ctorch.load(path), ctorch.load(backup)) == ("newer", "new")


def test_the_access_list_and_other_attributes_are_kept(path):
    set_attribute(path, ACCESS, LIST)
    set_attribute(path, "user.origin", b"run 7")
    mode = path.stat().st_mode
    ctorch.save("new", path)
    assert (os.getxattr(path, ACCESS), os.getxattr(path, "user.origin")) == (LIST, b"run 7")
    assert path.stat().st_mode == mode


def test_the_folders_default_list_does_not_open_a_private_file(path):
    set_attribute(path.parent, DEFAULT, LIST)
    ctorch.save("new", path)
    assert ACCESS not in os.listxattr(path)


def test_what_cannot_be_copied_to_a_new_file_is_kept_with_the_old(path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    set_attribute(path, ACCESS, LIST)
    monkeypatch.setattr(os, "setxattr", refuse)
    ctorch.save("new", path)
    assert (ctorch.load(path), os.getxattr(path, ACCESS)) == ("new", LIST)
    assert os.listdir(path.parent) == ["file"]
