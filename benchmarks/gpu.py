"""Test the CUDA plugin on this machine's GPU, then time large ops and steps beside PyTorch's.

    python benchmarks/gpu.py                   everything, in under 8 minutes
    python benchmarks/gpu.py --no-tests gpt2   one workload's timings
    python benchmarks/gpu.py --no-tests ops    the large ops' timings

It runs the checkout's code, installs nothing and needs no network. Whatever has not finished in
time is stopped and shown as missing. The exit status is 1 if a test fails, a timing of ctorch's is
missing, or its losses differ from PyTorch's.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module, metadata, util
from itertools import product
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PLUGINS = [ROOT / "plugins/cpu_numpy", ROOT / "plugins/cuda_cupy"]
NEEDED = ("numpy", "ml_dtypes", "pluggy", "threadpoolctl", "cupy", "pytest", "hypothesis")
PYTEST = ("-m", "pytest", "-m", "gpu", "-q", "--tb=short", "-p", "no:cacheprovider")
CONFORMANCE = "test_conformance"
LOSS_TOLERANCE = {"float32": 2e-3, "bfloat16": 5e-2}
# Each stage's share of the time allowed. What one leaves over goes to those after it.
SHARES = {"tests": 0.35, "ops": 0.1, "full size": 0.35, "small": 0.2}
SLICES, SLICE_STEPS = 7, 20
FULL_SIZE_SLICES, FULL_SIZE_STEPS = 3, 8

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


def find_tests(deadline: float, folder: Path) -> dict[str, list[Any]]:
    """pytest's arguments for each process, by label. Together they run every test marked `gpu`.

    The conformance suite spends its time compiling, so each dtype has a process, and starts first.
    """
    status, output = python(deadline, *PYTEST, "--collect-only", "--verbosity=-1", folder)
    found = re.findall(r"^(?:\S*/)?(\w+\.py)::(.+)$", output, re.MULTILINE)
    if status != 0 or not found:
        sys.exit(f"the tests could not be listed:\n{output[-4000:]}")
    alone = {test: [f"{folder / file}::{test}"] for file, test in found if CONFORMANCE in test}
    rest = [file for file, test in found if test not in alone]
    return alone | {file: [folder / file, "-k", f"not {CONFORMANCE}"] for file in rest}


def run_tests(deadline: float, label: str, arguments: list[Any]) -> bool:
    status, output = python(deadline, *PYTEST, *arguments)
    summary = "stopped" if status is None else output.strip().rpartition("\n")[2]
    print(f"{label:30} {summary}" + (f"\n{output[-4000:]}" if status != 0 else ""), flush=True)
    return status == 0


def precisions(name: str) -> list[str]:
    from full_size import FULL_SIZE

    return ["bfloat16"] if name in FULL_SIZE else list(LOSS_TOLERANCE)


def setups(package: str, name: str, mode: str, precision: str) -> list[str]:
    """PyTorch gets both layouts when eager, and the one that suits the precision when compiled."""
    base, last = f"{package}+{precision}+{mode}", "+channels_last"
    if package == "ctorch" or name not in ("mnist_cnn", "resnet20", "resnet50"):
        return [base]
    return [base, base + last] if mode == "eager" else [base + last * (precision == "bfloat16")]


def time_step(setup: str, name: str, args: argparse.Namespace) -> dict[str, Any]:
    from full_size import GPU_SCALES
    from steps import CHECKED_STEPS, build_step

    T, is_large = import_module(setup.partition("+")[0]), name in GPU_SCALES
    if T.__name__ == "torch":  # or the shapes of one model would make the next's dynamic
        T.compiler.reset()
    gc.collect()
    T.cuda.empty_cache()
    scale = args.scale * GPU_SCALES.get(name, 1)
    step, times = build_step(setup + "+static" * args.static, name, "cuda", scale), []
    losses = [step(index).item() for index in range(CHECKED_STEPS)]
    slices, steps = (FULL_SIZE_SLICES, FULL_SIZE_STEPS) if is_large else (SLICES, SLICE_STEPS)
    for _ in range(slices):
        start = time.perf_counter()
        for index in range(steps - 1):
            step(index)
        step(steps - 1).item()
        times.append((time.perf_counter() - start) * 1e3 / steps)
    return {"ms": statistics.median(times), "losses": losses, "gb": T.cuda.memory_reserved() / 1e9}


def work(package: str, modes: list[str], args: argparse.Namespace) -> None:
    """In a child: print a line for each timing. One that fails does not stop the others."""
    import gpu_ops

    def attempt(key: list[str], function: Any, *arguments: Any) -> None:
        try:
            row = function(*arguments)
        except Exception as error:
            row = {"error": f"{package} {' '.join(key)}: {error!r}"[:600]}
        print("RESULT", json.dumps([*key, row]))

    if args.names == ["ops"]:
        T = import_module(package)
        for name, case in gpu_ops.cases(T).items():
            attempt([name], lambda case: {"ms": gpu_ops.milliseconds(T, *case)}, case)
        return
    for mode, name in product(modes, args.names):
        for precision in precisions(name):
            for setup in setups(package, name, mode, precision):
                attempt([name, precision, mode], time_step, setup, name, args)


def measure(
    deadline: float, package: str, modes: str, names: list[str], args: argparse.Namespace
) -> tuple[dict[tuple[str, ...], Any], list[str]]:
    """The fastest set-up by (workload, precision, mode) or by op, and what went wrong."""
    options = ["--worker", package, modes, "--scale", args.scale, *["--static"] * args.static]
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


def report_ops(ours: dict[Any, Any], theirs: dict[Any, Any]) -> None:
    print(f"\n{'ms, with the gradient':22}{'ctorch':>9}{'PyTorch':>9}{'ratio':>7}")
    ratios = []
    for key in ours | theirs:
        mine, peer = (each.get(key) for each in (ours, theirs))
        ratios += [mine["ms"] / peer["ms"]] if mine and peer else []
        print(f"{key[0]:22}{cell(mine, peer)}")
    if ratios:
        print(f"{'geomean':22}{statistics.geometric_mean(ratios):25.2f}")


def cell(mine: Any, peer: Any) -> str:
    times = "".join(f"{each['ms']:9.3f}" if each else f"{'-':>9}" for each in (mine, peer))
    return times + (f"{mine['ms'] / peer['ms']:7.2f}" if mine and peer else " " * 7)


def report(names: list[str], ours: dict[Any, Any], theirs: dict[Any, Any]) -> bool:
    """Print the table. Returns whether all of ctorch's steps ran, with PyTorch's losses."""
    modes, is_right = ("eager", "compile"), True
    print(
        f"\n{'ms a step':20}",
        *(f"{mode:>9}{'PyTorch':>9}{'ratio':>7}" for mode in modes),
        "reserved, compiled",
    )
    for precision, tolerance in LOSS_TOLERANCE.items():
        ratios: dict[str, list[float]] = {mode: [] for mode in modes}
        if not (chosen := [name for name in names if precision in precisions(name)]):
            continue
        for name in chosen:
            cells, notes = [], []
            expected = theirs.get((name, precision, "eager"), {}).get("losses", [])
            for mode in modes:
                mine, peer = (each.get((name, precision, mode)) for each in (ours, theirs))
                if mine and peer:
                    ratios[mode].append(mine["ms"] / peer["ms"])
                cells.append(cell(mine, peer))
                pairs = zip(mine["losses"] if mine else [], expected, strict=False)
                if not all(abs(a - b) <= tolerance * abs(b) for a, b in pairs):
                    notes.append(f"{mode} losses {mine['losses']} differ from {expected}")
                is_right &= bool(mine) and not notes
            memory = "/".join(f"{each['gb']:.1f}" if each else "-" for each in (mine, peer))
            print(f"{name:10}{precision:10}", *cells, f"{memory} GB", *notes)
        means = (f"{statistics.geometric_mean(r):.2f}" if r else "-" for r in ratios.values())
        print(f"{'geomean':10}{precision:10}", *(f"{mean:>25}" for mean in means))
    return is_right


def main(args: argparse.Namespace, stages: dict[str, list[str]]) -> bool:
    """`stages` has the names to time in each stage after the tests."""
    start = time.monotonic()
    tests_end, end = start + args.seconds * SHARES["tests"], start + args.seconds
    status, output = python(tests_end, "-c", PROBE)
    print(output.strip().rpartition("\n")[2])
    if status != 0:
        return False
    status, output = python(
        tests_end, "-c", "import torch; torch.ones(1).cuda(); print(torch.__version__)"
    )
    has_peer = status == 0
    print(f"PyTorch {output.split()[-1]}" if has_peer else "no PyTorch for CUDA, so no comparison")

    jobs = find_tests(tests_end, PLUGINS[1] / "tests") if args.tests else {}
    # PyTorch fills its compile cache while the tests run, and is timed later, alone.
    with ThreadPoolExecutor(max(2, os.cpu_count() or 0)) as pool:
        tests = [pool.submit(run_tests, tests_end, *job) for job in jobs.items()]
        for name in (stages.get("full size", []) + stages.get("small", [])) * has_peer:
            pool.submit(measure, tests_end, "torch", "compile", [name], args)
    is_right = all(each.result() for each in tests)
    for place, (stage, names) in enumerate(stages.items()):
        now, left = time.monotonic(), sum(SHARES[each] for each in list(stages)[place:])
        seconds = (end - now) * SHARES[stage] / left
        halfway = now + seconds / (1 + has_peer)
        ours, problems = measure(halfway, "ctorch", "eager,compile", names, args)
        theirs, more = (
            measure(now + seconds, "torch", "eager,compile", names, args) if has_peer else ({}, [])
        )
        if stage == "ops":
            report_ops(ours, theirs)
        is_right &= not problems if stage == "ops" else report(names, ours, theirs)
        print(*problems, *more, sep="\n", flush=True)
    print(f"{time.monotonic() - start:.0f} s")
    return is_right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="workloads, or ops; default: all")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the batch size")
    parser.add_argument("--seconds", type=float, default=460, help="the time allowed")
    parser.add_argument("--static", action="store_true", help="compile with static=True")
    parser.add_argument("--no-tests", dest="tests", action="store_false")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if missing := [name for name in NEEDED if util.find_spec(name) is None]:
        sys.exit(f"this Python lacks {', '.join(missing)}; install them or put them on PYTHONPATH")
    from full_size import FULL_SIZE
    from workloads import WORKLOADS

    known = ["ops", *FULL_SIZE, *WORKLOADS]
    args.names = args.names or known
    if unknown := set(args.names) - set(known):
        parser.error(f"no workload is called {unknown.pop()}; there are {', '.join(known)}")
    kinds = {"ops": ["ops"], "full size": FULL_SIZE, "small": WORKLOADS}
    stages = {stage: [each for each in args.names if each in kind] for stage, kind in kinds.items()}
    if args.worker:
        work(args.worker[0], args.worker[1].split(","), args)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            use_checkout(Path(scratch))
            sys.exit(0 if main(args, {k: names for k, names in stages.items() if names}) else 1)
