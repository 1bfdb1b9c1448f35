"""Continue a text with distilgpt2's published weights. Needs huggingface_hub and tokenizers."""

import argparse
from typing import Any

import ctorch
from ctorch import nn
from ctorch.nn import functional as F

NAME = "distilbert/distilgpt2"


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x):
        projected = self.attn.c_attn(self.ln_1(x)).unflatten(-1, (3, self.heads, -1))
        mixed = F.scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.attn.c_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, vocabulary=50257, context=1024, width=768, heads=12, layers=6):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens):
        hidden = self.h(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]])
        return F.linear(self.ln_f(hidden), self.wte.weight)


def pretrained():
    from huggingface_hub import hf_hub_download

    stored = ctorch.load(hf_hub_download(NAME, "model.safetensors"))
    model = GPT2().eval()
    state = {name: stored[f"transformer.{name}"] for name in model.state_dict()}
    # GPT-2 stores the weights of its linear layers as [in, out].
    model.load_state_dict({name: w.t() if ".c_" in name else w for name, w in state.items()})
    return model


def main():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best thing about a small library is")
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    model = pretrained().to(options.device)
    tokenizer: Any = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # tokenizers 1 needs this, and transformers' 0.23 lacks it
        tokenizer = tokenizer.compile()
    tokens = tokenizer.encode(options.prompt).ids
    with ctorch.inference_mode():
        for _ in trange(options.tokens, unit="token"):
            recent = ctorch.tensor([tokens[-model.wpe.num_embeddings :]], device=options.device)
            scores, candidates = model(recent)[0, -1].topk(20)
            tokens.append(candidates[ctorch.multinomial(scores.softmax(0), 1)].item())
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
