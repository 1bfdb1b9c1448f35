"""C programs, compiled strictly and run against a wheel in a new virtual environment."""

import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from c_support import compiled, needs_c, needs_openvino, run, write_model
from support import ROOT, needs_system, python

from ctorch._capi import build
from ctorch._cli import main

pytestmark = needs_c

EXAMPLES = ROOT / "examples/c"
SITUATIONS = Path(__file__).with_name("situations.c")
LEARNED = "step 0: loss 9.00\nstep 1: loss 3.52\ny = 2.000 x + 1.000\n"


@pytest.fixture(scope="session")
def flags(tmp_path_factory):
    """What `ctorch build-c` prints where the core is a wheel, and all else is this Python's."""
    home = tmp_path_factory.mktemp("wheel") / "with space, é"
    offline = ["--no-deps", "--no-index", "--quiet"]
    python("-m", "pip", "wheel", *offline, "--no-build-isolation", "-w", home, ROOT)
    python("-m", "venv", "--without-pip", home / "venv")
    interpreter = home / "venv/bin/python"
    python("-m", "pip", "--python", interpreter, "install", *offline, *home.glob("*.whl"))
    (packages,) = home.glob("venv/lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search(r"ctorch_runtime|^c?torch$", entry.name):
            (packages / entry.name).symlink_to(entry)
    assert str(home) in run(interpreter, "-c", "import ctorch; print(ctorch)").stdout
    return run(interpreter, "-m", "ctorch", "build-c", home / "library").stdout


@pytest.fixture(scope="session")
def situations(flags, tmp_path_factory):
    return compiled(SITUATIONS, flags, tmp_path_factory.mktemp("situations"))


@pytest.fixture
def example(flags, tmp_path):
    return lambda name, *arguments, **options: run(
        compiled(EXAMPLES / f"{name}.c", flags, tmp_path), *arguments, **options
    )


def test_regression(example):
    assert example("regression").stdout == LEARNED


def test_the_program_in_the_docs(flags, tmp_path):
    source = tmp_path / "page.c"
    source.write_text(
        re.search(r"```c\n(.*?)```", (ROOT / "docs/guides/c-api.md").read_text(), re.S)[1]
    )
    assert run(compiled(source, flags, tmp_path)).stdout == "7 10 15 22\n"


def test_dlpack(example):
    assert example("dlpack").stdout.splitlines() == [
        "our array now ends with 60",
        "the transpose is shared, and has 40 at [0, 1]",
        "ctorch is done with our array",
    ]


def test_100_000_handles_take_no_memory(example):
    printed = example("handles").stdout
    # A leak of the least that Python allocates, 16 bytes, for each would be 390 pages.
    assert int(re.match(r"0 handles left, and memory grew by (-?\d+) pages", printed)[1]) < 64
    assert printed.endswith("ctorch_tensor_release: `tensor` was released, or is no handle\n")


def test_custom_gradient(example):
    assert example("custom_gradient").stdout == "round(2.7) = 3, with slope 0.5\n"


@needs_openvino
def test_serving(example, tmp_path):
    assert example("serve", write_model(tmp_path / "m.onnx"), "CPU").stdout == "y sums to 12\n"


@pytest.mark.parametrize("name", ["threads", "manners", "exiting"])
def test_situation(situations, name):
    assert run(situations, name, LANG="C.UTF-8").stdout == "handled\n" * (name == "exiting")


@needs_openvino
def test_exit_with_requests_in_flight(situations, tmp_path):
    model = write_model(tmp_path / "slow.onnx", size=512, layers=20, batch=512)
    assert run(situations, "exiting_in_flight", model).stdout == "handled\n"


def test_a_python_that_cannot_start_is_a_status(situations, tmp_path):
    printed = run(situations, "unable_to_start", PYTHONHOME=str(tmp_path)).stdout
    assert re.match(r"cannot start ctorch in .*with space, é/venv/bin/python: .*build-c", printed)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("__init__.py", "raise ImportError('half installed')", "half installed"),
        ("_capi/runtime.c", "/* newer */", "built by another release of ctorch"),
    ],
)
def test_a_package_that_has_changed_is_a_status(situations, tmp_path, file, change, cause):
    changed = shutil.copytree(ROOT / "ctorch", tmp_path / "ctorch") / file
    changed.write_text(changed.read_text() + change)
    assert cause in run(situations, "unable_to_start", PYTHONPATH=str(tmp_path)).stdout


def test_a_program_may_load_the_library_privately(flags, tmp_path):
    library = Path(shlex.split(flags)[0].removeprefix("-I"), "libctorch.so")
    source = tmp_path / "loader.c"
    source.write_text("""
        #include <dlfcn.h>
        int main(int argc, char **argv) {
            void *library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL);
            int (*initialize)(void);
            *(void **)&initialize = dlsym(library, "ctorch_initialize");
            return initialize() || dlclose(library);
        }""")
    if "-rdynamic" in flags:
        pytest.skip("this Python has no shared library")
    assert run(compiled(source, "-ldl", tmp_path), library).returncode == 0


@needs_system("g++", "c++")
def test_the_headers_are_also_cpp():
    headers = sorted((ROOT / "ctorch/_capi/include").iterdir())
    assert (
        run("c++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc++", *headers).stderr == ""
    )


def hide_libpython(monkeypatch, folder, *, archive):
    """Make this Python look as if it had been built without --enable-shared."""
    real = sysconfig.get_config_var
    hidden = {"LIBDIR": str(folder), "LIBPL": str(folder)}
    monkeypatch.setattr(sys, "base_prefix", str(folder))
    monkeypatch.setattr(sysconfig, "get_config_var", lambda name: hidden.get(name) or real(name))
    if archive:
        found = Path(real("LIBPL"), f"libpython{real('LDVERSION')}.a")
        if not found.exists():
            pytest.skip("this Python has no static library")
        (folder / found.name).symlink_to(found)


def test_a_static_python_is_linked_into_the_program(monkeypatch, tmp_path, capsys):
    hide_libpython(monkeypatch, tmp_path, archive=True)
    assert main(["build-c", str(tmp_path / "library")]) == 0
    program = compiled(EXAMPLES / "regression.c", capsys.readouterr().out, tmp_path)
    assert "libpython" not in run("ldd", program).stdout and run(program).stdout == LEARNED


def test_what_is_missing_is_named(monkeypatch, tmp_path, capsys):
    def refusal(directory=tmp_path / "library"):
        assert main(["build-c", str(directory)]) == 2
        return capsys.readouterr().err

    (tmp_path / "file").touch()
    assert "cannot write to" in refusal(tmp_path / "file")
    monkeypatch.setenv("CC", "false")
    assert "`false -shared" in refusal()
    monkeypatch.setitem(sys.modules, "cffi", None)
    assert "pip install cffi" in refusal()
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    assert "has no Python.h" in refusal()
    monkeypatch.setenv("CC", "no-such-cc")
    assert "no compiler 'no-such-cc'" in refusal()
    hide_libpython(monkeypatch, tmp_path, archive=False)
    assert "cannot be embedded" in refusal()
    assert list((tmp_path / "library").iterdir()) == []


def test_the_library_is_built_again_only_when_it_is_stale(monkeypatch, tmp_path, capsys):
    def built(*options):
        assert main(["build-c", str(tmp_path), *options]) == 0
        return capsys.readouterr().out, (tmp_path / "libctorch.so").stat().st_ino

    (cflags, first), (libs, second) = built("--cflags"), built("--libs")
    monkeypatch.setattr(build.sources, "digest", lambda: "newer")
    both, third = built()
    assert first == second != third
    assert cflags == f"-I{tmp_path}\n" and both == f"-I{tmp_path} {libs}"


def test_a_program_may_exit_while_another_thread_compiles(flags, tmp_path):
    program = compiled(Path(__file__).with_name("exit_while_compiling.c"), flags, tmp_path)
    assert run(program, CTORCH_CACHE_DIR=str(tmp_path / "cache")).returncode == 0
