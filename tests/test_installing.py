"""The distributions, built as wheels and used from outside the checkout."""

import re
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
