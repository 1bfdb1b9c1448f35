"""Serve SmolLM2-135M to concurrent clients through ctorch.npu and through OpenVINO's own API.

Both read one exported file, each in a process of its own, and take short turns at the same prompts,
so that a noisy machine slows both alike. With --folder, later runs use the same file again.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

CONTEXT = 512
Generate = Callable[[list[list[int]], int], list[list[int]]]
_generate: Generate  # that of this process


def export(path: Path, bits: int | None) -> None:
    """Write the model, and then its prompts beside it."""
    import llama
    import serve_llama

    import ctorch

    model, tokenizer = llama.pretrained(context=CONTEXT)
    if bits:
        ctorch.quantize(model, bits)
    serve_llama.export(model, path)
    prompts = [tokenizer.chat(question) for question in serve_llama.QUESTIONS]
    path.with_suffix(".json").write_text(json.dumps(prompts))


def raw(path: Path, device: str) -> Generate:
    """OpenVINO alone: open sizes, the cache as its state, and a thread for each client."""
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # it sends telemetry
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    state = json.loads(model.get_rt_info(["framework", "ctorch.state"]).astype(str))
    values = {name: x for node in model.get_ops() for x in node.outputs() for name in x.names}
    for output, name in state.items():
        initial, targets = values[name], values[name].get_target_inputs()
        current = ov.opset6.read_value(initial, name, initial.element_type, initial.shape)
        for target in targets:
            target.replace_source_output(current.output(0))
        result = model.output(output).node
        model.add_sinks([ov.opset6.assign(result.input_value(0).node, name)])
        model.remove_result(result)
    model = ov.Model(model.get_results(), model.get_sinks(), model.get_parameters())
    precision = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    options = {"PERFORMANCE_HINT": "THROUGHPUT", **(precision if device == "CPU" else {})}
    compiled = core.compile_model(model, device, options)
    requests = [compiled.create_infer_request() for _ in range(4)]

    def answer(request: Any, prompt: list[int], limit: int) -> list[int]:
        request.reset_state()
        tokens, start = list(prompt), 0
        for _ in range(limit):
            inputs = tokens[start:], range(start, len(tokens)), [len(tokens) - start - 1]
            scores = request.infer([np.array(each, np.int64) for each in inputs])[0]
            start = len(tokens)
            tokens.append(int(scores.argmax()))
        return tokens[len(prompt) :]

    def generate(prompts: list[list[int]], limit: int) -> list[list[int]]:
        with ThreadPoolExecutor(len(prompts)) as clients:
            return list(clients.map(answer, requests, prompts, [limit] * len(prompts)))

    return generate


def ours(path: Path, device: str) -> Generate:
    import serve_llama

    server = serve_llama.Server(path, CONTEXT, device)

    async def answer(prompt: list[int], limit: int) -> list[int]:
        return [token async for token in server.generate(prompt, limit)]

    async def gathered(prompts: list[list[int]], limit: int) -> list[list[int]]:
        return await asyncio.gather(*(answer(prompt, limit) for prompt in prompts))

    loop = asyncio.new_event_loop()
    return lambda prompts, limit: loop.run_until_complete(gathered(prompts, limit))


def load(build: Callable[[Path, str], Generate], path: Path, device: str) -> None:
    global _generate
    _generate = build(path, device)


class Turn(NamedTuple):
    """The answers, and the tokens generated in a second of the clock's and of the processor's."""

    answers: list[list[int]]
    per_second: float
    per_cpu_second: float


def timed(prompts: list[list[int]], limit: int) -> Turn:
    start, used, count = time.perf_counter(), time.process_time(), len(prompts) * limit
    answers = _generate(prompts, limit)
    return Turn(
        answers, count / (time.perf_counter() - start), count / (time.process_time() - used)
    )


def peak_megabytes() -> float:
    """The most memory that this process has had resident, on Linux."""
    fields = Path("/proc/self/status").read_text().split()
    return int(fields[fields.index("VmHWM:") + 1]) * 1024 / 1e6


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--bits", type=int, choices=[8, 4])
    parser.add_argument("--folder", type=Path, help="where to keep the exported model")
    parser.add_argument("--tokens", type=int, default=16, help="for each client, in each round")
    parser.add_argument("--seconds", type=float, default=15, help="how long to take turns for")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare, process() as first, process() as second:
        path = Path(options.folder or spare, f"smollm2_{options.bits or 32}_bits.onnx")
        if not path.with_suffix(".json").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with process() as exporter:
                exporter.submit(export, path, options.bits).result()
        prompts = json.loads(path.with_suffix(".json").read_text())
        sides = {"OpenVINO": first, "ctorch": second}
        builds = zip(sides.values(), (raw, ours), strict=True)
        for loading in [side.submit(load, build, path, options.device) for side, build in builds]:
            loading.result()
        for side in sides.values():
            side.submit(timed, prompts, 2).result()
        turns: dict[str, list[Turn]] = {name: [] for name in sides}
        order, end = [*sides], time.monotonic() + options.seconds
        while time.monotonic() < end or len(turns["ctorch"]) < 2:
            for name in order:
                turns[name].append(sides[name].submit(timed, prompts, options.tokens).result())
            order.reverse()
        peaks = [side.submit(peak_megabytes).result() for side in sides.values()]
    report(turns, peaks)


def report(turns: dict[str, list[Turn]], peaks: list[float]) -> None:
    print(f"{'':9} tokens/s  per CPU second  peak MB")
    for (name, each), peak in zip(turns.items(), peaks, strict=True):
        wall = statistics.median(turn.per_second for turn in each)
        cpu = statistics.median(turn.per_cpu_second for turn in each)
        print(f"{name:9} {wall:8.1f} {cpu:15.1f} {peak:8.0f}")
    rounds = list(zip(*turns.values(), strict=True))
    low, wall, high = statistics.quantiles([our.per_second / x.per_second for x, our in rounds])
    cpu = statistics.median(our.per_cpu_second / x.per_cpu_second for x, our in rounds)
    print(f"{'ratio':9} {wall:8.2f} {cpu:15.2f} {peaks[1] / peaks[0]:8.2f}")
    print(f"half of the {len(rounds)} rounds have a ratio from {low:.2f} to {high:.2f}")
    print("same tokens:", all(our.answers == their.answers for their, our in rounds))


if __name__ == "__main__":
    main()
