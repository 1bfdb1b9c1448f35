"""Compiling the library for this Python environment."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from ctorch._capi import sources

_LIBRARY = "libctorch.so"
_STAMP = "libctorch.stamp"

# What runtime.c offers to the Python side, and asks of it.
_PRIVATE = """
void delete_versioned(struct DLManagedTensorVersioned *managed);
void delete_legacy(struct DLManagedTensor *managed);
void register_exit_handler(void);
extern "Python" ctorch_status py_prepare_for_exit(void);
extern "Python" ctorch_status py_stop_other_threads(void);
"""
# These take over a descriptor even if Python cannot start.
_CLEANUPS = {
    "tensor_from_dlpack": "delete_versioned(managed);",
    "tensor_from_dlpack_legacy": "delete_legacy(managed);",
}


class Flags(NamedTuple):
    """What a compiler needs in order to use the library."""

    compiling: list[str]
    linking: list[str]


def build(directory: Path) -> Flags:
    """Put the library and its headers in `directory`, unless they are there and up to date."""
    if sys.platform != "linux":
        raise RuntimeError(f"build-c: the C library is for Linux, not {sys.platform}")
    directory = directory.absolute()
    if ":" in str(directory):
        raise RuntimeError(
            f"build-c: the loader would split {directory} at its colon; choose another folder"
        )
    into_library, into_program = _python_linkage()
    stamp = repr((sources.digest(), sys.executable, sys.version, into_library))
    outputs = [_LIBRARY, sources.HEADER.name, sources.DLPACK_HEADER.name, _STAMP]
    is_there = all((directory / name).exists() for name in outputs)
    if not (is_there and (directory / _STAMP).read_text() == stamp):
        try:
            directory.mkdir(parents=True, exist_ok=True)
            # Renaming spares programs that are running, and builds that overlap.
            with tempfile.TemporaryDirectory(dir=directory) as scratch:
                _compile(Path(scratch), into_library)
                Path(scratch, _STAMP).write_text(stamp)
                for name in outputs:
                    Path(scratch, name).replace(directory / name)
        except OSError as error:
            raise RuntimeError(f"build-c: cannot write to {directory} ({error})") from error
    linking = [f"-L{directory}", *_rpath(directory), "-lctorch", *into_program]
    return Flags([f"-I{directory}"], linking)


def _rpath(folder: Path) -> list[str]:
    return ["-Xlinker", f"-rpath={folder}"]  # -Wl would split the name at a comma


def _compile(scratch: Path, python_flags: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if shutil.which(compiler[0]) is None:
        raise RuntimeError(f"build-c: there is no compiler {compiler[0]!r}; install one, or set CC")
    include = sysconfig.get_path("include")
    if not Path(include, "Python.h").exists():
        raise RuntimeError(
            f"build-c: {include} has no Python.h; install this Python's development files, such "
            "as Debian's python3-dev"
        )
    for header in (sources.HEADER, sources.DLPACK_HEADER):
        shutil.copyfile(header, scratch / header.name)
    _write_source(scratch / "ctorch.c")
    command = [
        *compiler,
        *("-shared", "-fPIC", "-O1", "-pthread", "-fvisibility=hidden", "-D_CFFI_NO_LIMITED_API"),
        *(f"-I{include}", f"-I{sysconfig.get_path('platinclude')}", "ctorch.c", "-o", _LIBRARY),
        f"-Wl,-soname,{_LIBRARY},-z,nodelete",  # Python cannot be unloaded, so neither can this
        *(*python_flags, "-ldl"),
    ]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"build-c: `{shlex.join(command)}` failed:\n{done.stderr}")


def _write_source(path: Path) -> None:
    try:
        import cffi
    except ImportError as error:
        raise RuntimeError("build-c: needs cffi; run `pip install cffi`") from error
    declarations = declarations_in(sources.HEADER)
    function = re.compile(r"^ctorch_status ctorch_(\w+)\((.*?)\);", re.M | re.S)
    ffi = cffi.FFI()
    ffi.cdef(declarations_in(sources.DLPACK_HEADER))
    ffi.cdef(function.sub(r'extern "Python" ctorch_status py_\1(\2);', declarations) + _PRIVATE)
    ffi.set_source(
        "_ctorch_native",
        f"#define PYTHON_EXECUTABLE {_literal(sys.executable)}\n"
        f'#define SOURCE_DIGEST "{sources.digest()}"\n{sources.RUNTIME.read_text()}',
    )
    with contextlib.redirect_stdout(io.StringIO()):  # which is for the flags alone
        ffi.emit_c_code(str(path))
    with path.open("a") as source:
        source.writelines(_entry_point(*each) for each in function.findall(declarations))


def declarations_in(header: Path) -> str:
    """The header as cffi takes it: without comments, directives and inline functions."""
    skipped = r"/\*.*?\*/|^#ifdef __cplusplus.*?#endif|^#[^\n]*|^static inline.*?^}"
    return re.sub(skipped, "", header.read_text(), flags=re.M | re.S)


def _entry_point(name: str, parameters: str) -> str:
    arguments = "" if parameters == "void" else ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
    return (
        f"ctorch_status ctorch_{name}({parameters}) {{\n"
        f"    if (usable()) return py_{name}({arguments});\n"
        f"    {_CLEANUPS.get(name, '')}\n"
        "    return CTORCH_ERROR_PYTHON;\n}\n"
    )


def _literal(path: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'


def _python_linkage() -> tuple[list[str], list[str]]:
    """The linker flags that bring in Python: for the library, and for programs that use it."""
    setting = sysconfig.get_config_var
    stem = f"libpython{setting('LDVERSION')}"
    # A Python that was built elsewhere and moved here still records the old folders.
    folders = [Path(sys.base_prefix, "lib"), Path(setting("LIBDIR")), Path(setting("LIBPL"))]
    for name in (f"{stem}.so.1.0", f"{stem}.so", f"{stem}.a"):
        for found in filter(Path.exists, (folder / name for folder in folders)):
            if found.suffix != ".a":
                return [str(found), *_rpath(found.parent)], []
            # An archive is seldom compiled to fit in a shared library, but it fits in a program.
            needed = " ".join(setting(each) or "" for each in ("LIBS", "MODLIBS", "SYSLIBS"))
            libraries = [each for each in shlex.split(needed) if each.startswith("-")]
            whole = ["-Wl,--whole-archive", str(found), "-Wl,--no-whole-archive"]
            return [], ["-no-pie", "-rdynamic", *whole, *libraries, "-pthread"]
    raise RuntimeError(
        f"build-c: this Python has neither {stem}.so nor {stem}.a, so it cannot be embedded. "
        "Install its development files, or use a Python built with --enable-shared"
    )
