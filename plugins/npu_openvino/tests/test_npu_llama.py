"""The example that serves a language model, on a tiny one and on SmolLM2."""

import asyncio
import contextlib
import importlib
import os
from types import SimpleNamespace

import pytest
from support import ROOT, needs_system, python

import ctorch
from ctorch_npu_openvino.compiler import OpenVinoCompiler
from ctorch_npu_openvino.library import core, openvino

CONTEXT = 80
PROMPTS = [[n * 7 % 50 for n in range(length)] for length in (1, 5, 16, 49, 70, CONTEXT - 1)]


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return [importlib.import_module(name) for name in ("llama", "serve_llama")]


def tiny(llama):
    ctorch.manual_seed(0)
    return llama.Llama(llama.Config(50, 32, 64, 2, 4, 2, tie_word_embeddings=False), CONTEXT).eval()


@ctorch.no_grad()
def test_the_cache_gives_what_the_whole_text_does(examples):
    model, text = tiny(examples[0]), PROMPTS[2]
    stepped = [model(*examples[0].step_inputs([token], n)) for n, token in enumerate(text)]
    everywhere = ctorch.arange(len(text))
    whole = tiny(examples[0])(ctorch.tensor(text), everywhere, everywhere)
    assert ctorch.allclose(ctorch.cat(stepped), whole, atol=1e-5)


@pytest.mark.parametrize(("bits", "runs_open_sizes"), [(None, True), (4, False)])
def test_concurrent_clients_get_eagers_tokens(
    examples, tmp_path, monkeypatch, bits, runs_open_sizes
):
    llama, serve_llama = examples
    model = ctorch.quantize(tiny(llama), bits, 16) if bits else tiny(llama)
    monkeypatch.setattr(OpenVinoCompiler, "runs_open_sizes", lambda *_: runs_open_sizes)
    serve_llama.export(model, tmp_path / "m.onnx")
    lengths = () if runs_open_sizes else serve_llama.LENGTHS
    server = serve_llama.Server(tmp_path / "m.onnx", CONTEXT, "CPU", lengths, slots=2)

    async def answer(prompt):
        async with contextlib.aclosing(server.generate(prompt, 12)) as tokens:
            return [token async for token in tokens]

    async def main():
        leavers = [asyncio.create_task(answer(PROMPTS[3])) for _ in range(2)]
        await asyncio.sleep(0)
        for task in leavers:
            task.cancel()
        with pytest.raises(ValueError, match="1 to 79 tokens"):
            await answer([0] * CONTEXT)
        return await asyncio.gather(*map(answer, PROMPTS))

    expected = [list(llama.generate(model, prompt, 12)) for prompt in PROMPTS]
    assert asyncio.run(main()) == expected and len(set(map(tuple, expected))) == len(PROMPTS)


def graphs_for_the_npu(path, context, serve_llama, monkeypatch):
    """The files of the very graphs, state and guards included, that an NPU would be given."""
    files = []

    def compile_model(model, *settings):
        files.append(path.with_name(f"bucket_{len(files)}.xml"))
        openvino().save_model(model, files[-1], compress_to_fp16=False)
        return core().compile_model(model, *settings)

    saving = SimpleNamespace(
        available_devices=["CPU"], read_model=core().read_model, compile_model=compile_model
    )
    monkeypatch.setattr("ctorch_npu_openvino.compiler.core", lambda: saving)
    monkeypatch.setattr(OpenVinoCompiler, "runs_open_sizes", lambda *_: False)
    server = serve_llama.Server(path, context, "CPU", serve_llama.LENGTHS, slots=1)

    async def use_every_bucket():
        return [[x async for x in server.generate([1] * n, 1)] for n in serve_llama.LENGTHS]

    asyncio.run(use_every_bucket())
    return files


@needs_system("wine64", "wine")
@needs_system("gcc-mingw-w64-x86-64-win32", "x86_64-w64-mingw32-gcc")
def test_the_npu_compiler_takes_every_bucket_at_four_bits(examples, tmp_path, monkeypatch):
    llama, serve_llama = examples
    monkeypatch.syspath_prepend(ROOT / "tests/onnx")
    model = ctorch.quantize(llama.Llama(llama.Config(256, 192, 256, 1, 3, 1), 128), bits=4)
    serve_llama.export(model, tmp_path / "m.onnx")
    files = graphs_for_the_npu(tmp_path / "m.onnx", model.context, serve_llama, monkeypatch)
    assert len(files) == 3 and importlib.import_module("npu_compiler").failures(files) == {}


@pytest.mark.skipif(
    not os.environ.get("CTORCH_TEST_DOWNLOADS"),
    reason="set CTORCH_TEST_DOWNLOADS=1 to fetch 270 MB",
)
def test_smollm2_is_served_as_eager_answers():
    printed = python(
        ROOT / "examples/serve_llama.py", "--device=CPU", "--check", "--tokens=16"
    ).stdout
    assert printed.count("equal to eager: True") == 3 and "Paris" in printed
