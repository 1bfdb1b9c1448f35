"""The disk cache that plugins keep compiled code in."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctorch.dispatch.kernel_cache import KernelCache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CTORCH_CACHE_DIR", str(tmp_path))
    return KernelCache("plugin", "test kernels", max_bytes=16_000)


def is_stored(cache, key):
    return cache.fetch(key, lambda: b"compiled again") != b"compiled again"


def test_code_is_compiled_once_and_announced_once(cache, tmp_path, capsys):
    for key in "abab":
        assert cache.fetch(key, key.encode) == key.encode()
    assert is_stored(KernelCache("plugin", "test kernels"), "a")
    notice = f"ctorch: compiling test kernels on first use, to be kept in {tmp_path / 'plugin'}\n"
    assert capsys.readouterr().err == notice


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no XDG_CACHE_HOME")
def test_the_default_folder_is_the_users(cache, tmp_path, monkeypatch):
    monkeypatch.delenv("CTORCH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.directory == tmp_path / "ctorch/plugin"


@pytest.mark.parametrize(
    "damage", [lambda own, other: own[:-1], lambda own, other: b"", lambda own, other: other]
)
def test_a_damaged_entry_is_replaced(cache, damage):
    cache.fetch("a", lambda: b"first")
    (entry,) = cache.directory.iterdir()
    cache.fetch("b", lambda: b"second")
    (other,) = set(cache.directory.iterdir()) - {entry}
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    assert cache.fetch("a", lambda: b"mended") == b"mended"
    assert is_stored(cache, "a")


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_an_entry_that_others_can_write_is_replaced(cache, mode):
    cache.fetch("a", lambda: b"first")
    next(cache.directory.iterdir()).chmod(mode)
    assert cache.fetch("a", lambda: b"mended") == b"mended"
    assert is_stored(cache, "a")


def test_a_folder_that_others_can_write_is_neither_read_nor_written(cache, capsys):
    cache.fetch("a", lambda: b"first")
    cache.directory.chmod(0o777)
    later = KernelCache("plugin", "test kernels")
    assert not is_stored(later, "a") and not is_stored(later, "b")
    assert len(list(cache.directory.iterdir())) == 1
    assert f"another user can write to {cache.directory}" in capsys.readouterr().err


def test_another_users_entry_is_not_run(cache, monkeypatch):
    cache.fetch("a", lambda: b"first")
    if os.geteuid() == 0:
        os.chown(next(cache.directory.iterdir()), 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert not is_stored(cache, "a")


def test_a_generous_umask_does_not_spoil_entries(cache):
    before = os.umask(0)
    try:
        cache.fetch("a", lambda: b"first")
    finally:
        os.umask(before)
    assert is_stored(cache, "a")


def test_an_unwritable_folder_only_costs_a_compile(cache, capsys):
    cache.directory.touch()
    assert cache.fetch("a", lambda: b"first") == b"first"
    assert "not keeping them" in capsys.readouterr().err


def test_a_user_with_no_home_only_pays_a_compile(cache, tmp_path, monkeypatch):
    for variable in "CTORCH_CACHE_DIR", "XDG_CACHE_HOME", "HOME":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert cache.fetch("a", lambda: b"first") == b"first"
    assert not list(tmp_path.iterdir())


def test_the_least_recently_used_entries_make_room(cache):
    cache.fetch("favourite", lambda: bytes(900))
    (cache.directory / "notes.txt").touch()
    for number in range(40):
        for path in cache.directory.iterdir():  # A second passes.
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        assert is_stored(cache, "favourite")
        cache.fetch(str(number), lambda: bytes(900))
        assert sum(path.stat().st_size for path in cache.directory.iterdir()) <= 16_000
    assert is_stored(cache, "30") and not is_stored(cache, "0")
    assert (cache.directory / "notes.txt").exists()


def test_rivals_that_write_and_prune_always_get_their_own_code(cache):
    def fetch(number):
        code = bytes([number % 20]) * 3000
        return KernelCache("plugin", "rivals", 16_000).fetch(str(code[0]), lambda: code) == code

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(fetch, range(200)))
