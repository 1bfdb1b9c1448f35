"""Entry points and the `ctorch` command, each in a new process with plugins of its own."""

import os
import subprocess
import sys
import textwrap
from importlib import metadata

import pytest
from support import ROOT, python, run_script

TOY_PATH = ROOT / "examples/toy_device"


def install(folder, name, device_type, source):
    info = folder / f"{name}-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(f"[ctorch.backends]\n{device_type} = {name}\n")
    (folder / f"{name}.py").write_text(textwrap.dedent(source))


def toy_variant(**changes):
    return f"""
        from dataclasses import replace
        import ctorch_toy_device
        from ctorch.dispatch import hookimpl

        @hookimpl
        def ctorch_plugin():
            return replace(ctorch_toy_device.ctorch_plugin(), **{changes})
    """


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install(folder, "left_plugin", "left", toy_variant(name="left", device_type="left"))
    install(folder, "right_plugin", "right", toy_variant(name="right", device_type="right"))
    install(folder, "broken_plugin", "broken", "import its_driver")
    install(folder, "future_plugin", "future", toy_variant(device_type="future", api_version=99))
    install(folder, "misnamed_plugin", "misnamed", toy_variant())
    install(folder, "hookless_plugin", "hookless", "")
    return [folder, TOY_PATH]


def test_importing_loads_no_plugin_and_nothing_heavy():
    script = """
        import sys, ctorch
        ctorch.manual_seed(0)
        heavy = {"ctorch_cpu_numpy", "ctorch_cpu_numba", "numba", "ml_dtypes", "torch", "ctorch.nn"}
        print(sorted(heavy & sys.modules.keys()))
    """
    assert run_script(script) == "[]"


def test_a_plugin_loads_only_when_its_device_is_used(path):
    script = """
        import sys, ctorch
        loaded = lambda: [name for name in sys.modules if name.endswith("_plugin")]
        ctorch.ones(2).sum()
        print(loaded())
        ctorch.ones(2, device="left")
        print(loaded())
    """
    assert run_script(script, path=path).splitlines() == ["[]", "['left_plugin']"]


def test_two_outside_devices_work_side_by_side(path):
    script = """
        import ctorch
        x = ctorch.tensor([1.0, 2.0], device="left", requires_grad=True)
        y = (x * x).to("right").sum()
        y.backward()
        print(y.device, y.item(), x.grad.device, x.grad.tolist())
    """
    assert run_script(script, path=path) == "right:0 5.0 left:0 [2.0, 4.0]"


@pytest.mark.parametrize(
    ("device", "reason"),
    [
        ("broken", "broken_plugin 1.2 failed to load (ModuleNotFoundError: No module named 'its_"),
        ("future", "written for contract version 99"),
        ("misnamed", "must be named after the plugin's device type, 'toy'"),
        ("hookless", "has no ctorch_plugin hook"),
    ],
)
def test_a_broken_plugin_affects_only_itself(path, device, reason):
    script = f"""
        import ctorch
        for attempt in range(2):
            try:
                ctorch.ones(1, device="{device}")
            except RuntimeError as error:
                print(error)
        print(ctorch.ones(2, device="left").cpu().sum().item())
    """
    first, second, total = run_script(script, path=path).splitlines()
    assert reason in first
    assert (second, total) == (first, "2.0")


def test_a_broken_overlay_warns_and_leaves_its_device_working(tmp_path):
    install(tmp_path, "a_fast_plugin", "cpu", "raise OSError('no vector unit')")
    done = python("-c", "import ctorch; print(ctorch.ones(2).sum().item())", path=[tmp_path])
    assert done.stdout == "2.0\n"
    assert done.stderr.count("a_fast_plugin 1.2 failed to load (OSError: no vector unit)") == 1


def test_the_command_lists_plugins_and_reasons(path):
    listing = python("-m", "ctorch", path=path).stdout
    for line in (
        "cpu: 1 available",
        f"cpu_numpy (ctorch-cpu-numpy {metadata.version('ctorch-cpu-numpy')})",
        "left (left_plugin 1.2)",
        "broken: unavailable\n  broken_plugin 1.2: failed, ModuleNotFoundError",
        "contract version 99",
    ):
        assert line in listing


def test_the_command_shows_what_serves_an_op(path):
    def kernels(*arguments, **variables):
        return python("-m", "ctorch", "kernels", *arguments, path=path, check=False, **variables)

    assert "float32: cpu_numba, then cpu_numpy" in kernels("add", "--dtype", "float32").stdout
    assert "cpu_numba" not in kernels("add", CTORCH_DISABLE_PLUGINS="cpu_numba").stdout
    assert "float64: decomposition" in kernels("conv2d", "--device", "left").stdout
    unknown = kernels("matmull")
    assert (unknown.returncode, "did you mean matmul" in unknown.stderr) == (2, True)


def test_a_kept_error_keeps_its_traceback_but_no_tensor_of_the_caller(path):
    script = """
        import traceback, weakref, ctorch

        def attempt():
            tensor = ctorch.ones(2)
            try:
                tensor.to("broken")
            except RuntimeError as error:
                return weakref.ref(tensor), "".join(traceback.format_exception(error))

        tensor, text = attempt()
        print(tensor(), "import its_driver" in text)
    """
    assert run_script(script, path=path) == "None True"


@pytest.mark.parametrize("command", ["devices", "kernels"])
def test_the_command_ends_quietly_when_its_reader_has_left(command):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "ctorch", command]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize("name", ["crashing", "ctorch-crashing"])
def test_a_disabled_plugin_is_not_imported(tmp_path, name):
    install(tmp_path, "ctorch_crashing", "cpu", "import os; os._exit(3)")
    script = "import ctorch; print(ctorch.ones(2).sum().item())"
    done = python("-c", script, path=[tmp_path], CTORCH_DISABLE_PLUGINS=name)
    assert (done.stdout, done.stderr) == ("2.0\n", "")
