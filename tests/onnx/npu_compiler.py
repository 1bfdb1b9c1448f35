"""Intel's NPU compiler, from OpenVINO's Windows wheel, under Wine. This shows compiling only.

As a command, it takes `.onnx` or `.xml` files of fixed shapes:

    PYTHONPATH=tests python tests/onnx/npu_compiler.py [--platform 4000] MODEL...
"""

import argparse
import hashlib
import re
import subprocess
import sys
from pathlib import Path

import wine

C_COMPILER = "x86_64-w64-mingw32-gcc"
PLATFORMS = ("3720", "4000", "5010")  # Meteor Lake, Lunar Lake and Panther Lake

_WHEELS = ("openvino==2026.5.1", "msvc-runtime")
_SOURCE = Path(__file__).with_suffix(".c")


def failures(models, platform="4000"):
    """For each model that does not compile, the compiler's reason."""
    program, remaining, found = _program(), list(models), {}
    while remaining:
        done = wine.run(program, platform, *(Path(each).resolve() for each in remaining))
        assert "ready" in done.stdout, done.stdout + done.stderr
        answers = re.findall(r"^(compiled|refused: .*)$", done.stdout, re.MULTILINE)
        if len(answers) < len(remaining):
            answers.append(f"the compiler ended the process: {done.stderr[-500:]}")
        found |= {x: why for x, why in zip(remaining, answers, strict=False) if why != "compiled"}
        del remaining[: len(answers)]
    return found


def _program():
    def build(folder):
        wine.unpack_libraries(folder, *_WHEELS)
        subprocess.run([C_COMPILER, _SOURCE, "-o", folder / "npu_compiler.exe"], check=True)

    version = hashlib.sha256(repr(_WHEELS).encode() + _SOURCE.read_bytes()).hexdigest()[:8]
    return wine.cached(f"npu-compiler-{version}", build) / "npu_compiler.exe"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", choices=PLATFORMS, default="4000")
    parser.add_argument("models", nargs="+")
    options = parser.parse_args()
    reasons = failures(options.models, options.platform)
    for model in options.models:
        print(f"{model}: {reasons.get(model, 'compiled')}")
    sys.exit(bool(reasons))
