"""Running Windows programs under Wine, with its prefix and downloads cached outside the tree."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path, PureWindowsPath

import platformdirs

CACHE = platformdirs.user_cache_path("ctorch-tests", appauthor=False)
_PYTHON = "3.12"

# Microsoft's C++ runtime takes the place of Wine's, which lacks much that OpenVINO calls.
_NATIVE = (
    *("msvcp140", "msvcp140_1", "msvcp140_2", "msvcp140_atomic_wait"),
    *("vcruntime140", "vcruntime140_1", "concrt140"),
)
# These would open windows: the installers of .NET and of a browser, and the debugger.
_DISABLED = ("mscoree", "mshtml", "winedbg.exe")


def cached(name, fill):
    """The folder `name` in the cache. If it is new, `fill(folder)` first makes its content."""
    folder = CACHE / name
    done = folder / ".complete"
    with _lock(name):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            done.touch()
    return folder


@contextmanager
def _lock(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def unpack_libraries(folder, *requirements):
    """Put the DLLs of these packages' Windows wheels side by side in `folder`."""
    _pip("download", "--no-deps", "--dest", folder, *requirements)
    for wheel in folder.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            for member in map(Path, archive.namelist()):
                if member.suffix == ".dll":
                    (folder / member.name).write_bytes(archive.read(member.as_posix()))
        wheel.unlink()


def _pip(*arguments):
    wanted = ["--only-binary=:all:", "--platform=win_amd64", f"--python-version={_PYTHON}"]
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments, *wanted], check=True)


def python(*arguments, packages, path, **options):
    """Run Windows' Python, with `packages` in the versions installed here and `path` searched."""
    requirements = [f"{name}=={version(name)}" for name in packages]

    def install(folder):
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder / "python"]
        source = ["--platform=win-64", "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, *source, f"python={_PYTHON}"], check=True)
        (folder / "python/DLLs/_wmi.pyd").unlink()  # Wine 8 aborts in it
        # pip reads markers as on Linux, and so misses that pytest needs colorama on Windows.
        target = folder / "python/Lib/site-packages"
        _pip("install", "--no-compile", "--target", target, "colorama", *requirements)

    key = hashlib.sha256(repr((_PYTHON, requirements)).encode()).hexdigest()[:8]
    home = cached(f"windows-python-{key}", install) / "python"
    options |= {"WINEPATH": _on_drive(home / "Library/bin")}
    # Without bytecode, each process would compile all that it imports.
    options |= {"PYTHONPATH": ";".join(map(_on_drive, path)), "PYTHONDONTWRITEBYTECODE": ""}
    return run(home / "python.exe", *arguments, native=["ucrtbase"], **options)


def _on_drive(path):
    return str(PureWindowsPath("Z:", path))


def run(*command, native=(), timeout=600, cwd=None, **variables):
    """Run a Windows program to its end. `native` names more DLLs to prefer to Wine's own."""
    prefix = cached("wine-prefix", lambda folder: _wine(folder, "winecfg", "-v", "win10"))
    return _wine(prefix, *command, native=native, timeout=timeout, cwd=cwd, **variables)


def _wine(prefix, *command, native=(), timeout=600, cwd=None, **variables):
    overrides = f"{','.join(_DISABLED)}=;{','.join((*_NATIVE, *native))}=n,b"
    settings = {"WINEPREFIX": str(prefix), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": overrides}
    return subprocess.run(
        ["wine", *map(str, command)],
        env={**os.environ, **settings, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        cwd=cwd,
    )
