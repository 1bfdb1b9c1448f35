"""Time what a user waits for: the import, and first steps on a cold and a warm kernel cache."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import WORKLOADS

import ctorch

IMPORT = """
import time, numpy
start = time.perf_counter()
import ctorch
print(time.perf_counter() - start)
"""
FIRST_STEP = f"""
import os, runpy, ctorch

def step_then_leave(optimizer, step=ctorch.optim.Adam.step):
    step(optimizer)
    optimizer.param_groups[0]["params"][0].cpu()  # waits for a device
    os._exit(0)

ctorch.optim.Adam.step = step_then_leave
runpy.run_path({str(Path(__file__).parent.parent / "examples/digits.py")!r}, run_name="__main__")
"""
COMPILE = f"""
import sys, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
from steps import build_step
step = build_step("ctorch+compile", "NAME", "cpu", 1)
start = time.perf_counter()
step(0), step(1)
print(time.perf_counter() - start)
"""


def run(script: str, cache: str, *arguments: str) -> tuple[float, str]:
    """The seconds from starting Python until it has exited, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env={**os.environ, "CTORCH_CACHE_DIR": cache, "POCL_CACHE_DIR": cache},
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, done.stdout


def main() -> None:
    # Installing a wheel writes bytecode; an editable install may have none.
    compileall.compile_dir(Path(ctorch.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as cache:
        importing = statistics.median(float(run(IMPORT, cache)[1]) for _ in range(7))
        cold = run(FIRST_STEP, cache)[0]
        warm = statistics.median(run(FIRST_STEP, cache)[0] for _ in range(5))
    print(f"import ctorch, after numpy: {importing:.3f} s")
    print(f"the demo's first step, from the start of Python: {cold:.1f} s cold, {warm:.2f} s warm")
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (float(run(COMPILE.replace("NAME", name), cache)[1]) for _ in range(2))
        print(f"the first two compiled steps of {name}: {cold:.1f} s cold, {warm:.2f} s warm")


if __name__ == "__main__":
    main()
