"""Chat with SmolLM2 on the CPU, with 8-bit weights. Needs huggingface_hub and tokenizers."""

import argparse
import sys
import time

import llama

import ctorch


def questions():
    while True:
        try:
            yield input("> ")
        except EOFError:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", help="by default they are read from the terminal")
    parser.add_argument("--model", default=llama.NAME, help="a name on Hugging Face, or a folder")
    parser.add_argument("--bits", type=int, choices=[8, 4], default=8)
    parser.add_argument("--tokens", type=int, default=200, help="the most in an answer")
    parser.add_argument("--context", type=int, default=1024)
    options = parser.parse_args()

    model, tokenizer = llama.pretrained(options.model, options.context)
    ctorch.quantize(model, options.bits)
    # Every token's step has the same shapes, so it is captured once and replayed without Python.
    step, turns = ctorch.compile(model, static=True), []
    for question in options.questions or questions():
        turns.append(question)
        while len(turns) > 1 and len(tokenizer.chat(*turns)) + options.tokens > model.context:
            del turns[:2]  # The oldest question and its answer make room.
        prompt = tokenizer.chat(*turns)
        if len(prompt) >= model.context:
            print("That question is too long; start with a larger --context.", file=sys.stderr)
            turns.pop()
            continue
        decode, pieces, start = tokenizer.decoder(), [], time.perf_counter()
        for token in llama.generate(model, prompt, options.tokens, tokenizer.stop, step):
            pieces.append(decode(token))
            print(pieces[-1], end="", flush=True)
        print(flush=True)
        print(f"({len(pieces)} tokens in {time.perf_counter() - start:.1f} s)", file=sys.stderr)
        turns.append("".join(pieces))


if __name__ == "__main__":
    main()
