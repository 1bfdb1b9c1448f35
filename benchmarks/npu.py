"""Serve ResNet-20 through ctorch.npu and through OpenVINO's own API, in turns, in one process."""

from __future__ import annotations

import argparse
import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from workloads import resnet20

import ctorch
from ctorch_npu_openvino.library import openvino

Server = Callable[[list[Any]], list[Any]]


def raw_servers(path: Path, device: str, performance: str) -> dict[str, Server]:
    """OpenVINO alone. Like ctorch, it copies each input, and gives results that stay valid."""
    ov = openvino()
    precision = {"INFERENCE_PRECISION_HINT": "f32"} if device == "CPU" else {}
    options = {"PERFORMANCE_HINT": performance.upper(), **precision}
    compiled = ov.Core().compile_model(path, device, options)
    if performance == "latency":
        request = compiled.create_infer_request()
        return {"InferRequest.infer": lambda batches: [request.infer([x])[0] for x in batches]}

    def queued(jobs: int) -> Server:
        queue, results = ov.AsyncInferQueue(compiled, jobs), {}
        queue.set_callback(lambda done, i: results.update({i: done.output_tensors[0].data.copy()}))

        def serve(batches: list[Any]) -> list[Any]:
            for position, batch in enumerate(batches):
                queue.start_async([batch], position)
            queue.wait_all()
            return [results.pop(position) for position in range(len(batches))]

        return serve

    optimal = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
    return {f"AsyncInferQueue({jobs})": queued(jobs) for jobs in (optimal, 2 * optimal)}


def our_servers(path: Path, device: str, performance: Any) -> dict[str, Server]:
    model = ctorch.npu.CompiledModel(path, device, performance)
    if performance == "latency":
        return {"model(x)": lambda batches: [model(x) for x in batches]}

    async def gathered(batches: list[Any]) -> list[Any]:
        return await asyncio.gather(*map(model.infer_async, batches))

    return {
        "map": lambda batches: list(model.map(batches)),
        "submit": lambda batches: [each.result() for each in [*map(model.submit, batches)]],
        "infer_async": lambda batches: asyncio.run(gathered(batches)),
    }


def compare(path: Path, batches: list[Any], device: str, performance: str, rounds: int) -> None:
    raw = raw_servers(path, device, performance)
    servers = raw | our_servers(path, device, performance)
    answers = [np.stack(serve(batches[:8])) for serve in servers.values()]
    assert all(np.allclose(each, answers[0], atol=1e-4) for each in answers)
    rates: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(rounds):
        for name, serve in servers.items():
            start = time.perf_counter()
            serve(batches)
            rates[name].append(len(batches) * len(batches[0]) / (time.perf_counter() - start))
    best = rates[max(raw, key=lambda name: statistics.median(rates[name]))]
    for name, each in rates.items():
        ratio = statistics.median(ours / theirs for ours, theirs in zip(each, best, strict=True))
        label = f"{'OpenVINO' if name in raw else 'ctorch'} {name}"
        print(f"{len(batches[0]):5} {performance:11} {label:28}", end="")
        print(f"{statistics.median(each):9.0f} {ratio:6.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--batch", type=int, nargs="+", default=[32, 1])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    work, random = resnet20(ctorch, 1), np.random.default_rng(0)
    print(f"batch {'hint':11} {'':28} images/s  ratio to OpenVINO's best")
    for size in options.batch:
        shape = (size, *work.input_shape[1:])
        batches = [random.standard_normal(shape, np.float32) for _ in range(max(400 // size, 32))]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "resnet20.onnx")
            ctorch.onnx.export(work.model, ctorch.from_numpy(batches[0]), path)
            for performance in ("throughput", "latency"):
                compare(path, batches, options.device, performance, options.rounds)


if __name__ == "__main__":
    main()
