"""What several test modules share."""

import gc
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from ctorch.dispatch import registry

ROOT = Path(__file__).parent.parent
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
TOY = runpy.run_path(str(ROOT / "examples/toy_device/ctorch_toy_device.py"))


def needs_system(package, *parts):
    """A mark for tests that use a system package, which is known by its `parts`.

    A string is a program on PATH, and a Path is a file or folder. If one is missing the tests
    skip, except under `.ci/run`, which should have installed the package: there they fail.
    """
    missing = [
        str(part)
        for part in parts
        if not (part.exists() if isinstance(part, Path) else shutil.which(part))
    ]
    reason = f"needs the system package {package}, for {' and '.join(missing)}"
    if missing and os.environ.get("CTORCH_TEST_REQUIRE_SYSTEM"):
        pytest.fail(reason, pytrace=False)
    return pytest.mark.skipif(bool(missing), reason=reason)


def toy_plugin(device_type="toy", **changes):
    """The example device's plugin, under any name."""
    return replace(TOY["ctorch_plugin"](), name=device_type, device_type=device_type, **changes)


@contextmanager
def registered(plugin):
    registry.register(plugin)
    try:
        yield plugin
    finally:
        registry.unregister(plugin.name)


@contextmanager
def collector_off():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def python(*arguments, path=(), check=True, interpreter=sys.executable, cwd=None, **variables):
    """Run Python in a new process, with `path` searched first."""
    searched = [*map(str, path), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [interpreter, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(searched), **variables},
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=600,
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def run_script(source, **options):
    """What `source` prints."""
    return python("-c", textwrap.dedent(source), **options).stdout.strip()
