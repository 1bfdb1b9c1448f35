"""Run programs on public libraries with ctorch standing in, then with PyTorch, and compare them.

Run this with a Python that has PyTorch. VENV has the libraries, and the stand-in in place of
PyTorch; `make test-libraries` builds one.
"""

import argparse
import contextlib
import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

TOLERANCE = 1e-4  # as a share of an array's largest magnitude
MOST_SECONDS = 120  # for one program, since an architecture may not have shrunk


def programs_named(names):
    import library_architectures
    from library_programs import PUBLISHED, QUICK

    found = {}
    for name in names:
        if name.startswith("architectures"):
            found |= library_architectures.programs(name.partition(":")[2])
        elif name in ("quick", "published"):
            found |= QUICK if name == "quick" else PUBLISHED
        else:
            found[name] = (QUICK | PUBLISHED)[name]
    return found


def leaves(value, path=""):
    """Each array, number or text in `value`, by its path. A tensor's path includes its dtype."""
    if hasattr(value, "detach"):
        values = value.detach().cpu()
        yield f"{path} {value.dtype}", np.array(values.double().numpy())
    elif isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(each, f"{path}/{key}")
    else:
        yield path, value


def give_up(*_):
    raise TimeoutError(f"it took over {MOST_SECONDS} s of the processor's time")


def record(names, folder):
    """Write each program's results, or its error, to a file in `folder`."""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, give_up)
    for name, program in programs_named(names).items():
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                result = dict(leaves(program(folder)))
        except Exception:
            result = traceback.format_exc(limit=-4)
        (folder / f"{name}.result").write_bytes(pickle.dumps(result))


def difference(ours, theirs):
    """How ctorch's results differ from PyTorch's; None if they agree."""
    if isinstance(ours, str):
        return ours
    if ours.keys() != theirs.keys():
        return f"only one has {sorted(ours.keys() ^ theirs.keys())}"
    for path, expected in theirs.items():
        if isinstance(expected, float | np.ndarray):
            if np.shape(ours[path]) != np.shape(expected):
                return f"{path} has shape {np.shape(ours[path])}, not {np.shape(expected)}"
            scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
            if not np.allclose(ours[path], expected, 0, TOLERANCE * scale, equal_nan=True):
                return f"{path} is off by {np.abs(ours[path] - expected).max():.3g} of {scale:.3g}"
        elif ours[path] != expected:
            return f"{path} is {ours[path]!r}, not {expected!r}"
    return None


def borrow_libraries(venv):
    """Let this process, which has PyTorch, import the libraries in `venv`."""
    import torch

    sys.path.insert(0, str(next(venv.glob("lib/*/site-packages"))))
    # torchvision's extension does not load beside PyTorch's CPU build, and it expects these ops.
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


def compare(venv, names):
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "error"}
    with tempfile.TemporaryDirectory() as scratch:
        folders = Path(scratch, "ctorch"), Path(scratch, "pytorch")
        for python, folder in zip((venv / "bin/python", sys.executable), folders, strict=True):
            folder.mkdir()
            run = subprocess.run(
                [python, __file__, venv, *names, "--record", folder], capture_output=True, text=True
            )
            if run.returncode:
                sys.exit(f"{folder.name} ended with {run.returncode}:\n{run.stderr[-3000:]}")
        counts = dict.fromkeys(["match", "differ", "fail on PyTorch"], 0)
        for path in sorted(folders[1].glob("*.result")):
            ours, theirs = (pickle.loads((each / path.name).read_bytes()) for each in folders)
            if isinstance(theirs, str):
                verdict, detail = "fail on PyTorch", theirs.splitlines()[-1]
            else:
                detail = difference(ours, theirs)
                verdict = "differ" if detail else "match"
            counts[verdict] += 1
            print(f"{path.stem}: {verdict}" + (f"\n{detail}" if detail else ""))
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    # Many architectures do not survive shrinking, but every other program must run on PyTorch.
    is_sweep = all(name.startswith("architectures") for name in names)
    return counts["match"] and not counts["differ"] and (is_sweep or not counts["fail on PyTorch"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path)
    parser.add_argument(
        "programs",
        nargs="+",
        help="quick, published, a program's name, or architectures. That can be narrowed to "
        "every tenth by architectures:0/10, or to some by architectures:bert,t5",
    )
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record is None:
        sys.exit(not compare(options.venv.absolute(), options.programs))
    if options.record.name == "pytorch":
        borrow_libraries(options.venv)
    record(options.programs, options.record)


if __name__ == "__main__":
    main()
