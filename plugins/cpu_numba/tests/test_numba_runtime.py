"""The thread pool, the disk cache, and compiling for other processors."""

import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba_support import as_tuple, threads, tuned

import ctorch
from ctorch.dispatch import OPS, host_memory, registry
from ctorch_cpu_numba import KERNELS, OTHER_DTYPES, REALS
from ctorch_cpu_numba.codegen import compiler, simd
from ctorch_cpu_numba.kernels.loops.maps import plan_map
from ctorch_cpu_numba.kernels.loops.walks import Operand
from ctorch_cpu_numba.runtime import arrays, launcher, memory, pool, spares
from ctorch_cpu_numba.runtime.layout import LINE, Pool, WorkerSlot

PRELUDE = """
import os, sys, threading
import numpy as np
from ctorch_cpu_numba import KERNELS
from ctorch_cpu_numba.codegen import tasks
from ctorch_cpu_numba.runtime import pool
tasks.set_num_threads(3)
def check(size=1 << 20):
    assert (KERNELS["neg"](np.ones(size, np.float32)) == -1).all()
"""
# It needs no scheduler, so it compiles quickly.
ONE_TASK = "assert KERNELS['relu'](np.ones(2048, np.float32)).all()"


def start(script, **environment):
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    """What it wrote to stderr."""
    try:
        messages = process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode == 0, messages
    return messages


def every_family():
    """The bytes of many kernels' results, at sizes that are shared among threads."""
    rng = np.random.default_rng(0)
    images, filters, matrix = (
        rng.standard_normal(shape, np.float32)
        for shape in ((3, 40, 30, 30), (40, 40, 3, 3), (300, 300))
    )
    settings = (1, 1), (1, 1), (1, 1), 1
    heads, rows = images[:1, :2].reshape(1, 1, 60, 30).repeat(5, 2), matrix[:, :40]
    steps, state, weight = images.reshape(30, 30, 120), matrix[:30, :30], matrix[:120, :30] / 8
    attended = tuned("attention", heads, heads, heads, None, True, 0.1)
    recurred = tuned("lstm", steps, state, state, weight, None, False)
    _, *statistics = tuned("layer_norm", matrix, None, None, 1e-5)
    results = [
        tuned("conv2d", images, filters[:, :1], None, (2, 2), (1, 1), (1, 1), 40),
        tuned("conv2d", images[..., :4, :4], filters, None, *settings),
        tuned("conv2d_backward_weight", *[images[..., :4, :4]] * 2, filters.shape, *settings),
        tuned("cast", matrix, ctorch.float16),
        attended,
        tuned("attention_backward", *[heads] * 4, None, *attended, True, 0.1),
        recurred,
        tuned(
            "lstm_backward", *recurred[:2], steps, state, state, weight, None, recurred[2], False
        ),
        tuned("layer_norm_backward", matrix.T, matrix, None, *statistics, 1e-5),
        tuned("embedding_backward", rows, np.arange(300) % 17, (17, 40), -1),
        tuned("dropout", images, np.array([1, 2]), np.array(3), 0.5),
        tuned("matmul", matrix.T, matrix.T),
        tuned("conv2d", images, filters, None, *settings),
        tuned("conv2d_backward_weight", images, images, filters.shape, *settings),
        tuned("batch_norm", images, None, None, 1e-5),
        tuned("max_pool2d", images, (2, 2), (2, 2), (0, 0), (1, 1), False),
        tuned("cross_entropy", matrix, np.arange(300), -100, "mean"),
        tuned("tanh", matrix.T, out=np.empty_like(matrix)),
        tuned("sum", matrix, (0,), False),
    ]
    return [array.tobytes() for result in results for array in as_tuple(result)]


def test_the_plugin_is_offered_each_op_first():
    for name in KERNELS:
        for dtype in OTHER_DTYPES.get(name, REALS):
            assert registry.kernels_for(OPS[name], "cpu", dtype)[0][0].name == "cpu_numba"


def test_set_num_threads_resizes_the_pool():
    registry.plugins_for("cpu")
    before = ctorch.get_num_threads()
    ctorch.set_num_threads(before + 1)
    size = pool.size()
    ctorch.set_num_threads(before)
    assert (size, pool.size()) == (before + 1, before)


def test_results_do_not_depend_on_the_number_of_threads():
    with threads(1):
        expected = every_family()
    for count in 2, 7, 3:
        with threads(count):
            assert every_family() == expected


def test_blocks_that_are_used_again_are_aligned_and_apart():
    memory.reuse_freed_blocks()
    rng, held = np.random.default_rng(0), {}
    for mark in range(250):
        size = rng.choice([0, 7, 5000, 70_001, 1 << 20])
        held[rng.integers(20)] = array, _ = arrays.empty(size, np.uint8), mark
        array.fill(mark)
        assert array.ctypes.data % 64 == 0 or sys.platform != "linux"
    assert all((array == mark).all() for array, mark in held.values())


def test_blocks_can_be_zeroed_and_resized_whichever_allocator_made_them():
    def resized(array):
        array.resize(100_000, refcheck=False)
        assert array.sum() == array[:5].sum() == 5
        array.resize(3, refcheck=False)
        return array.tolist()

    earlier = host_memory.aligning_context().run(np.ones, 5)
    memory.reuse_freed_blocks()
    context = host_memory.aligning_context()
    for array in earlier, context.run(np.ones, 5):
        assert context.run(resized, array) == [1, 1, 1]
    assert not context.run(np.zeros, 100_000).any()
    with pytest.raises(MemoryError):
        context.run(np.zeros, 1 << 60, np.uint8)
    with pytest.raises(MemoryError):
        array.resize(1 << 57, refcheck=False)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_huge_blocks_are_reused_up_to_a_limit():
    def kept():
        return spares._record[spares.BYTES]

    size = 40 << 20
    memory.reuse_freed_blocks()
    memory.release_freed_pages()
    first, second = (arrays.empty(size, np.uint8) for _ in range(2))
    first[-1], view = 7, second[-5:]
    del first, second
    assert kept() == size  # The view holds the second.
    other = arrays.empty(size + 64, np.uint8)
    again = arrays.empty(size // 4, np.float32)
    assert kept() == 0 and again.view(np.uint8)[-1] == 7
    assert not np.may_share_memory(again, view) and not np.may_share_memory(again, other)
    for more in range(10):
        arrays.empty(size + more, np.uint8)
    assert kept() // size == spares.MOST_MISSES
    [arrays.empty(size, np.uint8) for _ in range(40)]
    assert spares.BYTES_KEPT - 2 * size < kept() <= spares.BYTES_KEPT
    with pytest.raises(ctorch.OutOfMemoryError):
        arrays.empty(1 << 60, np.uint8)
    assert kept() == 0
    del again
    memory.release_freed_pages()
    assert kept() == 0


def test_python_threads_can_share_the_pool():
    expected = every_family()
    with threads(3), ThreadPoolExecutor(4) as executor:
        assert all(got == expected for got in executor.map(lambda _: every_family(), range(24)))


def test_idle_workers_fall_asleep_and_wake_again():
    with threads(3):
        for _ in range(3):
            assert tuned("sum", np.ones(1 << 20, np.float32), (0,), False) == 1 << 20
            workers = pool._record[Pool.WORKERS]
            asleep = pool._record[Pool.WORKER_SLOTS + LINE + WorkerSlot.ASLEEP :: LINE][:workers]
            deadline = time.monotonic() + 60
            while not asleep.all() and time.monotonic() < deadline:
                time.sleep(0.01)
            assert workers >= 2 and asleep.all()


def test_forking_and_exiting_while_another_thread_computes():
    script = """
from ctorch_cpu_numba.runtime.layout import Pool
def forever():
    while True:
        check()
check()
threading.Thread(target=forever, daemon=True).start()
for _ in range(20):
    if (child := os.fork()) == 0:
        check()
        os._exit(int(pool._record[Pool.WORKERS] != 2))
    assert os.waitpid(child, 0)[1] == 0
"""
    finish(start(script))


def test_a_warm_cache_needs_no_compile():
    finish(start("check()"))
    assert finish(start("check()")) == ""


def test_small_operands_load_no_compiler():
    script = "KERNELS['neg'](np.ones(4)); assert 'llvmlite.binding' not in sys.modules"
    assert finish(start(script)) == ""


def test_the_cache_survives_rivals_and_damage(tmp_path):
    def run():
        return start(ONE_TASK, CTORCH_CACHE_DIR=str(tmp_path))

    assert any("compiling" in messages for messages in [*map(finish, [run(), run(), run()])])
    assert finish(run()) == ""
    truncated, altered, *_ = (tmp_path / "cpu_numba").iterdir()
    truncated.write_bytes(truncated.read_bytes()[:100])
    altered.write_bytes(altered.read_bytes()[:-50] + b"\xff" * 50)
    assert finish(run()).count("compiling") == 1
    assert finish(run()) == ""


def test_an_unknown_object_layout_is_refused(monkeypatch):
    monkeypatch.setattr(launcher, "DATA_WORD", launcher.DATA_WORD + 1)
    with pytest.raises(RuntimeError, match=r"unknown layout.*CTORCH_DISABLE_PLUGINS"):
        launcher.check_object_layout()


def test_the_instruction_set_can_be_capped(monkeypatch):
    monkeypatch.setattr(compiler, "host", compiler.host.__wrapped__)
    monkeypatch.setenv("CTORCH_MAX_CPU_ISA", "avx2")
    assert simd.vector_unit() != simd.AVX512
    monkeypatch.setenv("CTORCH_MAX_CPU_ISA", "mmx")
    with pytest.raises(ValueError, match="must be AVX2 or AVX512"):
        compiler.host()


def test_formulas_that_share_a_name_do_not_share_code():
    values, operand = np.ones(5), Operand.dense(8, (5,))
    for factor in 2, 3:
        plan_map(lambda x, by=factor: x * by, (5,), [operand], [operand])(values, values)
    assert values.tolist() == [6] * 5


def test_an_unwritable_cache_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    finish(start(ONE_TASK, CTORCH_CACHE_DIR=str(tmp_path / "file")))


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (compiler, "SOURCE_DIGEST", "edited"),
        (compiler.llvmlite, "__version__", "0.0"),
        (compiler, "host", lambda host=compiler.host: host()._replace(cpu="generic")),
    ],
)
def test_a_change_of_source_version_or_processor_recompiles(
    monkeypatch, tmp_path, module, name, value
):
    monkeypatch.setenv("CTORCH_CACHE_DIR", str(tmp_path))
    text = "define void @{}() {{ ret void }}".format
    first = compiler.load("probe", name, text)
    assert compiler.load("probe", name, text) == first
    monkeypatch.setattr(module, name, value)
    assert compiler.load("probe", name, text) != first


@pytest.mark.parametrize(
    ("target", "unit"),
    [
        (
            compiler.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"),
            simd.AVX512._replace(looks_up=True),
        ),
        (compiler.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), simd.NEON),
    ],
)
def test_kernels_compile_for_other_processors(monkeypatch, target, unit):
    load, compiled = compiler.load, {}
    pool.entry()
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "host", lambda: target)
        assert simd.vector_unit() == unit

    def load_and_cross_compile(name, variant, emit):
        if variant not in compiled:
            compiled[variant] = compiler.compile_object(emit(name), target)
        return load(name, variant, emit)

    monkeypatch.setattr(simd, "vector_unit", lambda: unit)
    monkeypatch.setattr(compiler, "load", load_and_cross_compile)
    with threads(2):
        every_family()
    assert len(compiled) >= 10 and all(compiled.values())
