"""Stream SmolLM2's answers to concurrent asyncio clients. Needs huggingface_hub and tokenizers."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import llama

import ctorch

QUESTIONS = [
    "Tell me a joke.",
    "What is the capital of France, and which river runs through it?",
    "My neighbour has three apple trees, two pear trees and a plum tree, and far more fruit than "
    "she can eat. Suggest what she could do with all of it before the winter comes.",
]
LENGTHS = (1, 16, 48)  # an NPU's buckets: one for decoding, and two for the pieces of a prompt


def export(model, path):
    """Write the model for any number of tokens. The caches that it writes to become its state."""
    axes = {"tokens": {0: "length"}, "positions": {0: "length"}}
    example = llama.step_inputs([0, 0], 0)
    ctorch.onnx.export(model, example, path, dynamic_axes=axes, external_data=True, stateful=True)


class Server:
    """Answers any number of clients, `slots` at a time. Each slot is a request with a KV cache.

    A device that cannot run open sizes needs the `lengths` of its buckets.
    """

    def __init__(self, path, context, device, lengths=(), slots=4):
        bucketing = {
            "buckets": [{"tokens": [length], "positions": [length]} for length in lengths],
            # The filling goes to the cache's last position, which no real token takes or sees.
            "padding": {"tokens": 0, "positions": context - 1},
        }
        served = ctorch.npu.CompiledModel(
            path, device, "throughput", **(bucketing if lengths else {})
        )
        self.context, self._piece = context, max(lengths, default=context)
        self._idle = asyncio.Queue()
        for _ in range(slots):
            self._idle.put_nowait(served.create_request())

    async def generate(self, prompt, limit, stop=None):
        """Yield the likeliest next token, as `llama.generate` does."""
        if not 0 < len(prompt) < self.context:
            raise ValueError(f"a prompt takes 1 to {self.context - 1} tokens, got {len(prompt)}")
        request = await self._idle.get()
        try:
            request.reset_state()
            tokens, start = prompt, 0
            for _ in range(min(limit, self.context - len(prompt))):
                for first in range(0, len(tokens), self._piece):
                    piece = tokens[first : first + self._piece]
                    scores = await request.infer_async(*llama.step_inputs(piece, start + first))
                token = int(scores.numpy().argmax())  # which spares a server the CPU kernels
                if token == stop:
                    return
                yield token
                tokens, start = [token], start + len(tokens)
        finally:
            self._idle.put_nowait(request)


async def client(number, server, tokenizer, question, limit):
    decode, answer = tokenizer.decoder(), ""
    async for token in server.generate(tokenizer.chat(question), limit, tokenizer.stop):
        answer += (text := decode(token))
        print(f"[{number}]{text!r}", end=" ", flush=True)
    return answer


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--model", default=llama.NAME, help="a name on Hugging Face, or a folder")
    parser.add_argument("--device", default="NPU")
    parser.add_argument("--bits", type=int, choices=[8, 4], help="quantize the weights")
    parser.add_argument("--tokens", type=int, default=40, help="the most in an answer")
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--check", action="store_true", help="compare with the eager model")
    options = parser.parse_args()

    model, tokenizer = llama.pretrained(options.model, options.context)
    if options.bits:
        ctorch.quantize(model, options.bits)
    with tempfile.TemporaryDirectory() as folder:
        print("exporting the model, which may take a minute...", file=sys.stderr)
        export(model, path := Path(folder, "model.onnx"))
        lengths = LENGTHS if options.device.upper().startswith("NPU") else ()
        print(f"compiling it for {options.device}...", file=sys.stderr)
        server = Server(path, model.context, options.device, lengths)
    answers = await asyncio.gather(*(
        client(number, server, tokenizer, question, options.tokens)
        for number, question in enumerate(options.questions)
    ))  # fmt: skip
    print()
    for question, answer in zip(options.questions, answers, strict=True):
        print(f"\n> {question}\n{answer}")
        if options.check:
            tokens = llama.generate(model, tokenizer.chat(question), options.tokens, tokenizer.stop)
            print("equal to eager:", answer == "".join(map(tokenizer.decoder(), tokens)))


if __name__ == "__main__":
    asyncio.run(main())
