"""Tokens a second of a model of SmolLM2-135M's shape, at each width, with a fixed cache.

The weights are random. With --llama-cpp, which needs the gguf package, llama.cpp runs a model of
the same shape on as many threads, and the two take turns. Each figure is the best of the rounds.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ctorch

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import llama

CONFIG = llama.Config(49152, 576, 1536, 30, 9, 3)
# Each width's dtype and bits in ctorch, and its type in llama.cpp.
WIDTHS = {
    "float32": (ctorch.float32, None, "F32"),
    "bfloat16": (ctorch.bfloat16, None, "BF16"),
    "float16": (ctorch.float16, None, "F16"),
    "8": (ctorch.float32, 8, "Q8_0"),
    "4": (ctorch.float32, 4, "Q4_0"),
}
GGUF_NAMES = {
    **{"embed_tokens": "token_embd", "norm": "output_norm"},
    **{"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"},
    **{"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "o_proj": "attn_output"},
    **{"gate_proj": "ffn_gate", "up_proj": "ffn_up", "down_proj": "ffn_down"},
}
Measure = Callable[[], tuple[float, float]]  # It gives tokens a second in a prompt, and after it.


def ours(model: llama.Llama, prompt: int, tokens: int) -> Measure:
    step = ctorch.compile(model, static=True)

    def measure() -> tuple[float, float]:
        start = time.perf_counter()
        answer = llama.generate(model, list(range(prompt)), tokens + 1, step=step)
        moments = [time.perf_counter() for _ in answer]
        return prompt / (moments[0] - start), tokens / (moments[-1] - moments[0])

    measure()  # which compiles
    return measure


def write_gguf(model: llama.Llama, path: Path, kind: str) -> None:
    import gguf

    file, code = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType[kind]
    file.add_tokenizer_model("none")
    file.add_vocab_size(CONFIG.vocab_size)
    file.add_context_length(model.context)
    file.add_embedding_length(CONFIG.hidden_size)
    file.add_feed_forward_length(CONFIG.intermediate_size)
    file.add_block_count(CONFIG.num_hidden_layers)
    file.add_head_count(CONFIG.num_attention_heads)
    file.add_head_count_kv(CONFIG.num_key_value_heads)
    file.add_layer_norm_rms_eps(CONFIG.rms_norm_eps)
    for name, weight in model.named_parameters():
        parts, values = name.split("."), weight.numpy()
        block = f"blk.{parts[1]}." if parts[0] == "layers" else ""
        stored = code if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        name = f"{block}{GGUF_NAMES[parts[-2]]}.weight"
        file.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def theirs(program: str, path: Path, prompt: int, tokens: int) -> Measure:
    def speed(*test: object) -> float:
        options = "-m", path, "-dev", "none", "-t", ctorch.get_num_threads(), "-r", 2, "-o", "json"
        report = subprocess.run(
            [program, *map(str, options + test)], capture_output=True, check=True
        )
        return float(max(json.loads(report.stdout)[0]["samples_ts"]))

    return lambda: (speed("-p", prompt, "-n", 0), speed("-p", 0, "-d", prompt, "-n", tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("widths", nargs="*", default=[*WIDTHS], help=", ".join(WIDTHS))
    parser.add_argument("--llama-cpp", metavar="LLAMA_BENCH", help="the path of llama-bench")
    parser.add_argument("--prompt", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("width     side       prompt  decoding")
    for width in options.widths:
        (dtype, bits, kind), lengths = WIDTHS[width], (options.prompt, options.tokens)
        model, sides = llama.Llama(CONFIG, options.context).eval().requires_grad_(False), {}
        with tempfile.TemporaryDirectory() as folder:
            if options.llama_cpp:
                write_gguf(model, path := Path(folder, "model.gguf"), kind)
                sides["llama.cpp"] = theirs(options.llama_cpp, path, *lengths)
            sides["ctorch"] = ours(
                ctorch.quantize(model, bits) if bits else model.to(dtype), *lengths
            )
            rounds = [[side() for side in sides.values()] for _ in range(options.rounds)]
        for side, results in zip(sides, zip(*rounds, strict=True), strict=True):
            prompt, decoding = map(max, zip(*results, strict=True))
            print(f"{width:9} {side:9} {prompt:7.0f} {decoding:9.0f}", flush=True)


if __name__ == "__main__":
    main()
