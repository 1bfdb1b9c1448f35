"""ctorch as `torch`. Each test starts a process, since the choice cannot be undone."""

import importlib.metadata
import os
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
import torch

import ctorch

ROOT = Path(__file__).parents[2]


@pytest.fixture
def start(tmp_path):
    """Runs a program in `tmp_path`, by default as `ctorch run program.py`."""

    def run(source, *command, status=0):
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, *(command or ("-m", "ctorch", "run", "program.py"))],
            cwd=tmp_path,
            env=os.environ | {"CTORCH_DISABLE_PLUGINS": "cpu_numba"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_run_passes_arguments_and_the_exit_status(start, target):
    source = "import sys, torch; print(torch.__name__, __name__, *sys.argv[1:]); sys.exit(7)"
    printed = start(source, "-m", "ctorch", "run", *target, "--help", "-m", "a b", status=7)
    assert printed == ["ctorch __main__ --help -m a b"]


def test_the_call_holds_for_children_and_for_modules_loaded_before(start):
    source = """
        import multiprocessing, subprocess, sys
        import ctorch, ctorch.nn, ctorch._dynamo.config

        def describe(layer):
            return f"{type(layer).__module__} {layer.weight.dtype} {sys.modules['torch'].__name__}"

        if __name__ == "__main__":
            ctorch.stand_in()
            ctorch.stand_in()
            import torch._dynamo.config, torch.nn
            assert torch is ctorch and sys.modules["torch.nn.init"] is ctorch.nn.init
            subprocess.run([sys.executable, "-c", "import torch; print(torch.__name__)"])
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(describe, [torch.nn.Linear(1, 1)]))
    """
    assert start(source, "program.py") == ["ctorch", "torch.nn.modules.linear torch.float32 ctorch"]


def test_the_call_refuses_once_pytorch_is_loaded():
    before = os.environ.get("PYTHONPATH"), list(sys.path)
    with pytest.raises(RuntimeError, match="PyTorch is already loaded"):
        ctorch.stand_in()
    assert (os.environ.get("PYTHONPATH"), sys.path) == before


def test_things_print_as_in_pytorch(start):
    shown = """[
        torch.int64, torch.ones(2).shape, torch.ones(1, dtype=torch.float64), torch.ones(1).type(),
        torch.Tensor, torch.nn.ReLU, torch.nn.Parameter, torch.nn.MultiheadAttention, torch.dtype,
        torch.channels_last, torch.utils.data.DataLoader, torch.FloatTensor, torch.device,
    ]"""
    assert start(f"import torch\nprint({shown})") == [str(eval(shown))]


def test_the_version_is_the_same_everywhere(start):
    source = """
        import importlib.metadata, torch
        print(torch.__version__, importlib.metadata.version("torch"), torch.__version__ > "2.9")
    """
    project = tomllib.loads((ROOT / "plugins/torch_standin/pyproject.toml").read_text())["project"]
    assert start(source) == [f"{project['version']} {project['version']} True"]
    assert project["version"] == importlib.metadata.version("torch").split("+")[0] + "+ctorch"
    assert "Private :: Do Not Upload" in project["classifiers"]


def test_unlisted_names_stay_missing_and_listed_ones_resolve(start):
    source = """
        import importlib, importlib.util, torch
        from ctorch._standin.names import NAMES

        for module, names in NAMES.items():
            for name in names:
                getattr(importlib.import_module(module), name)
        assert importlib.util.find_spec("torch.nothing") is None
        assert not hasattr(torch.nn.functional, "grouped_mm")
        for line in (
            "torch.nothing", "torch.nn.nothing", "import torch.nothing", "import torch.fx.nothing",
            "from torch.nn import nothing", "torch.fx.Tracer()", "torch.jit.trace",
        ):
            try:
                exec(line)
            except (AttributeError, ImportError, NotImplementedError) as error:
                print("ctorch" in str(error))
    """
    assert start(source) == ["True"] * 7


@pytest.mark.skipif(sys.platform != "linux", reason="only ELF files are examined")
def test_an_extension_built_against_libtorch_is_refused(start, tmp_path):
    extension = Path(torch._C.__file__)
    (tmp_path / extension.name).symlink_to(extension)
    source = """
        import torch, _decimal
        for line in "import _C", "torch.ops.load_library('ops.so')":
            try:
                exec(line)
            except (ImportError, OSError) as error:
                print("built against libtorch" in str(error))
    """
    assert start(source) == ["True", "True"]


def test_files_load_in_both_modes_and_in_pytorch(start, tmp_path):
    x = torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4)
    nn = ctorch.nn
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)
    model = nn.Sequential(*layers).eval()
    expected = model(ctorch.tensor(x)).tolist()
    ctorch.save(model, tmp_path / "plain.pt")
    source = """
        import torch
        model = torch.load("plain.pt", weights_only=False)
        torch.save(model, "whole.pt")
        torch.save(model, "native.pt", format="ctorch")
        torch.load("whole.pt", weights_only=False)
        torch.save({"state": model.state_dict(), "version": torch.__version__}, "state.pt")
        print(torch.load("state.pt")["state"]["0.bias"].dtype)
    """
    assert start(source) == ["torch.float32"]
    for name in ("whole.pt", "native.pt"):
        loaded = ctorch.load(tmp_path / name, weights_only=False)
        assert loaded(ctorch.tensor(x)).tolist() == expected
    theirs = torch.load(tmp_path / "whole.pt", weights_only=False)
    torch.testing.assert_close(theirs(x), torch.tensor(expected))
    for load in (torch.load, ctorch.load):
        saved = load(tmp_path / "state.pt")
        assert saved["version"] == "2.13.0+ctorch"
        assert saved["state"]["4.weight"].tolist() == layers[4].weight.tolist()


def test_the_version_compares_by_its_numbers_and_saves_as_text(tmp_path):
    version = ctorch.torch_version.TorchVersion("2.13.0+ctorch")
    assert "2.9" < version <= (2, 13) < version.__class__("10") != "10.1"
    ctorch.save([version], tmp_path / "version")
    assert ctorch.load(tmp_path / "version") == ["2.13.0+ctorch"]


def test_a_scan_combines_in_order():
    from ctorch._standin.helpers import associative_scan

    def compose(first, then):
        return first[0] * then[0], then[0] * first[1] + then[1]

    terms = ctorch.full((1, 5), 10), ctorch.arange(1, 6)[None]
    assert associative_scan(compose, terms, 1)[1].tolist() == [[1, 12, 123, 1234, 12345]]


def test_markers_and_compiler_settings_need_no_stand_in():
    import ctorch._dynamo.config
    import ctorch._inductor.config

    ctorch._inductor.config.max_autotune = ctorch._dynamo.config.suppress_errors
    assert ctorch.jit.ignore(drop=True)(abs) is ctorch.jit.script(abs) is abs
    assert not ctorch.jit.is_scripting()
    assert sys.modules["torch"] is torch


def test_libraries_find_no_state_in_a_loader_but_checkpoints_do(start):
    source = """
        import torch
        from torch.io import capture_checkpoint, restore_checkpoint
        from torch.utils.data import DataLoader, PrefetchLoader

        plain, model = DataLoader(range(3)), torch.nn.Linear(1, 1)
        print(hasattr(plain, "state_dict"))
        for loader in plain, PrefetchLoader(DataLoader(range(3)), "cpu"):
            for batch in loader:
                if batch == 1:
                    saved = capture_checkpoint(model, loader=loader)
            restore_checkpoint(saved, model, loader=loader)
            print(*map(int, loader))
    """
    assert start(source) == ["False", "2", "2"]
