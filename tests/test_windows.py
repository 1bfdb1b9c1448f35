"""A representative part of the suite, on Windows' Python under Wine."""

import shutil
from importlib.metadata import distribution

import pytest
import wine
from support import ROOT, needs_system

pytestmark = [
    needs_system("wine64", "wine"),
    pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba, to get Python"),
]

PLUGINS = "cpu_numpy", "cpu_numba", "npu_openvino"
PACKAGES = (
    *("numpy", "ml_dtypes", "platformdirs", "pluggy", "threadpoolctl", "llvmlite"),
    *("onnx", "openvino", "pytest", "hypothesis"),
)
POOL = "plugins/cpu_numba/tests/test_numba_runtime.py::"
SERVING = "plugins/npu_openvino/tests/test_npu_serving.py::"
TESTS = (
    "tests/test_portability.py",
    "tests/io/test_frozen_weights.py",
    "tests/plan/test_capture.py",
    "tests/dispatch/test_kernel_cache.py::test_rivals_that_write_and_prune_always_get_their_own_code",
    POOL + "test_results_do_not_depend_on_the_number_of_threads",
    POOL + "test_idle_workers_fall_asleep_and_wake_again",
    POOL + "test_a_warm_cache_needs_no_compile",
    "plugins/npu_openvino/tests/test_npu_modules.py",
    SERVING + "test_a_failure_reaches_its_own_caller_alone",
    SERVING + "test_awaiting_leaves_the_loop_free_and_answers_for_the_frame_given",
)


def test_on_windows(tmp_path):
    # Plugins are found by their entry points, so the sources need their metadata beside them.
    for name in ("runtime", *PLUGINS):
        (folder := tmp_path / f"ctorch_{name}.dist-info").mkdir()
        for file in ("METADATA", "entry_points.txt"):
            (folder / file).write_text(distribution(f"ctorch_{name}").read_text(file))
    done = wine.python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS),
        packages=PACKAGES,
        path=[tmp_path, ROOT, *(ROOT / "plugins" / name for name in PLUGINS)],
        cwd=ROOT,
        CTORCH_CACHE_DIR=str(tmp_path / "cache"),
    )
    assert done.returncode == 0, done.stdout + done.stderr
