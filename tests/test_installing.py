"""The distributions, built as wheels and used from outside the checkout."""

import json
import re
import shutil
import sys
import sysconfig

import pytest
from support import ROOT, python

PROJECTS = {
    "core": ROOT,
    "numpy": ROOT / "plugins/cpu_numpy",
    "numba": ROOT / "plugins/cpu_numba",
    "toy": ROOT / "examples/toy_device",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python with only the named distributions of ours, each installed from its wheel."""
    home = tmp_path_factory.mktemp("installed")
    for name, project in PROJECTS.items():
        offline = ["--no-deps", "--no-index", "--quiet"]
        python(
            "-m", "pip", "wheel", *offline, "--no-build-isolation", "-w", home / "w" / name, project
        )
        python(
            "-m",
            "pip",
            "install",
            *offline,
            "--target",
            home / name,
            *(home / "w" / name).iterdir(),
        )
    libraries = home / "libraries"
    libraries.mkdir()
    for entry in ROOT.joinpath(sysconfig.get_path("purelib")).iterdir():
        if not re.match(r"_*(editable.*)?c?torch", entry.name):
            (libraries / entry.name).symlink_to(entry)

    def run(names, *arguments, **options):
        path = [*(home / name for name in names), libraries]
        return python("-S", *arguments, path=path, cwd=home, **options)

    run.home = home
    return run


def test_every_package_is_marked_as_typed(installed):
    marked = sorted(path.parent.name for path in installed.home.glob("*/ctorch*/py.typed"))
    assert marked == ["ctorch", "ctorch_cpu_numba", "ctorch_cpu_numpy"]
    assert (installed.home / "core/bin/ctorch").exists()


def test_the_core_alone_says_what_to_install(installed):
    script = "import ctorch; print(ctorch.ones(2, device='meta').sum().shape); ctorch.ones(2)"
    done = installed(["core"], "-c", script, check=False)
    assert done.stdout == "ctorch.Size([])\n"
    assert re.search("no plugin for device 'cpu'.*pip install.*plugins/cpu_numpy", done.stderr)
    done = installed(["core"], "-c", "import ctorch; ctorch.ones(2, device='cuda')", check=False)
    assert re.search("no plugin for device 'cuda'.*pip install.*plugins/cuda_cupy", done.stderr)


@pytest.mark.parametrize(
    ("names", "device"),
    [
        (["core", "numpy"], "cpu"),
        (["core", "numpy", "numba"], "cpu"),
        (["core", "numpy", "toy"], "toy"),
    ],
    ids=["reference", "tuned", "toy"],
)
def test_the_cnn_trains(installed, names, device):
    printed = installed(
        names, ROOT / "examples/digits.py", "--epochs=1", f"--device={device}"
    ).stdout
    assert float(re.search(r"held-out images: ([\d.]+)%", printed)[1]) > 80


def test_the_example_device_passes_the_suite_by_command(installed):
    done = installed(["core", "numpy", "toy"], "-m", "ctorch", "test", "toy", "--dtype=float32")
    assert "toy: passed" in done.stdout
    assert len((PROJECTS["toy"] / "ctorch_toy_device.py").read_text().splitlines()) < 150


def test_a_new_device_installs_and_passes_at_once(installed):
    installed(["core"], "-m", "ctorch", "new-device", "my_npu2")
    offline = ["--no-deps", "--no-index", "--quiet", "--no-build-isolation"]
    folder = installed.home / "my_npu2_device"
    python("-m", "pip", "install", *offline, "--target", installed.home / "new", folder)
    tests = ["-m", "pytest", "-q", "-k", "int16 or complex64-copies", folder]
    done = installed(["core", "numpy", "new"], *tests, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 50


# Tools must find this mistake and no other, which shows that they did see ctorch's types.
MISTAKE = "import ctorch\n\nctorch.nn.LSTM(4, 8, batch_frist=True)\n"


@pytest.fixture(scope="module")
def programs(installed):
    """A folder outside the checkout with the examples, the typed programs and one mistake."""
    folder = shutil.copytree(ROOT / "tests/typed_programs", installed.home / "programs")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "mistake.py").write_text(MISTAKE)
    return folder


def test_pyright_accepts_ordinary_programs(installed, programs):
    # The examples read a loop's last loss after it, and some need packages that may be missing.
    settings = {"typeCheckingMode": "standard", "reportPossiblyUnboundVariable": False}
    (programs / "pyrightconfig.json").write_text(json.dumps(settings))
    options = ["--project", programs, "--pythonpath", sys.executable, "--outputjson"]
    done = installed(["core"], "-m", "basedpyright", *options, check=False)
    found = [
        f"{each['file']}:{each['range']['start']['line'] + 1}: {each['message']}"
        for each in json.loads(done.stdout)["generalDiagnostics"]
        if each["rule"] != "reportMissingImports" or "ctorch" in each["message"]
    ]
    assert found == [f'{programs / "mistake.py"}:3: No parameter named "batch_frist"']


def test_strict_mypy_accepts_ordinary_programs(installed, programs):
    # As in PyTorch, calling a module gives Any.
    options = ["--strict", "--no-warn-return-any", "--no-error-summary"]
    done = installed(["core"], "-m", "mypy", *options, *programs.glob("*.py"), check=False)
    assert re.findall(r"(\S+): error:", done.stdout) == ["programs/mistake.py:3"], done.stdout
