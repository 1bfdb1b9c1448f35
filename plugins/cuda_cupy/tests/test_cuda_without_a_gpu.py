"""What can be known of the plugin with no GPU: its logic, its source and its calls into CuPy."""

import ast
import inspect
import json
import platform
import re
import runpy
import subprocess
import time
from collections import Counter
from functools import reduce
from importlib import metadata
from itertools import zip_longest
from pathlib import Path
from textwrap import dedent

import pytest
from cuda_support import EVERYTHING
from support import needs_system, python, run_script

import ctorch
from ctorch.dispatch import array_kernels, registry

HERE = Path(__file__).parent
cupy = pytest.importorskip("cupy")
needs_emulator = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs x86-64")
USUAL = "not test_conformance or float32 or bfloat16 or int64 or bool or complex64"


@needs_emulator
@needs_system("g++", "g++", "nm")
def test_the_device_tests_pass_in_the_emulator_and_their_kernels_compile_for_sm_90(tmp_path):
    from ctorch_cuda_cupy.generate.source import header
    from ctorch_cuda_cupy.runtime import compiler

    options = ["-p", "cuda_emulator", "-m", "gpu", "-q", "-k", "" if EVERYTHING else USUAL]
    done = python("-m", "pytest", HERE, *options, path=[HERE], CTORCH_EMULATOR_DIR=str(tmp_path))
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 80, done.stdout

    by_name = {}
    for source in sorted(path.read_text() for path in tmp_path.glob("*.cu")):
        by_name.setdefault(re.search(r"^ctorch_(\w+)", source, re.MULTILINE)[1], []).append(source)
    # The longest variant has the most types and operands in it.
    chosen = [sources if EVERYTHING else [max(sources, key=len)] for sources in by_name.values()]
    # Starting NVRTC costs more than a small kernel does, so a program has one of each name.
    shared = header("scalars")
    for sources in zip_longest(*chosen, fillvalue=shared):
        parts = [
            f"namespace n{at} {{ {s.removeprefix(shared)} }}\n" for at, s in enumerate(sources)
        ]
        assert compiler.machine_code(shared + "".join(parts), 90).startswith(b"\x7fELF")


# It prints the source of each kernel that these calls launch, on a device that executes nothing.
LARGE_CALLS = """
    import json, ctorch, cuda_emulator
    from ctorch.nn import functional as F

    cuda_emulator.install(dry=True)

    def learnt(*shape, dtype=ctorch.bfloat16, **options):
        return ctorch.empty(shape, dtype=dtype, device="cuda", **options).requires_grad_()

    @ctorch.compile(static=True)
    def step(images, filters, residual, change, scale, logits, labels):
        normal = F.batch_norm(F.conv2d(images, filters), None, None, training=True).relu()
        pooled, fixed = F.max_pool2d(normal, 3, 2, 1), filters.detach()
        mixed = F.conv2d((F.conv2d(pooled, fixed) + halved).relu(), fixed)
        total = residual + change
        rows = F.layer_norm(total, (768,), scale).bfloat16()
        results = [mixed, total, rows, F.cross_entropy(logits.float(), labels)]
        inputs = [filters, residual, change, scale, logits]
        return results, ctorch.autograd.grad(results, inputs, seeds)

    images = learnt(128, 64, 56, 56, memory_format=ctorch.channels_last)
    residual, scale = learnt(8192, 768, dtype=ctorch.float32), learnt(768, dtype=ctorch.float32)
    change, labels = learnt(8192, 768), ctorch.empty(8192, dtype=ctorch.int64, device="cuda")
    halved = learnt(128, 64, 28, 28, memory_format=ctorch.channels_last)
    seeds = [ctorch.empty_like(each) for each in (halved, residual, change, scale[0])]
    step(images, learnt(64, 64, 1, 1), residual, change, scale, learnt(8192, 50304), labels)
    residual.grad = seeds[1]
    optimizer = ctorch.optim.AdamW([weight := learnt(32768, 768, dtype=ctorch.float32)])
    ctorch.optim.AdamW([residual]).step()

    @ctorch.compile(static=True)
    def train(rows):
        product = F.linear(rows, weight.bfloat16())
        product.backward(product.detach())
        optimizer.step()

    train(change.detach())
    print(json.dumps([(code.name, code.source) for code in cuda_emulator.compiling.codes.values()]))
"""
MEMORY_BOUND = (
    "fused|fused_rows|fused_reduction|fused_pool|cross_entropy|cross_entropy_backward|adam_step_"
)


@needs_emulator
@needs_system("g++", "g++", "nm")
def test_large_kernels_move_16_bytes_at_a_time_and_spill_nothing(tmp_path):
    from ctorch_cuda_cupy.runtime import compiler

    tool = next(each for each in metadata.files("nvidia-cuda-nvdisasm") if each.name == "nvdisasm")
    sources = json.loads(python("-c", dedent(LARGE_CALLS), path=[HERE]).stdout)
    chosen = [each for each in sources if re.fullmatch(f"ctorch_({MEMORY_BOUND})", each[0])]
    assert len({name for name, _ in chosen}) == len(MEMORY_BOUND.split("|"))
    for part in ("Cover<3", "load_bits<8", "save_bits<8", "copies = params"):
        assert any(part in source for _, source in chosen), part
    for name, source in chosen:
        # CuPy drops a cubin's last byte, a zero that Python's bytes keep for the driver.
        (tmp_path / "kernel").write_bytes(compiler.machine_code(source, 90) + b"\0")
        code = subprocess.check_output([tool.locate(), "-c", tmp_path / "kernel"], text=True)
        moves = Counter(re.findall(r"\b(?:LD|ST)[GL]\b[.\w]*", code))
        assert not any(each.startswith(("LDL", "STL")) for each in moves), (name, moves)
        assert moves["LDG.E.128"] and (moves["STG.E.128"] or "entropy" in name), (name, moves)
        if "copies = params" in source:  # only the end of a tensor goes lane by lane
            assert (moves["STG.E.128"], moves.pop("STG.E.U16")) == (7, 8), moves
        # Cross-entropy reads the label's score alone.
        assert moves["LDG.E.U16"] <= ("entropy" in name) and not moves["STG.E.U16"], (name, moves)


def test_the_script_for_a_gpu_finds_every_file_of_device_tests(tmp_path):
    marked = "import pytest\npytestmark = pytest.mark.gpu\ndef test_{}(): pass"
    (tmp_path / "test_new.py").write_text(marked.format("new"))
    (tmp_path / "test_slow.py").write_text(marked.format("conformance"))
    (tmp_path / "test_host.py").write_text("def test_host(): pass")
    find_tests = runpy.run_path(HERE.parents[2] / "benchmarks/gpu.py")["find_tests"]
    assert list(find_tests(time.monotonic() + 300, tmp_path)) == ["test_conformance", "test_new.py"]


def test_a_gpu_newer_than_the_compiler_gets_ptx_and_code_is_cached(tmp_path, monkeypatch):
    from ctorch_cuda_cupy.runtime import compiler

    monkeypatch.setenv("CTORCH_CACHE_DIR", str(tmp_path))
    source = 'extern "C" __global__ void idle() {}'
    code = compiler._cached(source, 990)
    assert b".entry idle" in code
    (path,) = tmp_path.glob("cuda_cupy/*")
    path.write_bytes(path.read_bytes()[:-5])
    assert compiler._cached(source, 990) == code
    monkeypatch.setattr(compiler, "machine_code", None)
    assert compiler._cached(source, 990) == code


def test_a_compile_error_shows_the_compilers_words():
    from ctorch_cuda_cupy.runtime import compiler

    with pytest.raises(RuntimeError, match='"missing" is undefined'):
        compiler.machine_code("__global__ void broken() { missing(); }", 90)


def test_every_name_that_the_shared_kernels_use_is_in_cupy():
    assert array_kernels.compute_kernels(cupy)  # which looks up each ufunc
    folder = Path(inspect.getfile(array_kernels)).parent
    nodes = [node for path in folder.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    paths = [name.split(".")[1:] for name in names if re.fullmatch(r"xp(\.\w+)+", name)]
    assert ["linalg", "svd"] in paths
    for path in paths:
        reduce(getattr, path, cupy)
    for method in ("argsort", "cumsum", "cumprod", "astype", "copy", "all"):
        assert hasattr(cupy.ndarray, method)


def test_without_a_driver_the_cpu_works_and_the_device_says_what_is_missing():
    if ctorch.cuda.is_available() or "cuda" not in registry.device_types():
        pytest.skip("needs the plugin installed, and no GPU")
    output = run_script("""
        import sys, warnings, ctorch
        warnings.simplefilter("error")
        x = ctorch.ones(2).pin_memory()
        print(ctorch.cuda.is_available(), ctorch.accelerator.is_available(), x.sum().item())
        try:
            x.cuda()
        except ctorch.dispatch.DeviceUnavailableError as error:
            print(error, "cupy" in sys.modules)
    """)
    assert output.startswith("False False 2.0")
    assert re.search("no NVIDIA driver was found.* False$|offers no GPU", output)


@pytest.mark.parametrize(
    ("setup", "message"),
    [("sys.modules['cupy'] = None", r"CuPy cannot be imported.*\[cuda13\]"), ("", "offers no GPU")],
)
def test_with_a_driver_the_next_missing_part_is_named(setup, message):
    script = f"""
        import sys, ctorch_cuda_cupy as plugin
        plugin._DRIVER = None  # the running program, which always loads
        {setup}
        try:
            plugin.ctorch_plugin()
        except plugin.DeviceUnavailableError as error:
            print(error)
    """
    assert re.search(message, run_script(script, CUDA_VISIBLE_DEVICES=""))
