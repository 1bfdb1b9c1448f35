"""Test the CUDA plugin on this machine's GPU, then time training steps beside PyTorch's.

    python benchmarks/gpu.py                  everything, in under 8 minutes
    python benchmarks/gpu.py --no-tests mlp   one workload's timings

It runs the checkout's code, installs nothing and needs no network. Whatever has not finished in
time is stopped and shown as missing. The exit status is 1 if a test fails, a step of ctorch's is
missing, or its losses differ from PyTorch's.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, util
from itertools import product
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PLUGINS = [ROOT / "plugins/cpu_numpy", ROOT / "plugins/cuda_cupy"]
NEEDED = ("numpy", "ml_dtypes", "pluggy", "threadpoolctl", "cupy", "pytest", "hypothesis")
FLOATS = ("float32", "float64", "bfloat16", "float16")
# pytest's -k for each process. The conformance suite spends its time compiling, so it is split.
TESTS = {
    "runtime, streams, DLPack": "test_cuda_runtime",
    "kernels, mixed precision": "test_cuda_kernels and not test_conformance",
    "plans": "test_cuda_plans",
    **{f"conformance {name}": f"test_conformance[{name}]" for name in FLOATS},
    "conformance integers": "test_conformance and not float",
}
LOSS_TOLERANCE = {"float32": 2e-3, "bfloat16": 5e-2}
# When each stage must have ended, as a share of the time allowed.
TESTS_END, OURS_END = 0.5, 0.7
SLICES, SLICE_STEPS = 7, 20

PROBE = """
import ctorch
print(ctorch.cuda.get_device_name(), end=", ")
import cupy
from ctorch_cuda_cupy.cudnn.graphs import frontend, is_usable
print("CuPy", cupy.__version__, end=", ")
print(f"cuDNN {frontend().backend_version()}" if is_usable() else "no cuDNN")
"""


def use_checkout(scratch: Path) -> None:
    """Let child processes import the checkout, and find its plugins as if they were installed."""
    installed = {each.value for each in metadata.entry_points(group="ctorch.backends")}
    for folder in PLUGINS:
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        ((device, module),) = project["entry-points"]["ctorch.backends"].items()
        if module not in installed:
            (info := scratch / f"{module}-{project['version']}.dist-info").mkdir()
            (info / "METADATA").write_text(
                f"Name: {project['name']}\nVersion: {project['version']}\n"
            )
            (info / "entry_points.txt").write_text(f"[ctorch.backends]\n{device} = {module}\n")
    searched = [ROOT, *PLUGINS, scratch, *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, searched))


def python(deadline: float, *arguments: Any) -> tuple[int | None, str]:
    """The exit status, which is None if it was stopped, and what it had printed."""
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-u", *map(str, arguments)]
        child = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, start_new_session=True)
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            pass
        finally:
            if (status := child.poll()) is None:
                os.killpg(child.pid, signal.SIGKILL)  # with the compilers that it started
                child.wait()
        log.seek(0)
        return status, log.read()


def run_tests(deadline: float, label: str) -> bool:
    options = ["-m", "gpu", "-k", TESTS[label], "-q", "--tb=short", "-p", "no:cacheprovider"]
    status, output = python(deadline, "-m", "pytest", PLUGINS[1] / "tests", *options)
    summary = "stopped" if status is None else output.strip().rpartition("\n")[2]
    print(f"{label:26} {summary}" + (f"\n{output[-4000:]}" if status != 0 else ""), flush=True)
    return status == 0


def setups(package: str, name: str, mode: str, precision: str) -> list[str]:
    """PyTorch gets both layouts when eager, and the one that suits the precision when compiled."""
    base, last = f"{package}+{precision}+{mode}", "+channels_last"
    if package == "ctorch" or name not in ("mnist_cnn", "resnet20"):
        return [base]
    return [base, base + last] if mode == "eager" else [base + last * (precision == "bfloat16")]


def work(package: str, modes: list[str], args: argparse.Namespace) -> None:
    """In a child: print a line for each set-up. One that fails does not stop the others."""
    from steps import CHECKED_STEPS, build_step

    for mode, name, precision in product(modes, args.names, LOSS_TOLERANCE):
        for setup in setups(package, name, mode, precision):
            try:
                if package == "torch":  # or the shapes of one model would make the next's dynamic
                    __import__("torch").compiler.reset()
                step, times = build_step(setup, name, "cuda", args.scale), []
                losses = [step(index).item() for index in range(CHECKED_STEPS)]
                for _ in range(SLICES):
                    start = time.perf_counter()
                    for index in range(SLICE_STEPS - 1):
                        step(index)
                    step(SLICE_STEPS - 1).item()
                    times.append((time.perf_counter() - start) * 1e3 / SLICE_STEPS)
                row = {"ms": statistics.median(times), "losses": losses}
            except Exception as error:
                row = {"error": f"{setup} {name}: {error!r}"[:600]}
            print("RESULT", json.dumps([name, precision, mode, row]))


def measure(
    deadline: float, package: str, modes: str, names: list[str], scale: int
) -> tuple[dict[tuple[str, ...], Any], list[str]]:
    """The fastest set-up by (workload, precision, mode), and what went wrong."""
    options = ["--worker", package, modes, "--scale", scale]
    status, output = python(deadline, __file__, *names, *options)
    fastest: dict[tuple[str, ...], Any] = {}
    problems = [] if status == 0 else [f"{package}: " + (output[-1500:] if status else "stopped")]
    for line in output.splitlines():
        if line.startswith("RESULT "):
            *key, row = json.loads(line.removeprefix("RESULT "))
            if "error" in row:
                problems.append(row["error"])
            else:
                fastest[*key] = min(fastest.get((*key,), row), row, key=lambda each: each["ms"])
        elif package == "ctorch" and "Warning" in line:
            problems.append(line)
    return fastest, problems


def report(names: list[str], ours: dict[Any, Any], theirs: dict[Any, Any]) -> bool:
    """Print the table. Returns whether all of ctorch's steps ran, with PyTorch's losses."""
    modes, is_right = ("eager", "compile"), True
    print(f"\n{'ms a step':20}", *(f"{mode:>9}{'PyTorch':>9}{'ratio':>7}" for mode in modes))
    for precision, tolerance in LOSS_TOLERANCE.items():
        ratios: dict[str, list[float]] = {mode: [] for mode in modes}
        for name in names:
            cells, notes = [], []
            expected = theirs.get((name, precision, "eager"), {}).get("losses", [])
            for mode in modes:
                mine, peer = (each.get((name, precision, mode)) for each in (ours, theirs))
                cell = "".join(
                    f"{each['ms']:9.3f}" if each else f"{'-':>9}" for each in (mine, peer)
                )
                if mine and peer:
                    ratios[mode].append(mine["ms"] / peer["ms"])
                cells.append(cell + (f"{ratios[mode][-1]:7.2f}" if mine and peer else " " * 7))
                pairs = zip(mine["losses"] if mine else [], expected, strict=False)
                if not all(abs(a - b) <= tolerance * abs(b) for a, b in pairs):
                    notes.append(f"{mode} losses {mine['losses']} differ from {expected}")
                is_right &= bool(mine) and not notes
            print(f"{name:10}{precision:10}", *cells, *notes)
        means = (f"{statistics.geometric_mean(r):.2f}" if r else "-" for r in ratios.values())
        print(f"{'geomean':10}{precision:10}", *(f"{mean:>25}" for mean in means))
    return is_right


def main(args: argparse.Namespace) -> bool:
    start = time.monotonic()
    tests_end, ours_end, end = (start + args.seconds * share for share in (TESTS_END, OURS_END, 1))
    status, output = python(tests_end, "-c", PROBE)
    print(output.strip().rpartition("\n")[2])
    if status != 0:
        return False
    status, output = python(
        tests_end, "-c", "import torch; torch.ones(1).cuda(); print(torch.__version__)"
    )
    has_peer = status == 0
    print(f"PyTorch {output.split()[-1]}" if has_peer else "no PyTorch for CUDA, so no comparison")

    # PyTorch fills its compile cache while the tests run, and is timed later, alone.
    with ThreadPoolExecutor(max(2, os.cpu_count() or 0)) as pool:
        tests = [pool.submit(run_tests, tests_end, label) for label in TESTS if args.tests]
        for name in args.names * has_peer:
            pool.submit(measure, tests_end, "torch", "compile", [name], args.scale)
    ours, problems = measure(ours_end, "ctorch", "eager,compile", args.names, args.scale)
    theirs, more = (
        measure(end, "torch", "eager,compile", args.names, args.scale) if has_peer else ({}, [])
    )
    is_right = report(args.names, ours, theirs)
    print(*problems, *more, f"{time.monotonic() - start:.0f} s", sep="\n")
    return is_right and all(each.result() for each in tests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="workloads; default: all")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the batch size")
    parser.add_argument("--seconds", type=float, default=460, help="the time allowed")
    parser.add_argument("--no-tests", dest="tests", action="store_false")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if missing := [name for name in NEEDED if util.find_spec(name) is None]:
        sys.exit(f"this Python lacks {', '.join(missing)}; install them or put them on PYTHONPATH")
    from workloads import WORKLOADS

    args.names = args.names or list(WORKLOADS)
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no workload is called {unknown.pop()}; there are {', '.join(WORKLOADS)}")
    if args.worker:
        work(args.worker[0], args.worker[1].split(","), args)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            use_checkout(Path(scratch))
            sys.exit(0 if main(args) else 1)
